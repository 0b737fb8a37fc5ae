package source

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/replication"
	"github.com/pgshunt/pgshunt/router"
)

// oldestUpstream is the first release whose catalog has column lists and row filters.
const oldestUpstream = 15

func (x *execution) createSource(ctx context.Context, c command.CreateSource) error {
	if _, err := x.findSource(ctx, c.Name); err == nil {
		return x.skipIf(c.IfNotExists, pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("source %s already exists", router.QuoteIdent(c.Name)), ""))
	} else if pgerr.Code(err) != pgerr.UndefinedObject {
		return err
	}
	if err := x.checkRoom(ctx, 1); err != nil {
		return err
	}
	source := store.Source{
		Name: c.Name, Connection: c.Connection, Publication: c.Publication, AllTables: c.All, Schemas: c.Schemas,
		Slot: "pgshunt_source_" + strings.ToLower(rand.Text()),
	}
	if _, source.Configured = x.Connections[c.Connection]; !source.Configured && !x.installed {
		return store.NoConnection(c.Connection)
	}
	r, err := x.remote(ctx, x.admin, source)
	if err != nil {
		return err
	}
	sender, err := r.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer sender.Close()
	identity, err := sender.IdentifySystem(ctx)
	if err != nil {
		return err
	}
	source.SystemID, source.Timeline = strconv.FormatUint(identity.SystemID, 10), identity.Timeline
	tables, err := x.planTables(ctx, r, source, c.Selection)
	if err != nil {
		return err
	}
	if err := x.build(ctx, &source, tables, sender); err != nil {
		sender.Close()
		x.rollBack(ctx, source)
		return err
	}
	return nil
}

// checkRoom fails if more sources would take the server past max_sources.
func (x *execution) checkRoom(ctx context.Context, more int) error {
	existing, err := store.Locate(ctx, x.admin.Conn)
	if err == nil && len(existing)+more > x.MaxSources {
		return pgerr.New(pgerr.ConfigurationLimitExceeded, fmt.Sprintf("server %s may have no more than %d sources", x.server.Name, x.MaxSources),
			"Drop one, or raise sources.max_sources in the proxy's configuration.")
	}
	return err
}

// describe checks an upstream, and reads its publication.
func describe(ctx context.Context, r remote, source store.Source) (none table.Publication, _ error) {
	conn, err := r.connect(ctx)
	if err != nil {
		return none, err
	}
	defer hangUp(conn)
	if err := checkServer(ctx, conn, source); err != nil {
		return none, err
	}
	if err := table.CheckPublication(ctx, conn, source.Publication); err != nil {
		return none, err
	}
	return table.Describe(ctx, conn, source.Publication)
}

func checkServer(ctx context.Context, conn *pgx.Conn, source store.Source) error {
	var version, free int
	err := conn.QueryRow(ctx, `SELECT current_setting('server_version_num')::integer / 10000, current_setting('max_replication_slots')::integer - count(*)
		FROM pg_replication_slots WHERE slot_name NOT IN ($1, $2)`, source.Slot, copySlot(source)).Scan(&version, &free)
	switch {
	case err != nil:
		return err
	case version < oldestUpstream:
		return pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("the upstream is PostgreSQL %d, and a source needs %d or later", version, oldestUpstream), "")
	case free < 2:
		return pgerr.New(pgerr.ConfigurationLimitExceeded, "the upstream has too few free replication slots: a source needs one, and another while it copies tables",
			"Drop unused slots there, or raise max_replication_slots.")
	}
	return nil
}

// planTables makes every check on new tables that needs nothing created.
func (x *execution) planTables(ctx context.Context, r remote, source store.Source, selection command.Selection) ([]store.Table, error) {
	published, err := describe(ctx, r, source)
	if err != nil {
		return nil, err
	}
	var schema string
	if slices.ContainsFunc(selection.Tables, func(t command.Table) bool { return t.As.Table != "" && t.As.Schema == "" }) {
		if schema, err = x.currentSchema(ctx); err != nil {
			return nil, err
		}
	}
	tables, err := choose(published.Tables, selection, schema)
	if err != nil {
		return nil, err
	}
	shapes, err := plan(ctx, x.admin.Conn, tables...)
	if err != nil {
		return nil, err
	}
	for i := range tables {
		tables[i].Shape = &shapes[i]
	}
	return tables, checkNew(ctx, x.admin.Conn, tables)
}

// currentSchema returns the schema in which the client's CREATE TABLE would create.
func (x *execution) currentSchema(ctx context.Context) (string, error) {
	conn, err := x.client.Conn(ctx, x.server.Name)
	if err != nil {
		return "", err
	}
	result, _, err := conn.Exec(ctx, "SELECT pg_catalog.current_schema()")
	if err != nil {
		return "", err
	}
	// An open transaction could hold up the new slot, were the upstream this server.
	if _, err := conn.Sync(ctx); err != nil {
		return "", err
	}
	if len(result.Rows) != 1 || result.Rows[0][0] == nil {
		return "", pgerr.New(pgerr.InvalidSchemaName, "no schema has been selected to create in", "Give a schema after AS.")
	}
	return string(result.Rows[0][0]), nil
}

// build creates a source. Its row comes first and its checkpoint last, so that
// whatever a crash leaves in between can be found and removed by any proxy.
func (x *execution) build(ctx context.Context, source *store.Source, tables []store.Table, sender *replication.Conn) error {
	if !x.installed {
		if err := x.admin.Install(ctx); err != nil {
			return err
		}
		x.undo = append(x.undo, store.Uninstall)
	}
	if err := x.prepare(ctx, tables); err != nil {
		return err
	}
	if err := x.admin.AddSource(ctx, source); err != nil {
		return err
	}
	if err := x.checkRoom(ctx, 0); err != nil { // against statements in other databases
		return err
	}
	conn, err := x.connectRole(ctx, source.Origin, nil)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	owner := store.Store{Conn: conn}
	if err := owner.UseOrigin(ctx, source.ID); err != nil {
		return err
	}
	slot, err := sender.CreateSlot(ctx, source.Slot, false)
	if err != nil {
		return err
	}
	if err := table.Exec(ctx, conn, "BEGIN"); err != nil {
		return err
	}
	if err := createTables(ctx, owner, source.ID, tables, store.Copying); err != nil {
		return err
	}
	if err := x.share(ctx, x.admin, x.user); err != nil {
		return err
	}
	return owner.Commit(ctx, source.ID, slot.ConsistentLSN, time.Now())
}

// prepare gives the applying role what it needs to create tables.
func (x *execution) prepare(ctx context.Context, tables []store.Table) error {
	if err := x.admitRole(ctx, x.admin); err != nil {
		return err
	}
	opened := map[string]bool{}
	for _, t := range tables {
		if !opened[t.Name.Schema] {
			undo, err := x.openSchema(ctx, x.admin, t.Name.Schema)
			if err != nil {
				return err
			}
			opened[t.Name.Schema], x.undo = true, append(x.undo, undo...)
		}
	}
	return nil
}

func createTables(ctx context.Context, owner store.Store, source int32, tables []store.Table, state store.State) error {
	for _, t := range tables {
		if err := table.Create(ctx, owner.Conn, t.Name, *t.Shape); err != nil {
			e := *pgerr.From(err, pgerr.ConnectionFailure)
			e.Message = fmt.Sprintf("cannot create table %s: %s", t.Name, e.Message)
			return &e
		}
		t.State = state
		if err := owner.AddTable(ctx, source, t); err != nil {
			return err
		}
	}
	return nil
}

// rollBack removes what a failed statement has made, which includes the source
// if that has an id. It warns the client of whatever it cannot remove.
func (x *execution) rollBack(ctx context.Context, source store.Source) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := x.tryRollBack(ctx, source); err != nil {
		x.client.Notice(&pgconn.Notice{
			Severity: "WARNING", Code: "01000", Message: "the statement's work could not all be undone: " + explain(err),
			Hint: "If SHOW SOURCES lists the source as creating, the proxy is still trying to remove it.",
		})
	}
}

func (x *execution) tryRollBack(ctx context.Context, source store.Source) error {
	admin := x.admin
	if admin.IsClosed() { // by a cancel
		conn, err := x.connectAdmin(ctx)
		if err != nil {
			return err
		}
		defer hangUp(conn)
		admin.Conn = conn
		if err := admin.LockCatalog(ctx); err != nil {
			return err
		}
		// Another statement may have come to rely on the catalog in between.
		x.undo = slices.DeleteFunc(x.undo, func(sql string) bool { return sql == store.Uninstall })
	}
	if source.ID != 0 {
		if err := admin.Lock(ctx, source.ID); err != nil {
			return err
		}
		if err := x.dismantle(ctx, admin, source); err != nil {
			return err
		}
	}
	slices.Reverse(x.undo)
	return table.Exec(ctx, admin.Conn, x.undo...)
}
