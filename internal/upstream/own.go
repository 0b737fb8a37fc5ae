package upstream

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// maintenanceDatabase is where the proxy's own connections go by default.
const maintenanceDatabase = "postgres"

// ownParams keep a user's schemas, functions and operators out of the proxy's
// own queries. They override any ALTER ROLE or ALTER DATABASE setting.
var ownParams = []Param{
	{Name: "application_name", Value: "pgshunt"},
	{Name: "search_path", Value: "pg_catalog, pg_temp"},
}

// ErrNoUser is returned for the proxy's own work on a server whose URL names
// no user.
var ErrNoUser = errors.New("the server's URL names no user")

// ConnectOwn connects as the URL's user, for look-ups and health checks. The
// URL's database, if it names one, wins; an empty name means postgres.
func (s *Server) ConnectOwn(ctx context.Context, database string) (*pgconn.PgConn, error) {
	if !s.HasUser() {
		return nil, ErrNoUser
	}
	conn, err := s.ConnectAs(ctx, s.base.User, database, Credential{Password: s.base.Password, Trust: TrustAny})
	if errors.Is(err, ErrNoPassword) {
		return nil, errors.New("the server asks the URL's user for a password, and the URL has none")
	}
	return conn, err
}

// ConnectAs is ConnectOwn as another user.
func (s *Server) ConnectAs(ctx context.Context, user, database string, cred Credential) (*pgconn.PgConn, error) {
	conn, err := s.Connect(ctx, Request{User: user, Database: cmp.Or(database, maintenanceDatabase), Params: ownParams, Credential: cred})
	if err != nil {
		return nil, err
	}
	hijacked := &pgconn.HijackedConn{
		Conn:              wire.Reread(conn.Net, conn.Rest),
		PID:               conn.Key.PID,
		SecretKey:         conn.Key.secret,
		ParameterStatuses: make(map[string]string, len(conn.Params)),
		TxStatus:          byte(codec.TxIdle),
		Config:            s.base,
	}
	if conn.Key.at != nil {
		hijacked.TLSConfig = conn.Key.at.tls
	}
	for _, p := range conn.Params {
		hijacked.ParameterStatuses[p.Name] = p.Value
	}
	return pgconn.Construct(hijacked)
}

// OwnConfig returns what ConnectOwn would connect with, as a configuration
// that the caller may change, for libraries that dial by themselves.
func (s *Server) OwnConfig(database string) (*pgconn.Config, error) {
	if !s.HasUser() {
		return nil, ErrNoUser
	}
	config := s.base.Copy()
	config.Database = s.Database(cmp.Or(database, maintenanceDatabase))
	config.RuntimeParams = map[string]string{}
	if options := s.settings["options"]; options != "" {
		config.RuntimeParams["options"] = options
	}
	for _, p := range ownParams {
		config.RuntimeParams[p.Name] = p.Value
	}
	return config, nil
}
