// Package snapshot copies tables as they were at one moment.
//
// Workers fill staging tables, out of readers' sight and committing as they
// please. One transaction then puts all the copies in place, so a reader sees
// all of a snapshot or none, and a crash loses only the work.
package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgshunt/pgshunt/internal/source/table"
	"github.com/pgshunt/pgshunt/router"
)

const (
	// chunkPages is 16 MiB of table: enough to make a COPY's set-up negligible,
	// and few enough to share a large table among workers.
	chunkPages = 2048
	// pipeSize matches the largest message that pgconn's CopyFrom sends.
	pipeSize = 64<<10 - 5
	// firstLocalOID is where types' OIDs stop being the same on every server.
	firstLocalOID = 10000
)

// Copy is one table's way from the upstream to the target.
type Copy struct {
	// ID is the table's in the stored catalog, and Name its name on the target.
	ID   int64
	Name table.Name
	// Staging is where the rows wait.
	Staging  table.Name
	Upstream table.Upstream
	// Shape is that of the new rows. Old is that of the table on the target, or
	// nil if there is none.
	Shape table.Shape
	Old   *table.Shape
	// Rows counts the rows copied so far.
	Rows atomic.Int64

	// swappable says that Staging is fit to become the table itself.
	swappable  bool
	chunksLeft atomic.Int32
}

// StagingName returns the name of a table's staging table.
func StagingName(source int32, id int64) table.Name {
	return table.Name{Schema: "pgshunt_staging", Table: fmt.Sprintf("pgshunt_copy_%d_%d", source, id)}
}

// DropStaging drops whatever staging tables a source has left.
func DropStaging(ctx context.Context, target *pgx.Conn, source int32) error {
	var list *string
	err := target.QueryRow(ctx, `SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
		WHERE relnamespace = 'pgshunt_staging'::regnamespace AND relkind = 'r' AND starts_with(relname, $1)`,
		fmt.Sprintf("pgshunt_copy_%d_", source)).Scan(&list)
	if err != nil || list == nil {
		return err
	}
	return table.Exec(ctx, target, "DROP TABLE "+*list+" CASCADE")
}

// Job is the copying of some tables under one snapshot.
type Job struct {
	Copies []*Copy
	// Snapshot is the name of an exported snapshot, valid until Run returns.
	Snapshot string
	Workers  int
	// Upstream and Target open a connection for a worker.
	Upstream, Target func(context.Context) (*pgx.Conn, error)
	// Verify is called once the tables are locked against schema changes. It
	// must fail if one has changed since before the snapshot was taken: a
	// rewritten table looks empty to an older snapshot.
	Verify func(context.Context) error
	// Keyed asks for every staging table to have its key, to take changes.
	Keyed bool
}

type chunk struct {
	*Copy
	condition string
}

// Run fills the staging tables.
func (j *Job) Run(ctx context.Context) error {
	first, err := j.connect(ctx)
	if err != nil {
		return err
	}
	defer first.close(ctx)
	if err := j.Verify(ctx); err != nil {
		return err
	}
	var chunks []chunk
	for _, c := range j.Copies {
		more, err := first.prepare(ctx, c)
		if err != nil {
			return table.Blame(c.ID, err)
		}
		chunks = append(chunks, more...)
	}
	queue := make(chan chunk, len(chunks))
	for _, c := range chunks {
		queue <- c
	}
	close(queue)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return first.drain(ctx, queue) })
	for range min(j.Workers, len(chunks)) - 1 {
		group.Go(func() error {
			w, err := j.connect(ctx)
			if err != nil {
				return nil // the first worker can manage alone
			}
			defer w.close(ctx)
			return w.drain(ctx, queue)
		})
	}
	return group.Wait()
}

type worker struct {
	upstream, target *pgx.Conn
	keyed            bool
}

// connect returns a worker that is inside the snapshot and holds every table's
// lock. Were it to wait for one later, behind an ALTER TABLE that is waiting for
// another worker, no server could see the deadlock.
func (j *Job) connect(ctx context.Context) (w worker, err error) {
	w.keyed = j.Keyed
	if w.upstream, err = j.Upstream(ctx); err != nil {
		return w, err
	}
	names := make([]string, len(j.Copies))
	for i, c := range j.Copies {
		names[i] = c.from()
	}
	err = table.Exec(ctx, w.upstream,
		"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY",
		"SET TRANSACTION SNAPSHOT "+router.QuoteLiteral(j.Snapshot),
		"SET LOCAL row_security = off", // an error, rather than some of the rows
		"SET LOCAL lock_timeout = '500ms'",
		"LOCK TABLE "+strings.Join(names, ", ")+" IN ACCESS SHARE MODE")
	if err == nil {
		w.target, err = j.Target(ctx)
	}
	if err != nil {
		w.upstream.Close(ctx)
	}
	return w, err
}

func (w worker) close(ctx context.Context) {
	w.upstream.Close(ctx)
	w.target.Close(ctx)
}

// from names the upstream table without the tables that inherit from it, which
// are published by themselves.
func (c *Copy) from() string {
	if c.Upstream.Partitioned {
		return c.Upstream.Name().String()
	}
	return "ONLY " + c.Upstream.Name().String()
}

// prepare creates the staging table, and divides the work by page. A page counts
// for more the more of its rows lies out of line.
func (w worker) prepare(ctx context.Context, c *Copy) (chunks []chunk, err error) {
	if c.swappable, err = c.replaceable(ctx, w.target); err != nil {
		return nil, err
	}
	create := "CREATE UNLOGGED TABLE "
	if c.swappable {
		create = "CREATE TABLE "
	}
	if err := table.Exec(ctx, w.target, create+c.Staging.String()+" "+c.Shape.Definition()); err != nil {
		return nil, err
	}
	var pages, size, sizeWithToast int64
	err = w.upstream.QueryRow(ctx, `
		SELECT max(pg_relation_size(id)) / current_setting('block_size')::bigint, sum(pg_relation_size(id)), sum(pg_table_size(id))
		FROM (SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)) AS parts (id)`, c.Upstream.OID).Scan(&pages, &size, &sizeWithToast)
	if err != nil {
		return nil, err
	}
	step := max(chunkPages*size/max(sizeWithToast, 1), 1)
	for page := int64(0); page == 0 || page < pages; page += step {
		condition := fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", page, page+step)
		if c.Upstream.Filter != "" {
			condition += " AND (" + c.Upstream.Filter + ")"
		}
		chunks = append(chunks, chunk{c, condition})
	}
	c.chunksLeft.Store(int32(len(chunks)))
	return chunks, nil
}

func (w worker) drain(ctx context.Context, queue <-chan chunk) error {
	for c := range queue {
		err := w.copyChunk(ctx, c)
		// An index is built faster at the end than kept up row by row.
		if err == nil && c.chunksLeft.Add(-1) == 0 && (c.swappable || w.keyed) {
			err = table.Exec(ctx, w.target, c.Shape.AddKey(c.Staging))
		}
		if err != nil {
			return table.Blame(c.ID, err)
		}
	}
	return nil
}

// copyChunk pipes one COPY into another. No value is decoded on the way.
func (w worker) copyChunk(ctx context.Context, c chunk) error {
	columns := c.Shape.Columns.Written()
	format := "binary"
	if slices.ContainsFunc(columns, needsText) {
		format = "text"
	}
	reader, writer := io.Pipe()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		rows := bufio.NewWriterSize(writer, pipeSize)
		_, err := w.upstream.PgConn().CopyTo(ctx, rows,
			fmt.Sprintf("COPY (SELECT %s FROM %s WHERE %s) TO STDOUT (FORMAT %s)", columns.Names(), c.from(), c.condition, format))
		if err != nil {
			return err // and the pipe stays open, so that this is the first error
		}
		return cmp.Or(rows.Flush(), writer.Close())
	})
	group.Go(func() error {
		tag, err := w.target.PgConn().CopyFrom(ctx, reader, fmt.Sprintf("COPY %s (%s) FROM STDIN (FORMAT %s)", c.Staging, columns.Names(), format))
		c.Rows.Add(tag.RowsAffected())
		return err
	})
	// Either side's failure ends the context, and only then frees the other.
	context.AfterFunc(ctx, func() { reader.CloseWithError(ctx.Err()) })
	return group.Wait()
}

// needsText reports whether a column's binary form could mean something else on
// the target, or does not exist.
func needsText(c table.Column) bool {
	return c.TypeOID == 0 || c.TypeOID >= firstLocalOID ||
		slices.ContainsFunc([]string{"reg", "pg_", "aclitem", "xml"}, func(prefix string) bool { return strings.HasPrefix(c.Type, prefix) })
}
