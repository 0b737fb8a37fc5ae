package proxy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/stats"
)

const (
	crowdSize = 64
	// smallPool is smaller than the number of reads that the tests block.
	smallPool = "pool: {mode: transaction, size: 4}"
)

// crowd is the bystanders: clients whose every reply must carry its own
// request's value, whatever a test does beside them.
type crowd struct {
	*rig
	reads [crowdSize]atomic.Int64
}

func newCrowd(t *testing.T, schema ...string) *crowd {
	c := &crowd{rig: newRig(t, smallPool, schema...)}
	var clients sync.WaitGroup
	var stop atomic.Bool
	for i := range crowdSize {
		conn, p := c.connect(), protocols[i%len(protocols)]
		clients.Go(func() {
			for n := i; !stop.Load(); n += crowdSize {
				got, err := p.run(context.Background(), conn, "SELECT $1::int /* bystander */", n)
				if err != nil || got != strconv.Itoa(n) {
					t.Errorf("a bystander (%s) asked for %d and got %s, %v", p.name, n, got, err)
					return
				}
				c.reads[i].Add(1)
			}
		})
	}
	t.Cleanup(func() {
		stop.Store(true)
		clients.Wait()
	})
	c.eventually("merged reads", func() bool { return c.count(stats.MergedReads) > 0 })
	return c
}

// advance waits for every bystander to be answered a few more times.
func (c *crowd) advance() {
	c.Helper()
	var from [crowdSize]int64
	for i := range from {
		from[i] = c.reads[i].Load()
	}
	for i := range from {
		c.eventually("a bystander's next reads", func() bool { return c.reads[i].Load() >= from[i]+3 })
	}
}

// warm runs a read often enough for its shape to be admitted.
func (c *crowd) warm(p protocol, conn *pgconn.PgConn, sql string) {
	c.Helper()
	for range 30 {
		if _, err := p.run(c.Context(), conn, sql, 1); err != nil {
			c.Fatal(err)
		}
	}
}

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

func TestNobodyWaitsBehindALockedRead(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		c := newCrowd(t, "CREATE TABLE locked AS SELECT generate_series(1, 100) AS n")
		const read = "SELECT n FROM locked WHERE n = $1"
		readers := make([]*pgconn.PgConn, 8)
		for i := range readers {
			readers[i] = c.connect()
			c.warm(p, readers[i], read)
		}
		locker, stalls := c.direct(), c.count(stats.Stalls)
		c.value(locker, "BEGIN; LOCK locked")
		var blocked sync.WaitGroup
		for i, conn := range readers {
			blocked.Go(func() {
				if got, err := p.run(t.Context(), conn, read, i+1); err != nil || got != strconv.Itoa(i+1) {
					t.Errorf("blocked read %d got %s, %v", i+1, got, err)
				}
			})
		}
		c.eventually("a read waiting for the lock", func() bool {
			return c.value(locker, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'locked'::regclass AND NOT granted") == "t"
		})
		for range 20 {
			c.advance()
		}
		if c.count(stats.Stalls) == stalls {
			t.Error("no blocked read was in a shared pipeline")
		}
		c.value(locker, "COMMIT")
		blocked.Wait()
	})
}

func TestNobodyWaitsBehindAHugeUnreadReply(t *testing.T) {
	const read, rows = "SELECT repeat('x', 1000) FROM generate_series(1, $1)", 100_000
	c := newCrowd(t)
	conn := c.connect()
	c.warm(protocols[0], conn, read)
	reader := conn.Exec(t.Context(), strings.ReplaceAll(read, "$1", strconv.Itoa(rows)))
	admin := c.direct()
	c.eventually("the server blocked on the client", func() bool {
		return c.value(admin, `SELECT count(*) > 0 FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'ClientWrite'`) == "t"
	})
	c.advance()

	got := 0
	for reader.NextResult() {
		for result := reader.ResultReader(); result.NextRow(); got++ {
			if len(result.Values()[0]) != 1000 {
				t.Fatalf("row %d is damaged", got)
			}
		}
	}
	if err := reader.Close(); err != nil || got != rows {
		t.Errorf("got %d rows, %v; want %d", got, err, rows)
	}
}

func TestCancelsAndDisconnectsTouchOnlyTheirClient(t *testing.T) {
	c := newCrowd(t)
	const read = "SELECT count(*) FROM generate_series(1, $1)"
	var clients sync.WaitGroup
	for seed, p := range protocols {
		conn, rng := c.connect(), rand.New(rand.NewPCG(uint64(seed), 0))
		c.warm(p, conn, read)
		clients.Go(func() {
			for range 20 {
				n := []int{1, 7, 200_000}[rng.IntN(3)]
				var canceller sync.WaitGroup
				canceller.Go(func() { _ = conn.CancelRequest(t.Context()) }) // it may come too late, and do nothing
				got, err := p.run(t.Context(), conn, read, n)
				canceller.Wait()
				if pgerr.Code(err) != pgerr.QueryCanceled && (err != nil || got != strconv.Itoa(n)) {
					t.Errorf("%s: asked for %d and got %s, %v", p.name, n, got, err)
				}
			}
		})
	}
	for i := range 20 {
		socket := c.connect().Conn()
		if _, err := socket.Write(codec.AppendQuery(nil, strings.ReplaceAll(read, "$1", strconv.Itoa(1+i%2*100_000)))); err != nil {
			t.Fatal(err)
		}
		socket.Close()
	}
	clients.Wait()
	c.advance()
}

func TestCancelEndsAStalledSharedRead(t *testing.T) {
	c := newCrowd(t, "CREATE TABLE locked AS SELECT 1 AS n")
	const read = "SELECT n FROM locked WHERE n = $1"
	conn, locker, p := c.connect(), c.direct(), protocols[0]
	c.warm(p, conn, read)
	c.value(locker, "BEGIN; LOCK locked")
	outcome := make(chan error, 1)
	go func() {
		_, err := p.run(t.Context(), conn, read, 1)
		outcome <- err
	}()
	waiters := func() string {
		return c.value(locker, "SELECT count(*) FROM pg_locks WHERE relation = 'locked'::regclass AND NOT granted")
	}
	c.eventually("the read waiting for the lock", func() bool { return waiters() != "0" })
	if err := conn.CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := <-outcome; pgerr.Code(err) != pgerr.QueryCanceled {
		t.Errorf("got %v, want a cancellation", err)
	}
	c.eventually("no read left waiting on the server", func() bool { return waiters() == "0" })
	c.advance()
}

func TestErrorsAndNoticesReachOnlyTheirClient(t *testing.T) {
	c := newCrowd(t)
	long := strings.Repeat("n", 70)
	for _, p := range protocols {
		conn := c.connect()
		c.warm(p, conn, "SELECT 10 / $1")
		if _, err := p.run(t.Context(), conn, "SELECT 10 / $1", 0); pgerr.Code(err) != "22012" {
			t.Errorf("%s: got %v, want division by zero", p.name, err)
		}
	}

	// A Query is checked whole before any of it runs, so these come first in a group's reply.
	config, err := pgconn.ParseConfig(c.URL(c.database))
	if err != nil {
		t.Fatal(err)
	}
	notices := 0
	config.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { notices++ }
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(context.Background())
	if c.warm(protocols[0], conn, "SELECT $1 AS "+long); notices != 30 {
		t.Errorf("30 truncated names gave %d notices", notices)
	}
	c.warm(protocols[0], conn, "SELECT 'fine', $1")
	for sql, want := range map[string]string{"SELECT '\xff', 1": "22021", "SELECT 'fine', 1 /* open": "42601", "SELECT 'fine, 1": "42601"} {
		if _, err := queryValue(t.Context(), conn, sql); pgerr.Code(err) != want {
			t.Errorf("%q: got %v, want %s", sql, err, want)
		}
	}
	if got := c.value(conn, "SELECT 'fine', 1 -- to the end"); got != "fine" {
		t.Errorf("got %q after a line comment", got)
	}
	c.advance()
}

func TestAHiddenWriteHappensOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		// The catalog takes a STABLE function at its word, so only the guard can catch this.
		c := newCrowd(t, `CREATE TABLE log (n int);
			CREATE FUNCTION put(int) RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES ($1) RETURNING n';
			CREATE FUNCTION liar(n int) RETURNS int STABLE LANGUAGE plpgsql AS
				'BEGIN RETURN CASE WHEN n > 1 THEN put(n) ELSE n END; END';
			CREATE VIEW sly AS SELECT n, liar(n) AS result FROM generate_series(1, 9) n`)
		const read = "SELECT result FROM sly WHERE n = $1"
		conn, admin := c.connect(), c.direct()
		// On a busy machine a shape may be too slow to share, at first.
		c.eventually("the write meeting the guard", func() bool {
			c.value(admin, "DELETE FROM log")
			c.warm(p, conn, read)
			retries := c.count(stats.Retries)
			if got, err := p.run(t.Context(), conn, read, 7); got != "7" || err != nil {
				t.Fatalf("got %s, %v", got, err)
			}
			if got := c.value(admin, "SELECT string_agg(n::text, ',') FROM log"); got != "7" {
				t.Fatalf("the table holds %q, want one row of 7", got)
			}
			return c.count(stats.Retries) > retries
		})
		if got := conn.ParameterStatus("default_transaction_read_only"); got != "off" {
			t.Errorf("the client was told that default_transaction_read_only is %s", got)
		}
	})
}

func TestALocalSettingStaysWithItsRead(t *testing.T) {
	c := newCrowd(t, `CREATE FUNCTION swap(int) RETURNS text STABLE LANGUAGE plpgsql AS $$
		DECLARE found text := coalesce(current_setting('app.who', true), '');
		BEGIN PERFORM set_config('app.who', $1::text, true); RETURN found; END $$`)
	var clients sync.WaitGroup
	for i := range 12 {
		conn, p := c.connect(), protocols[i%len(protocols)]
		clients.Go(func() {
			for range 50 {
				if got, err := p.run(t.Context(), conn, "SELECT swap($1)", i); got != "" || err != nil {
					t.Errorf("client %d saw %q, %v", i, got, err)
				}
			}
		})
	}
	clients.Wait()
}

func TestSharedReadsRunUnderTheirOwnSettings(t *testing.T) {
	c := newCrowd(t)
	var clients sync.WaitGroup
	for i := range 12 {
		conn, p, zone := c.connect(), protocols[i%len(protocols)], i%4+1
		c.value(conn, fmt.Sprint("SET TIME ZONE ", zone))
		clients.Go(func() {
			want := fmt.Sprintf("2020-01-01 00:00:00+%02d", zone)
			for range 50 {
				got, err := p.run(t.Context(), conn, "SELECT timestamptz '2020-01-01' WHERE $1::int = 1", 1)
				if got != want || err != nil {
					t.Errorf("%s: got %q, %v; want %q", p.name, got, err, want)
				}
			}
		})
	}
	clients.Wait()
}

func TestReadsSurviveAKilledServerConnection(t *testing.T) {
	c := newCrowd(t)
	admin := c.direct()
	// Only groups are killed: a client whose own connection is ended is told so.
	c.eventually("reads sent again", func() bool {
		c.value(admin, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE datname = current_database() AND pid <> pg_backend_pid() AND query ~ 'bystander.*;.*bystander'`)
		c.advance()
		return c.count(stats.Retries) >= 20
	})
}

func TestReadsInOneBatchDoNotEvictEachOtherForEver(t *testing.T) {
	r := newRig(t, "pool: {mode: transaction, size: 2, prepared: 1}")
	ctx, stop := context.WithTimeout(t.Context(), pgtest.Patience)
	defer stop()
	const clients, reads = 16, 50
	var running sync.WaitGroup
	for i := range clients {
		conn, sql := r.connect(), fmt.Sprintf("SELECT $1::int /* statement %d */", i)
		running.Go(func() {
			for n := range reads {
				if got, err := protocols[2].run(ctx, conn, sql, n); err != nil || got != strconv.Itoa(n) {
					t.Errorf("client %d asked for %d and got %s, %v", i, n, got, err)
					return
				}
			}
		})
	}
	running.Wait()
	if r.count(stats.SharedReads) == 0 {
		t.Error("no read was shared")
	}
}

func TestSharingCanBeTurnedOff(t *testing.T) {
	r := newRig(t, "pool: {mode: transaction, share_reads: false}")
	conn := pgtest.Connect(t, r.URL(r.database)).PgConn()
	for range 500 {
		r.value(conn, "SELECT 1")
	}
	if n := r.count(stats.SharedReads); n != 0 {
		t.Errorf("%d reads were shared", n)
	}
}

func TestASettingThatAReadChangesIsFollowed(t *testing.T) {
	c := newCrowd(t, `CREATE FUNCTION zone(n int) RETURNS text STABLE LANGUAGE plpgsql AS
		$$ BEGIN RETURN CASE WHEN n > 1 THEN set_config('TimeZone', 'Asia/Tokyo', false) END; END $$`)
	for _, warm := range []bool{false, true} {
		conn := c.connect()
		if warm {
			c.warm(protocols[0], conn, "SELECT zone($1)")
		}
		c.value(conn, "SELECT zone(2)")
		if told, has := conn.ParameterStatus("TimeZone"), c.value(conn, "SHOW TimeZone"); told != "Asia/Tokyo" || has != told {
			t.Errorf("the client was told %s, and has %s", told, has)
		}
	}
}

func TestNoReadIsSharedWithoutItsSettings(t *testing.T) {
	c := newCrowd(t)
	const read = "SELECT concat(current_user, $1::int)"
	admin, role := c.direct(), "role_of_"+c.database
	c.eventually("a restore failing ahead of a shared read", func() bool {
		conn := c.connect()
		c.value(admin, "CREATE ROLE "+role)
		c.value(conn, "SET ROLE "+role)
		c.warm(protocols[0], conn, read)
		c.value(admin, "DROP ROLE "+role)
		for range 100 {
			c.advance() // until the crowd takes it, the connection that still has the role serves
			retries := c.count(stats.Retries)
			got, err := protocols[0].run(t.Context(), conn, read, 1)
			if err == nil {
				t.Fatalf("got %q from a role that is gone", got)
			}
			if conn.IsClosed() {
				return strings.Contains(err.Error(), "cannot apply this session's settings") && c.count(stats.Retries) > retries
			}
		}
		return false
	})
}
