package table

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

//go:embed describe.sql
var describeSQL string

// indexesOnly lasts for its transaction. A catalog that the planner takes for small
// would otherwise be scanned whole for each table, which is quadratic.
const indexesOnly = `SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config(name, 'off', true)
	FROM unnest('{enable_seqscan, enable_hashjoin, enable_mergejoin}'::text[]) AS name`

// Published is a published table and its size.
type Published struct {
	Upstream
	// Rows is the planner's estimate, or 0.
	Rows int64 `json:"rows"`
}

// Publication is the tables that a publication carries.
type Publication struct {
	// Tables is in order of name.
	Tables []Published
	byOID  map[uint32]int
	byName map[Name]int
}

// Find returns the table that old describes: the one of the same OID, or else
// the one that has taken its name.
func (p Publication) Find(old Upstream) (Published, bool) {
	i, ok := p.byOID[old.OID]
	if !ok {
		i, ok = p.byName[old.Name()]
	}
	if !ok {
		return Published{}, false
	}
	return p.Tables[i], true
}

// Describe reads a publication. The connection's search_path must be empty, so
// that names come with their schemas.
func Describe(ctx context.Context, conn *pgx.Conn, publication string) (Publication, error) {
	var tables []Published
	var batch pgx.Batch
	batch.Queue(indexesOnly)
	batch.Queue(describeSQL, publication).Query(func(rows pgx.Rows) (err error) {
		tables, err = pgx.CollectRows(rows, pgx.RowTo[Published])
		return err
	})
	err := conn.SendBatch(ctx, &batch).Close()
	p := Publication{Tables: tables, byOID: map[uint32]int{}, byName: map[Name]int{}}
	for i, t := range tables {
		p.byOID[t.OID], p.byName[t.Name()] = i, i
	}
	return p, err
}

// CheckPublication fails unless the publication exists and carries every kind
// of change, without which a copy would drift.
func CheckPublication(ctx context.Context, conn *pgx.Conn, publication string) error {
	var complete bool
	err := conn.QueryRow(ctx, `SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate
		FROM pg_publication WHERE pubname = $1`, publication).Scan(&complete)
	name := router.QuoteIdent(publication)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("publication %s does not exist upstream", name),
			fmt.Sprintf("Its name is case-sensitive. To make it, run there: CREATE PUBLICATION %s FOR ALL TABLES", name))
	case err == nil && !complete:
		return pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("publication %s leaves out some kinds of change, so its tables would drift", name),
			fmt.Sprintf("Run upstream: ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate')", name))
	}
	return err
}

// MissingTypes returns those of the given types that a target does not have.
func MissingTypes(ctx context.Context, target *pgx.Conn, types []string) ([]string, error) {
	rows, _ := target.Query(ctx, `SELECT name FROM (SELECT DISTINCT unnest($1::text[])) AS t (name) WHERE to_regtype(name) IS NULL`, types)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
