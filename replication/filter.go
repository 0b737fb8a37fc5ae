package replication

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// Filter narrows what the handler is given. The zero Filter passes everything.
type Filter struct {
	// Tables are written as in SQL: orders, shop.orders or "Orders". A name without
	// a schema matches in every schema. Each must be in the publication at the
	// start, and a table that matched then still does after a rename.
	Tables []string
	// Operations are the kinds of event to deliver. They do not apply to a snapshot.
	Operations []Operation
	// SkipOrigins drops transactions replayed under these replication origins.
	SkipOrigins []string
	// LocalOnly drops transactions replayed under any origin.
	LocalOnly bool
}

func (f *Filter) passesOperation(op Operation) bool {
	return len(f.Operations) == 0 || slices.Contains(f.Operations, op)
}

func (f *Filter) passesOrigin(origin string) bool {
	return !f.LocalOnly && !slices.Contains(f.SkipOrigins, origin)
}

// tableSet is Filter.Tables resolved against a publication. Empty, it has every table.
type tableSet struct {
	names []tableName
	oids  map[uint32]bool
}

type tableName struct{ schema, name string }

func (n tableName) matches(schema, name string) bool {
	return n.name == name && (n.schema == "" || n.schema == schema)
}

func (s *tableSet) contains(oid uint32, schema, name string) bool {
	return len(s.names) == 0 || s.oids[oid] ||
		slices.ContainsFunc(s.names, func(n tableName) bool { return n.matches(schema, name) })
}

// resolveTables leaves quotes and letter case to the server's own parser.
func resolveTables(ctx context.Context, conn *pgconn.PgConn, names []string, published []PublishedTable) (tableSet, error) {
	set := tableSet{oids: map[uint32]bool{}}
	for _, written := range names {
		row, err := queryRow(ctx, conn, 2,
			"SELECT p[cardinality(p) - 1]::name, p[cardinality(p)]::name FROM parse_ident("+quoteLiteral(written)+") p")
		if err != nil {
			return tableSet{}, fmt.Errorf("table filter: %w", err)
		}
		name, found := tableName{row[0], row[1]}, false
		for _, t := range published {
			if name.matches(t.Schema, t.Name) {
				set.oids[t.OID], found = true, true
			}
		}
		if !found {
			return tableSet{}, &Error{
				Kind: ErrNotPublished, Detail: written,
				Hint: "pg_publication_tables lists those that are; a partitioned table goes by its partitions' names unless the publication sets publish_via_partition_root",
			}
		}
		set.names = append(set.names, name)
	}
	return set, nil
}
