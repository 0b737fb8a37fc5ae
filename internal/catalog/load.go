package catalog

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// begin gives the queries one view of the catalog. Its search_path makes every
// name and operator in them PostgreSQL's own, whatever the role or the database
// has set.
const begin = `BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
	SET LOCAL search_path = pg_catalog, pg_temp;
	SET LOCAL client_encoding = 'UTF8';
	SET LOCAL jit = off;
	SET LOCAL max_parallel_workers_per_gather = 0;`

// A source is a query for facts about one class of object. Every role may read
// these tables, and reading them locks no user table.
type source struct {
	class class
	// watch selects the rows whose change calls for running query again.
	watch string
	// query returns the OID, the name or NULL, whether the object is unsafe in
	// itself, whether it needs a call, what it uses in node-tree form and, for a
	// function, whether it is opaque.
	query string
}

// notableRelations leaves out the plain tables, which are safe and many.
const notableRelations = `pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND
	(relkind IN ('v', 'f', 'S') OR relpersistence <> 'p' OR relrowsecurity OR relhassubclass)`

var sources = [...]source{
	// A built-in that a parallel worker cannot run depends on its process. A
	// function can be called without looking like it if it takes one argument
	// (x.f) or is named like a keyword.
	{function, "pg_proc", `
		SELECT p.oid, proname,
			provolatile = 'v' OR p.oid < ` + strconv.Itoa(firstUserOID) + ` AND proparallel <> 's',
			proargtypes[0] = 'internal'::regtype IS TRUE OR NOT (
				pronargs > 0 AND pronargs - pronargdefaults <= 1 OR
				proname::text IN (SELECT word FROM pg_get_keywords())),
			proargdefaults,
			p.oid >= ` + strconv.Itoa(firstUserOID) + ` AND
				prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
		FROM pg_proc p
		WHERE prokind <> 'p' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)`},
	// An aggregate is always marked immutable, whatever it is made of.
	{function, "pg_aggregate", `
		SELECT aggfnoid::oid, NULL, false, false, ' :funcid ' || part::oid::text
		FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn,
			aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]) part
		WHERE part::oid <> 0`},
	{operator, "pg_operator", `
		SELECT oid, oprname, false, false, ' :funcid ' || oprcode::oid::text FROM pg_operator`},
	{dataType, "pg_cast", `
		SELECT casttarget, typname, false, false, ' :funcid ' || castfunc::text
		FROM pg_cast JOIN pg_type t ON t.oid = casttarget`},
	// A replica lacks unlogged and temporary data, sees sequences ahead of their
	// value, and reads foreign tables over connections of its own.
	{relation, notableRelations, `
		SELECT oid, relname, relkind IN ('f', 'S') OR relpersistence <> 'p', false, NULL
		FROM ` + notableRelations},
	{relation, "pg_inherits", `
		SELECT inhparent, NULL, false, false, ' :relid ' || inhrelid::text FROM pg_inherits`},
	// Stored definitions are read rather than pg_depend, which omits built-ins.
	{relation, "pg_rewrite", `
		SELECT ev_class, NULL, false, false, ev_action
		FROM pg_rewrite JOIN pg_class c ON c.oid = ev_class
		WHERE relkind = 'v' AND ev_type = '1'`},
	{relation, "pg_policy", `
		SELECT polrelid, NULL, false, false, polqual FROM pg_policy WHERE polcmd IN ('r', '*')`},
}

// check returns a stamp for each source. DDL removes rows or writes new ones,
// and a new row has a new xmin.
var check = func() string {
	stamps := make([]string, len(sources))
	for i, s := range sources {
		stamps[i] = "(SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM " + s.watch + ")"
	}
	return "SELECT " + strings.Join(stamps, ", ")
}()

// A loader reads the catalog, and remembers enough to skip what has not changed.
type loader struct {
	stamps   [len(sources)]string
	facts    [len(sources)][]fact
	snapshot *Snapshot
	// checkTime is how long the server took to give the stamps.
	checkTime time.Duration
}

func (l *loader) load(ctx context.Context, conn *pgconn.PgConn) (*Snapshot, error) {
	began := clock.Now()
	results, err := conn.Exec(ctx, begin+check).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("check for changes: %w", err)
	}
	l.checkTime = clock.Now() - began
	if len(results) == 0 || len(results[len(results)-1].Rows) != 1 {
		return nil, fmt.Errorf("check for changes: expected one row in %d results", len(results))
	}

	// Work on copies, so that a failure leaves the stamps matching the snapshot.
	stamps, facts := l.stamps, l.facts
	for i, stamp := range results[len(results)-1].Rows[0] {
		if string(stamp) != stamps[i] {
			if facts[i], err = sources[i].read(ctx, conn); err != nil {
				return nil, fmt.Errorf("read %s: %w", strings.Fields(sources[i].watch)[0], err)
			}
			stamps[i] = string(stamp)
		}
	}
	if err := conn.Exec(ctx, "COMMIT").Close(); err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	if stamps != l.stamps {
		l.stamps, l.facts = stamps, facts
		if fresh := newSnapshot(slices.Concat(facts[:]...)); !fresh.equal(l.snapshot) {
			l.snapshot = fresh
		}
	}
	return l.snapshot, nil
}

func (s source) read(ctx context.Context, conn *pgconn.PgConn) ([]fact, error) {
	var facts []fact
	rows := conn.ExecParams(ctx, s.query, nil, nil, nil, nil)
	for rows.NextRow() {
		row := rows.Values()
		f := fact{
			object:    object{s.class, leadingOID(row[0])},
			name:      string(row[1]),
			unsafe:    string(row[2]) == "t",
			needsCall: string(row[3]) == "t",
			opaque:    len(row) > 5 && string(row[5]) == "t",
		}
		if f.class == function && f.oid < firstUserOID && f.name != "" {
			f.unsafe = builtInUnsafe(f.name, f.unsafe)
		}
		f.readTree(row[4])
		facts = append(facts, f)
	}
	_, err := rows.Close()
	return facts, err
}
