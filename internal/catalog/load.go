package catalog

import (
	"context"
	"fmt"
	"maps"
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

// shelfSize is how many consecutive OIDs share a shelf. DDL has only its own
// shelves read again, whatever the size of the catalog.
const shelfSize = 1024

// A shelfID names what one source says about one range of OIDs.
type shelfID struct{ source, number uint32 }

type shelf struct {
	stamp string
	facts []fact
}

// check returns a stamp for each shelf that is not empty. DDL removes rows or
// writes new ones, and a new row has a new xmin.
var check = func() string {
	queries := make([]string, len(sources))
	for i, s := range sources {
		queries[i] = fmt.Sprintf(`SELECT %d, id::int8 / %d, concat(count(*), ' ', sum(xid::text::int8))
			FROM (SELECT %s) watched(id, xid) GROUP BY 2`, i, shelfSize, s.watch)
	}
	return strings.Join(queries, " UNION ALL ")
}()

// A loader reads the catalog, and remembers enough to skip what has not changed.
type loader struct {
	shelves  map[shelfID]*shelf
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
	if len(results) == 0 || len(results[len(results)-1].FieldDescriptions) != 3 {
		return nil, fmt.Errorf("check for changes: expected three columns in the last of %d results", len(results))
	}

	// Fill a new map, so that a failure leaves the old one matching the snapshot.
	shelves := make(map[shelfID]*shelf, len(l.shelves))
	stale := make(map[uint32][]string)
	for _, row := range results[len(results)-1].Rows {
		id, stamp := shelfID{leadingOID(row[0]), leadingOID(row[1])}, string(row[2])
		if old := l.shelves[id]; old != nil && old.stamp == stamp {
			shelves[id] = old
		} else {
			shelves[id] = &shelf{stamp: stamp}
			stale[id.source] = append(stale[id.source], string(row[1]))
		}
	}
	for i, s := range sources {
		facts, err := s.read(ctx, conn, stale[uint32(i)])
		if err != nil {
			return nil, fmt.Errorf("read the changes: %w", err)
		}
		for _, f := range facts {
			shelf := shelves[shelfID{uint32(i), f.oid / shelfSize}]
			if shelf == nil {
				return nil, fmt.Errorf("read the changes: object %d is not among those asked for", f.oid)
			}
			shelf.facts = append(shelf.facts, f)
		}
	}
	if err := conn.Exec(ctx, "COMMIT").Close(); err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	if !maps.Equal(shelves, l.shelves) {
		l.shelves = shelves
		if fresh := newSnapshot(l.facts, conn.ParameterStatus("server_encoding") == "UTF8"); !fresh.equal(l.snapshot) {
			l.snapshot = fresh
		}
	}
	return l.snapshot, nil
}

func (l *loader) facts(yield func(*fact) bool) {
	for _, shelf := range l.shelves {
		for i := range shelf.facts {
			if !yield(&shelf.facts[i]) {
				return
			}
		}
	}
}

// read returns the facts on the shelves with the given numbers.
func (s source) read(ctx context.Context, conn *pgconn.PgConn, numbers []string) ([]fact, error) {
	if len(numbers) == 0 {
		return nil, nil
	}
	query := "SELECT * FROM (" + s.query + ") facts(id) WHERE id::int8 / " + strconv.Itoa(shelfSize) + " = ANY ($1)"
	rows := conn.ExecParams(ctx, query, [][]byte{[]byte("{" + strings.Join(numbers, ",") + "}")}, nil, nil, nil)
	var facts []fact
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
