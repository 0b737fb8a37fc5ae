package replication

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// PublishedTable is a table as a publication sends it: the same name and columns
// that its changes will carry.
type PublishedTable struct {
	Table
	// RowFilter is the publication's WHERE expression, or empty.
	RowFilter string
	// Partitioned marks a parent that is published in place of its partitions.
	Partitioned bool
	// NeedsIdentity marks a table on which the server refuses UPDATE or DELETE,
	// because they are published and it has no replica identity.
	NeedsIdentity bool
}

// Select returns a query for exactly the rows and columns that are published.
func (t *PublishedTable) Select() string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = quoteIdentifier(c.Name)
	}
	sql := "SELECT " + strings.Join(names, ", ") + " FROM "
	if !t.Partitioned {
		sql += "ONLY " // Tables that inherit are published in their own right.
	}
	sql += quoteIdentifier(t.Schema) + "." + quoteIdentifier(t.Name)
	if t.RowFilter != "" {
		sql += " WHERE " + t.RowFilter
	}
	return sql
}

// Before version 18 attnames can list generated columns, which are never sent.
const publishedColumnsSQL = `
	SELECT p.schemaname, p.tablename, p.rowfilter, c.relreplident, c.relkind = 'p', a.attname,
		concat_ws(' ', c.oid, coalesce(a.atttypid, 0), coalesce(a.atttypmod, 0)),
		c.relreplident = 'f' OR EXISTS (
			SELECT FROM pg_index i
			WHERE i.indrelid = c.oid AND i.indimmediate AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
				AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)
	FROM pg_publication_tables p
	JOIN pg_namespace n ON n.nspname = p.schemaname
	JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
	LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = ANY (p.attnames) AND NOT a.attisdropped
		AND (a.attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
	WHERE p.pubname = %s
	ORDER BY p.schemaname, p.tablename, a.attnum`

// PublishedTables lists a publication's tables by schema and name, over any kind
// of connection. It fails with [ErrPublicationMissing].
func PublishedTables(ctx context.Context, conn *pgconn.PgConn, publication string) ([]PublishedTable, error) {
	name := quoteLiteral(publication)
	found, err := query(ctx, conn, "SELECT pubupdate OR pubdelete FROM pg_publication WHERE pubname = "+name)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, &Error{
			Kind: ErrPublicationMissing, Detail: quoteIdentifier(publication),
			Hint: "check the database and the letter case, or run CREATE PUBLICATION " + quoteIdentifier(publication) + " FOR TABLE ...",
		}
	}
	rows, err := query(ctx, conn, fmt.Sprintf(publishedColumnsSQL, name))
	if err != nil {
		return nil, err
	}
	var tables []PublishedTable
	for _, row := range rows {
		t := PublishedTable{
			Table:     Table{Schema: row[0], Name: row[1], Identity: pgoutput.Identity(row[3][0])},
			RowFilter: row[2], Partitioned: row[4] == "t",
		}
		column := Column{Name: row[5], Key: row[7] == "t"}
		if _, err := fmt.Sscan(row[6], &t.OID, &column.TypeOID, &column.TypeModifier); err != nil {
			return nil, fmt.Errorf("describing %v: %w", &t.Table, err)
		}
		if len(tables) == 0 || tables[len(tables)-1].OID != t.OID {
			tables = append(tables, t)
		}
		if last := &tables[len(tables)-1]; column.Name != "" {
			last.Columns = append(last.Columns, column)
		}
	}
	for i := range tables {
		t := &tables[i]
		t.NeedsIdentity = found[0][0] == "t" && !slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Key })
	}
	return tables, nil
}
