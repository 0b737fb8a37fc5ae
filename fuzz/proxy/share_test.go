package proxy_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// A deed is what becomes of one read.
type deed byte

const (
	plain deed = iota
	dividesByZero
	longReply
	slow
	canceled
	abandoned
	// severs ends the server connections that carry merged reads.
	severs
	// The rest call a function, and so are shared without being merged.
	callsFunction
	raisesNotice
	writes
	numDeeds
)

// A way is a protocol.
type way byte

const (
	simple way = iota
	unnamed
	named
	numWays
)

// turn is one byte of input: a read, for one client in one round.
func turn(d deed, w way) byte { return byte(d) + byte(w)*byte(numDeeds) }

const (
	numReaders = 8
	maxRounds  = 4

	// Every deed but the last three is a matter of this statement's literals, so
	// its shape is admitted before it misbehaves. The alias makes it a new shape.
	inertRead = `SELECT $1::int / $2::int, repeat('x', $3::int), (SELECT count(*) FROM generate_series(1, $4::int)) AS input%d`
	callRead  = `SELECT act($1::int, $2::int, $3::int), '', $4::int AS input%d`

	// The key makes a write that is run twice fail.
	sharingSchema = `CREATE TABLE log (tag int PRIMARY KEY);
		CREATE FUNCTION put(int) RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES ($1) RETURNING tag';
		CREATE FUNCTION act(tag int, notices int, writes int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
			IF notices > 1 THEN RAISE NOTICE '%', tag; END IF;
			RETURN CASE WHEN writes > 0 THEN put(tag) ELSE tag END;
		END $$`
)

// FuzzSharedPipelines has clients read all at once, from real PostgreSQL through
// a pool of two, while any of their reads fails, stalls, writes or is given up.
// Each must get its own reply, and nothing of another's.
func FuzzSharedPipelines(f *testing.F) {
	for d := range numDeeds {
		var round []byte
		for i := range way(numReaders) {
			round = append(round, turn(plain, i%numWays))
		}
		copy(round[3:], []byte{turn(d, simple), turn(d, unnamed), turn(d, named)})
		f.Add(slices.Repeat(round, 2))
	}

	c := &crowd{server: pgtest.Shared(f)}
	c.database = c.server.NewDatabase(f)
	c.server.MustExec(f, c.database, sharingSchema)
	c.proxy = proxytest.Start(f, fmt.Sprintf(
		"servers: {main: {url: '%s'}}\nloops: 1\npool: {mode: transaction, size: 2, prepared: 2}", c.server.URL("")))
	for i := range c.readers {
		c.readers[i] = &reader{crowd: c}
	}
	f.Fuzz(func(t *testing.T, turns []byte) {
		ctx, stop := context.WithTimeout(t.Context(), pgtest.Patience)
		defer stop()
		c.admitNewShapes(ctx, t)
		for round := range slices.Chunk(turns[:min(len(turns), maxRounds*numReaders)], numReaders) {
			var reads sync.WaitGroup
			for i, b := range round {
				c.lastTag++
				tag := c.lastTag
				reads.Go(func() {
					if err := c.readers[i].play(ctx, deed(b)%numDeeds, way(b/byte(numDeeds))%numWays, tag); err != nil {
						t.Errorf("read %d of %v: %v", i, round, err)
					}
				})
			}
			reads.Wait()
		}
		if log := c.proxy.Log(); strings.Contains(log, "recovered from a panic") {
			t.Fatal(log)
		}
	})
}

// crowd lasts from one input to the next, as logins would take most of the time.
type crowd struct {
	proxy    *proxytest.Proxy
	server   *pgtest.Server
	database string
	readers  [numReaders]*reader

	inputs, lastTag int
	// severedUntil is the last input in which a client may be disconnected.
	severedUntil atomic.Int64
}

// admitNewShapes leaves behind what the proxy holds against the last input's statements.
func (c *crowd) admitNewShapes(ctx context.Context, t *testing.T) {
	c.inputs++
	for _, d := range []deed{plain, callsFunction} {
		for before := c.sharedReads(); c.sharedReads() == before; {
			if err := c.readers[0].play(ctx, d, simple, 0); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func (c *crowd) sharedReads() (count int64) {
	for _, pool := range c.proxy.Snapshot().Pools {
		count += pool.Totals[stats.SharedReads]
	}
	return count
}

// sever ends the connections that have run this input's reads.
func (c *crowd) sever(ctx context.Context) error {
	c.severedUntil.Store(int64(c.inputs + 1)) // a process may end some time after its signal
	return c.server.Exec(ctx, c.database, fmt.Sprintf(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND query ~ '[i]nput%d'`, c.inputs))
}

// reader is one client, which connects again when it must.
type reader struct {
	crowd *crowd
	conn  *pgconn.PgConn
	// prepared is the text of its one named statement.
	prepared string
	notices  []string
}

// play sends one read, whose first value is tag, and checks all that comes back.
func (r *reader) play(ctx context.Context, d deed, w way, tag int) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	sql, args, padding := r.crowd.statement(d, tag)
	var aside sync.WaitGroup
	var asideErr error
	switch d {
	case abandoned:
		_, _ = r.conn.Conn().Write(codec.AppendQuery(nil, inline(sql, args)))
		return r.conn.Close(ctx)
	case canceled:
		aside.Go(func() { asideErr = r.conn.CancelRequest(ctx) })
	case severs:
		aside.Go(func() { asideErr = r.crowd.sever(ctx) })
	}
	r.notices = nil
	rows, err := r.query(ctx, w, sql, args)
	aside.Wait()

	var notices []string
	if d == raisesNotice {
		notices = []string{strconv.Itoa(tag)}
	}
	switch code := pgerr.Code(err); {
	case asideErr != nil:
		return asideErr
	case r.conn.IsClosed() && ctx.Err() == nil && r.crowd.inputs <= int(r.crowd.severedUntil.Load()):
		return nil
	case d == canceled && code == pgerr.QueryCanceled, d == dividesByZero && code == "22012":
		return nil
	case err != nil:
		return err
	case len(rows) != 1 || string(rows[0][0]) != strconv.Itoa(tag) || len(rows[0][1]) != padding || d == dividesByZero:
		return fmt.Errorf("asked for %d and got %.40q", tag, rows)
	case !slices.Equal(r.notices, notices):
		return fmt.Errorf("asked for %d and got the notices %q", tag, r.notices)
	}
	return nil
}

// statement returns a deed's text and arguments, and the length of its second value.
func (c *crowd) statement(d deed, tag int) (sql string, args []int, padding int) {
	sql, args = inertRead, []int{tag, 1, 0, 0}
	switch d {
	case dividesByZero:
		args[1] = 0
	case longReply:
		padding = 70_000 // more than the proxy holds back
		args[2] = padding
	case slow, canceled, abandoned:
		args[3] = 150_000 // some tens of milliseconds
	case callsFunction:
		sql = callRead
	case raisesNotice:
		sql, args[1] = callRead, 2
	case writes:
		sql, args[2] = callRead, 1
	}
	return fmt.Sprintf(sql, c.inputs), args, padding
}

func (r *reader) connect(ctx context.Context) error {
	if r.conn != nil && !r.conn.IsClosed() {
		return nil
	}
	config, err := pgconn.ParseConfig(r.crowd.proxy.URL(r.crowd.database))
	if err != nil {
		return err
	}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { r.notices = append(r.notices, n.Message) }
	r.prepared = ""
	r.conn, err = pgconn.ConnectConfig(ctx, config)
	return err
}

func (r *reader) query(ctx context.Context, w way, sql string, args []int) ([][][]byte, error) {
	var params [][]byte
	for _, arg := range args {
		params = append(params, []byte(strconv.Itoa(arg)))
	}
	switch w {
	case simple:
		results, err := r.conn.Exec(ctx, inline(sql, args)).ReadAll()
		if err != nil || len(results) != 1 {
			return nil, err
		}
		return results[0].Rows, nil
	case unnamed:
		result := r.conn.ExecParams(ctx, sql, params, nil, nil, nil).Read()
		return result.Rows, result.Err
	}
	// Preparing is no shared read, so a statement is kept while its text stays the same.
	if r.prepared != sql {
		r.prepared = ""
		if err := r.conn.Deallocate(ctx, "read"); err != nil {
			return nil, err
		}
		if _, err := r.conn.Prepare(ctx, "read", sql, nil); err != nil {
			return nil, err
		}
		r.prepared = sql
	}
	result := r.conn.ExecPrepared(ctx, "read", params, nil, nil).Read()
	return result.Rows, result.Err
}

func inline(sql string, args []int) string {
	for i, arg := range args {
		sql = strings.ReplaceAll(sql, "$"+strconv.Itoa(i+1), strconv.Itoa(arg))
	}
	return sql
}
