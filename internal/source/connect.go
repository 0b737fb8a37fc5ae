package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/replication"
	"github.com/pgshunt/pgshunt/router"
)

const (
	// connectTimeout bounds the whole of a login.
	connectTimeout = 10 * time.Second
	// cleanupTimeout bounds work that goes on after its context has ended.
	cleanupTimeout = 30 * time.Second
	// exitPoll is how often to look whether a terminated session has gone.
	exitPoll = 10 * time.Millisecond
)

// connect opens a connection whose settings owe nothing to the defaults of its
// user or database. Its text is UTF-8, unless the database stores raw bytes.
func connect(ctx context.Context, config *pgconn.Config, settings map[string]string) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	full, err := pgx.ParseConfig("sslmode=disable") // all but pgx's own defaults are replaced
	if err != nil {
		return nil, err
	}
	full.Config = *config.Copy()
	full.RuntimeParams["default_transaction_isolation"] = "read committed"
	full.RuntimeParams["jit"] = "off"
	maps.Copy(full.RuntimeParams, settings)
	full.AfterConnect = replication.PinSettings
	conn, err := pgx.ConnectConfig(ctx, full)
	if err != nil {
		return nil, err
	}
	encoding := "UTF8"
	if conn.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII"
	}
	if _, err := conn.Exec(ctx, "SET quote_all_identifiers = off; SET client_encoding = "+encoding); err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// hangUp closes a connection, if there is one.
func hangUp(conn *pgx.Conn) {
	if conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		conn.Close(ctx)
	}
}

// remote is the upstream database of a source.
type remote struct {
	name   string
	config *pgconn.Config
}

// dialedRemote returns the upstream that a stored connection describes. It gets
// none of the proxy's own passwords or certificates.
func dialedRemote(c store.Connection) (remote, error) {
	settings := url.Values{
		"host": {c.Host}, "port": {strconv.Itoa(int(c.Port))}, "user": {c.User}, "dbname": {c.Database}, "sslmode": {c.SSLMode},
	}
	server, err := upstream.Parse("postgres://?" + strings.ReplaceAll(settings.Encode(), "+", "%20"))
	if err != nil {
		return remote{}, pgerr.From(err, pgerr.InvalidParameterValue)
	}
	r, err := configuredRemote(c.Name, server)
	if err != nil {
		return remote{}, err
	}
	r.config.Password = c.Password
	for _, attempt := range append(r.config.Fallbacks, &pgconn.FallbackConfig{TLSConfig: r.config.TLSConfig}) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.Certificates = nil
		}
	}
	return r, nil
}

func configuredRemote(name string, server *upstream.Server) (remote, error) {
	config, err := server.OwnConfig("")
	return remote{name: name, config: config}, err
}

func (r remote) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := connect(ctx, r.config, nil)
	return conn, r.unreachable(err)
}

func (r remote) connectReplication(ctx context.Context) (*replication.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := replication.Connect(ctx, r.config)
	if _, known := errors.AsType[*replication.Error](err); known {
		return nil, err
	}
	return conn, r.unreachable(err)
}

// unreachable keeps the upstream's refusal from being taken for the target's.
func (r remote) unreachable(err error) error {
	if err == nil {
		return nil
	}
	return pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("connection %s: %v", router.QuoteIdent(r.name), err), "")
}

// copySlot names the slot that a source has only while it copies tables.
func copySlot(source store.Source) string { return source.Slot + "_copy" }

// dropSlots drops those of the slots that exist, ending any session that has one.
func dropSlots(ctx context.Context, conn *pgx.Conn, names ...string) error {
	for {
		tag, err := conn.Exec(ctx, `SELECT CASE WHEN active THEN pg_terminate_backend(active_pid)::text ELSE pg_drop_replication_slot(slot_name)::text END
			FROM pg_replication_slots WHERE slot_name = ANY ($1)`, names)
		raced := pgerr.Code(err) == pgerr.ObjectInUse || pgerr.Code(err) == pgerr.UndefinedObject
		if !raced && (err != nil || tag.RowsAffected() == 0) {
			return err
		}
		if err := sleep(ctx, exitPoll); err != nil {
			return err
		}
	}
}

// evictSender ends the stream of a proxy that has lost the source. Were that proxy
// frozen, it would keep the slot until wal_sender_timeout, if there is one.
func evictSender(ctx context.Context, conn *pgx.Conn, slot string) error {
	_, err := conn.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = session_user AND pid = (SELECT active_pid FROM pg_replication_slots WHERE slot_name = $1)`, slot)
	return err
}

// explain returns an error's text together with its detail and hint.
func explain(err error) string {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if _, known := errors.AsType[*replication.Error](err); known || !ok {
		return err.Error()
	}
	text := e.Message
	for _, more := range []string{e.Detail, e.Hint} {
		if more != "" {
			text = strings.TrimSuffix(text, ".") + ". " + more
		}
	}
	return text
}
