package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

// A probe measures the memory that something adds to a fresh proxy, and says
// how large that thing was.
type probe func(ctx context.Context, opts Options, in *instance) (run Run, size string, err error)

const kib, mib = 1 << 10, 1 << 20

// idleClients connects clients that each make one read and then say nothing.
func idleClients(ctx context.Context, opts Options, in *instance) (Run, string, error) {
	config, err := pgconn.ParseConfig(in.urls[0].String())
	if err != nil {
		return nil, "", err
	}
	// The first clients fill the pool, so that its cost is not put down to the rest.
	const atOnce, firstClients = 16, 64
	conns := make([]*pgconn.PgConn, firstClients+opts.IdleClients)
	defer func() {
		for _, conn := range conns {
			if conn != nil {
				conn.Close(ctx)
			}
		}
	}()
	connect := func(conns []*pgconn.PgConn) (footprint, error) {
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(atOnce)
		for i := range conns {
			group.Go(func() (err error) {
				if conns[i], err = pgconn.ConnectConfig(groupCtx, config); err != nil {
					return err
				}
				return pointRead(groupCtx, conns[i])
			})
		}
		if err := group.Wait(); err != nil {
			return footprint{}, err
		}
		return in.footprint(ctx)
	}
	before, err := connect(conns[:firstClients])
	if err != nil {
		return nil, "", err
	}
	after, err := connect(conns[firstClients:])
	if err != nil {
		return nil, "", err
	}
	clients := float64(opts.IdleClients)
	run := Run{RSS: after.rss / mib, AddedRSS: (after.rss - before.rss) / mib, RSSPerClient: (after.rss - before.rss) / clients / kib}
	if in.isPgshunt {
		run[HeapPerClient] = (after.heap - before.heap) / clients / kib
	}
	return run, formatNumber(clients), nil
}

// footprint is a proxy's resident memory and, for pgshunt, its live heap, in bytes.
type footprint struct{ rss, heap float64 }

func (in *instance) footprint(ctx context.Context) (f footprint, err error) {
	pids, err := in.processes()
	if err != nil {
		return f, err
	}
	// Resident memory is read first: the forced collections should not flatter it.
	u, err := pids.usage()
	if f.rss = float64(u.rss); err == nil && in.isPgshunt {
		f.heap, err = in.liveHeap(ctx)
	}
	return f, err
}

func (in *instance) liveHeap(ctx context.Context) (float64, error) {
	// What a sync.Pool holds survives one collection.
	for range 2 {
		if _, err := in.getAdmin(ctx, "/debug/pprof/heap?gc=1"); err != nil {
			return 0, err
		}
	}
	metrics, err := in.getAdmin(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	const name = "go_memstats_heap_alloc_bytes"
	for line := range strings.Lines(string(metrics)) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, errors.New("the metrics lack " + name)
}

// A mover sends or receives data of about size bytes, checks every byte, and
// returns how many it moved.
type mover func(ctx context.Context, conn *pgconn.PgConn, size int) (int, error)

// transfer is the probe for the peak of resident memory while data is moved.
func transfer(move mover) probe {
	return func(ctx context.Context, opts Options, in *instance) (Run, string, error) {
		conn, err := pgconn.Connect(ctx, in.urls[0].String())
		if err != nil {
			return nil, "", err
		}
		defer conn.Close(ctx)
		if err := pointRead(ctx, conn); err != nil {
			return nil, "", err
		}
		pids, err := in.processes()
		if err != nil {
			return nil, "", err
		}
		before, err := pids.usage()
		if err != nil {
			return nil, "", err
		}

		var moved int
		done := make(chan error, 1)
		go func() {
			var err error
			moved, err = move(ctx, conn, opts.BulkMiB*mib)
			done <- err
		}()
		peak := before.rss
		for finished := false; !finished; {
			select {
			case err = <-done:
				finished = true
			case <-time.After(5 * time.Millisecond):
			}
			// If the proxy has died, the transfer's error says so.
			if now, err := pids.usage(); err == nil {
				peak = max(peak, now.rss)
			}
		}
		return Run{RSS: float64(peak) / mib, AddedRSS: float64(peak-before.rss) / mib}, fmt.Sprintf("%d MiB", moved/mib), err
	}
}

// Row number id of a large transfer is its number, in eight digits, over and over.
const (
	patternSQL  = "repeat(lpad(id::text, 8, '0'), 1024)"
	patternSize = 8 * 1024
)

func pattern(id int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%08d", id), patternSize/8) }

var errDamaged = errors.New("the data did not arrive intact")

func stalledResult(ctx context.Context, conn *pgconn.PgConn, size int) (int, error) {
	// On loopback a server sends a gibibyte in about this long, if it is let.
	const stallPerGiB = 2 * time.Second
	rows := size / patternSize
	results := conn.Exec(ctx, fmt.Sprintf("SELECT %s FROM generate_series(1, %d) AS id", patternSQL, rows))
	if err := sleep(ctx, stallPerGiB/1024*time.Duration(size/mib)); err != nil {
		return 0, err
	}
	var id int
	var damage error
	err := readRows(results, rows, func(values [][]byte) {
		if id++; !bytes.Equal(values[0], pattern(id)) {
			damage = errDamaged
		}
	})
	return size, errors.Join(err, damage)
}

// hugeCopy has the server keep only the rows that are damaged or out of order.
func hugeCopy(ctx context.Context, conn *pgconn.PgConn, size int) (int, error) {
	const counter = "'pgshunt_bench.sink_rows'"
	if err := conn.Exec(ctx, "SELECT setval("+counter+", 1, false)").Close(); err != nil {
		return 0, err
	}
	rows := size / patternSize
	data, feed := io.Pipe()
	defer data.Close()
	go func() {
		defer feed.Close()
		for id := 1; id <= rows; id++ {
			if _, err := fmt.Fprintf(feed, "%d\t%s\n", id, pattern(id)); err != nil {
				return
			}
		}
	}()
	tag, err := conn.CopyFrom(ctx, data, "COPY pgshunt_bench.sink FROM STDIN WHERE id <> nextval("+counter+") OR body <> "+patternSQL)
	if err != nil {
		return 0, err
	}
	if tag.RowsAffected() > 0 {
		return 0, errDamaged
	}
	var arrived int64
	err = readRows(conn.Exec(ctx, "SELECT nextval("+counter+") - 1"), 1, func(values [][]byte) {
		arrived, _ = strconv.ParseInt(string(values[0]), 10, 64) // Anything else is a wrong count too.
	})
	return size, expectRows(arrived, rows, err)
}

// hugeRow moves a quarter of the size, since a value must stay under a gibibyte.
func hugeRow(ctx context.Context, conn *pgconn.PgConn, size int) (int, error) {
	// Its length is prime, so a block of a usual size out of place shows.
	const unit = "abcdefghijklmnopqrstuvwxyz01234"
	repeats := size/4/len(unit) + 1
	var damage error
	err := readRows(conn.Exec(ctx, fmt.Sprintf("SELECT repeat('%s', %d)", unit, repeats)), 1, func(values [][]byte) {
		if len(values[0]) != repeats*len(unit) || bytes.Count(values[0], []byte(unit)) != repeats {
			damage = errDamaged
		}
	})
	return repeats * len(unit), errors.Join(err, damage)
}
