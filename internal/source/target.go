package source

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/scram"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/router"
)

// madeRole is the applying role unless the configuration names one.
const madeRole = "pgshunt_source"

// target is a database that holds sources, and the two ways into it.
//
// The user in the server's URL, here called the admin, keeps the catalog and
// never reads, writes or alters a source's table. Those belong to the applying
// role, which has a login of its own: a trigger could undo a SET ROLE.
type target struct {
	*config.Sources
	server   *config.Server
	database string
	keys     store.Keys
}

func newTarget(cfg *config.Config, server, database string) (target, error) {
	keys, err := store.DeriveKeys(cfg.Sources.Secret)
	return target{Sources: cfg.Sources, server: cfg.Servers[server], database: database, keys: keys}, err
}

func (t target) role() string { return cmp.Or(t.Role.Name, madeRole) }

// writable overrides the defaults under which a commit could fail or be lost.
var writable = map[string]string{"default_transaction_read_only": "off", "synchronous_commit": "on"}

func (t target) connectAdmin(ctx context.Context) (*pgx.Conn, error) {
	own, err := t.server.Primary.OwnConfig(t.database)
	if err != nil {
		return nil, pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("server %s cannot hold sources: %v", t.server.Name, err),
			"Put a superuser and its password in the server's URL.")
	}
	return connect(ctx, own, writable)
}

// connectRole logs in as the applying role, under a name that evict can find.
func (t target) connectRole(ctx context.Context, application string, more map[string]string) (*pgx.Conn, error) {
	login, err := t.server.Primary.OwnConfig(t.database)
	if err != nil {
		return nil, err
	}
	login.User, login.Password = t.role(), t.Role.Password
	if t.Role.Name == "" {
		login.Password = t.keys.RolePassword
	}
	settings := map[string]string{"application_name": application}
	maps.Copy(settings, writable)
	maps.Copy(settings, more)
	conn, err := connect(ctx, login, settings)
	if pgerr.Code(err) == pgerr.InvalidPassword && t.Role.Name == "" { // the secret has changed
		if err = t.resetPassword(ctx); err == nil {
			conn, err = connect(ctx, login, settings)
		}
	}
	if code := pgerr.Code(err); code == pgerr.InvalidPassword || code == pgerr.InvalidAuthorization {
		return nil, pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("role %s, which applies sources, cannot log in: %s", router.QuoteIdent(t.role()), explain(err)),
			"Let it in from the proxy in pg_hba.conf, or name another under sources.role.")
	} else if err != nil {
		return nil, err
	}
	if err := checkUnprivileged(ctx, conn); err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// connectWriter is connectRole for a runner. Its commits do not wait for the disk:
// a crash that loses one loses its checkpoint too, and the work is done again.
func (t target) connectWriter(ctx context.Context, source store.Source, more map[string]string) (*pgx.Conn, error) {
	settings := map[string]string{"synchronous_commit": "off"}
	maps.Copy(settings, more)
	return t.connectRole(ctx, source.Origin, settings)
}

func checkUnprivileged(ctx context.Context, conn *pgx.Conn) error {
	var powerful *string
	err := conn.QueryRow(ctx, `SELECT min(rolname::text) FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolcreaterole
		OR rolname IN ('pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files'))`).Scan(&powerful)
	if err != nil || powerful == nil {
		return err
	}
	return pgerr.New(pgerr.InsufficientPrivilege,
		fmt.Sprintf("role %s cannot apply sources, as users' triggers would run with the powers of %s", router.QuoteIdent(conn.Config().User), router.QuoteIdent(*powerful)),
		"Name an unprivileged role under sources.role, or none to have one made.")
}

// passwordClause holds a verifier, so that the password is in no server log.
func (t target) passwordClause() (string, error) {
	keys, err := scram.Derive(t.keys.RolePassword, scram.Salting{Salt: rand.Text(), Iterations: scram.DefaultIterations})
	return " PASSWORD " + router.QuoteLiteral(keys.Verifier().String()), err
}

func (t target) resetPassword(ctx context.Context) error {
	admin, err := t.connectAdmin(ctx)
	if err != nil {
		return err
	}
	defer hangUp(admin)
	password, err := t.passwordClause()
	if err == nil {
		_, err = admin.Exec(ctx, "ALTER ROLE "+madeRole+password)
	}
	return err
}

// admitRole makes the applying role if need be, and lets it use the catalog.
func (t target) admitRole(ctx context.Context, admin store.Store) error {
	var exists bool
	if err := admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1)", t.role()).Scan(&exists); err != nil {
		return err
	}
	if !exists && t.Role.Name == "" {
		password, err := t.passwordClause()
		if err != nil {
			return err
		}
		// A command in another database may be making it too.
		_, err = admin.Exec(ctx, "CREATE ROLE "+madeRole+" LOGIN"+password)
		if code := pgerr.Code(err); err != nil && code != pgerr.DuplicateObject && code != pgerr.UniqueViolation {
			return err
		}
	}
	var grant *string
	err := admin.QueryRow(ctx, `SELECT CASE WHEN NOT has_database_privilege($1, current_database(), 'CONNECT')
		THEN format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), $1) END`, t.role()).Scan(&grant)
	if err == nil && grant != nil {
		_, err = admin.Exec(ctx, *grant)
	}
	if err != nil {
		return err
	}
	return admin.Admit(ctx, t.role())
}

// share lets a user read the applying role's tables, index them and grant them.
func (t target) share(ctx context.Context, admin store.Store, user string) error {
	var lacking bool
	err := admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND NOT pg_has_role(oid, $2, 'USAGE'))", user, t.role()).Scan(&lacking)
	if err == nil && lacking {
		_, err = admin.Exec(ctx, "GRANT "+router.QuoteIdent(t.role())+" TO "+router.QuoteIdent(user))
	}
	return err
}

// openSchema lets the applying role create tables in a schema, which it makes if
// need be. It returns the statements that would undo that.
func (t target) openSchema(ctx context.Context, admin store.Store, name string) (undo []string, err error) {
	// Whoever can create in these can have a superuser run their code.
	if strings.HasPrefix(name, "pg_") || slices.Contains([]string{"information_schema", "pgshunt_source", "pgshunt_capture", "pgshunt_staging"}, name) {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, fmt.Sprintf("schema %s is reserved", router.QuoteIdent(name)), "Choose another with AS.")
	}
	var exists, use, create bool
	err = admin.QueryRow(ctx, `SELECT count(*) > 0, count(*) FILTER (WHERE has_schema_privilege($2, oid, 'USAGE')) > 0,
		count(*) FILTER (WHERE has_schema_privilege($2, oid, 'CREATE')) > 0 FROM pg_namespace WHERE nspname = $1`, name, t.role()).Scan(&exists, &use, &create)
	if err != nil {
		return nil, err
	}
	schema, role := router.QuoteIdent(name), router.QuoteIdent(t.role())
	var do []string
	for privilege, held := range map[string]bool{"USAGE": use, "CREATE": create} {
		if !held {
			do = append(do, fmt.Sprintf("GRANT %s ON SCHEMA %s TO %s", privilege, schema, role))
			undo = append(undo, fmt.Sprintf("REVOKE %s ON SCHEMA %s FROM %s", privilege, schema, role))
		}
	}
	if !exists {
		do = append([]string{"CREATE SCHEMA " + schema, "GRANT USAGE ON SCHEMA " + schema + " TO " + role + " WITH GRANT OPTION"}, do...)
		undo = []string{"DROP SCHEMA " + schema}
	}
	if err := admin.Atomically(ctx, func() error { return table.Exec(ctx, admin.Conn, do...) }); err != nil {
		return nil, err
	}
	return undo, nil
}

// remote returns a source's upstream.
func (t target) remote(ctx context.Context, admin store.Store, source store.Source) (remote, error) {
	if !source.Configured {
		c, err := admin.Connection(ctx, t.keys, source.Connection)
		if err != nil {
			return remote{}, err
		}
		return dialedRemote(c)
	}
	server, ok := t.Connections[source.Connection]
	if !ok {
		return remote{}, pgerr.New(pgerr.UndefinedObject,
			fmt.Sprintf("connection %s is not in this proxy's configuration", router.QuoteIdent(source.Connection)), "Put it back under sources.connections.")
	}
	return configuredRemote(source.Connection, server)
}
