// Package store keeps sources' definitions and checkpoints in a versioned
// schema of each target database, so that a proxy holds no state of its own.
package store

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

// Version is the stored format that this release writes, and the newest it reads.
const Version = 1

//go:embed v1.sql
var schemaV1 string

// Store is the catalog as one connection sees it. Its calls join whatever
// transaction the connection has open.
type Store struct{ *pgx.Conn }

// Installed reports whether the database has a catalog. It fails for one that
// this release cannot read, or must not trust.
func (s Store) Installed(ctx context.Context) (bool, error) {
	var owner string
	var trusted bool
	err := s.QueryRow(ctx, `SELECT rolname, rolsuper OR rolname = current_user
		FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = 'pgshunt_source'`).Scan(&owner, &trusted)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return false, nil
	case err != nil:
		return false, err
	case !trusted: // its owner could have put code in it for this connection to run
		return false, pgerr.New(pgerr.InsufficientPrivilege,
			fmt.Sprintf("schema pgshunt_source belongs to %s, who is neither a superuser nor the user in the server's URL", router.QuoteIdent(owner)),
			"If the proxy did not make this schema, drop it.")
	}
	var version int
	if err := s.QueryRow(ctx, "SELECT version FROM pgshunt_source.format").Scan(&version); err != nil {
		return false, fmt.Errorf("reading the version of schema pgshunt_source: %w", err)
	}
	if version > Version {
		return false, pgerr.New(pgerr.FeatureNotSupported,
			fmt.Sprintf("schema pgshunt_source has format %d, and this release of pgshunt reads up to %d", version, Version), "Upgrade pgshunt.")
	}
	return true, nil
}

// Install creates the catalog if the database has none.
func (s Store) Install(ctx context.Context) error {
	installed, err := s.Installed(ctx)
	if err == nil && !installed {
		_, err = s.Exec(ctx, schemaV1)
	}
	return err
}

// Uninstall is the statement that undoes Install.
const Uninstall = "DROP SCHEMA pgshunt_source, pgshunt_staging CASCADE"

// Admit gives the applying role what it needs, which leaves out connections
// and sources' definitions.
func (s Store) Admit(ctx context.Context, role string) error {
	_, err := s.Exec(ctx, fmt.Sprintf(`
		GRANT USAGE ON SCHEMA pgshunt_source TO %[1]s;
		GRANT USAGE, CREATE ON SCHEMA pgshunt_staging TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON pgshunt_source.tables TO %[1]s;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgshunt_source TO %[1]s`, router.QuoteIdent(role)))
	return err
}

// Atomically runs f in a transaction.
func (s Store) Atomically(ctx context.Context, f func() error) error {
	return pgx.BeginFunc(ctx, s.Conn, func(pgx.Tx) error { return f() })
}

// lockClass is the first key of every advisory lock: "pgsh" in ASCII. The second
// is a source's id, or 0 for the catalog as a whole.
const lockClass = "1885827944"

// LockCatalog waits until no other command is changing the catalog, and keeps
// them out until the connection closes.
func (s Store) LockCatalog(ctx context.Context) error { return s.Lock(ctx, 0) }

// Lock waits for the right to run a source, which lasts as long as the connection.
func (s Store) Lock(ctx context.Context, source int32) error {
	_, err := s.Exec(ctx, "SELECT pg_advisory_lock("+lockClass+", $1)", source)
	return err
}

// TryLock is Lock without waiting.
func (s Store) TryLock(ctx context.Context, source int32) (locked bool, err error) {
	err = s.QueryRow(ctx, "SELECT pg_try_advisory_lock("+lockClass+", $1)", source).Scan(&locked)
	return locked, err
}

// Unlock lets go of every lock now, where closing would do so a little later.
func (s Store) Unlock(ctx context.Context) {
	_, _ = s.Exec(ctx, "SELECT pg_advisory_unlock_all()") // closing does it otherwise
}

// Located is a source somewhere on a server.
type Located struct {
	Database string
	ID       int32
	// Claimed says that a proxy holds the source's lock.
	Claimed bool
}

// Locate finds every source on a server, from any of its databases: each has a
// replication origin, and origins belong to the server as a whole.
func Locate(ctx context.Context, conn *pgx.Conn) ([]Located, error) {
	rows, _ := conn.Query(ctx, `
		SELECT d.datname, part[2]::integer, (d.oid, part[2]::oid) IN (
			SELECT database, objid FROM pg_locks WHERE locktype = 'advisory' AND classid = `+lockClass+` AND objsubid = 2 AND granted)
		FROM pg_replication_origin, regexp_match(roname, '^pgshunt_(\d{1,10})_(\d{1,9})$') AS part
		JOIN pg_database d ON d.oid::text = part[1]
		WHERE NOT pg_is_in_recovery()`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Located])
}
