package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

// goLoad is a load whose clients are goroutines of the harness. The function
// opens one client.
type goLoad func(ctx context.Context, config *pgx.ConnConfig) (client, error)

type client struct {
	request func(context.Context) error
	close   func(context.Context) error
}

func (open goLoad) start(ctx context.Context, job job) (stopLoad, error) {
	config, err := pgx.ParseConfig(job.urls[0].String())
	if err != nil {
		return nil, err
	}
	var (
		group, groupCtx = errgroup.WithContext(ctx)
		connected       sync.WaitGroup
		stopping        atomic.Bool
		samples         = make([][]sample, job.clients)
	)
	connected.Add(job.clients)
	for i := range samples {
		group.Go(func() error {
			c, err := open(groupCtx, config)
			connected.Done()
			if err != nil {
				return err
			}
			defer c.close(ctx) //nolint:errcheck // Its requests have been counted.
			for !stopping.Load() {
				start := time.Now()
				if err := c.request(groupCtx); err != nil {
					return err
				}
				end := time.Now()
				samples[i] = append(samples[i], sample{end: end.UnixMicro(), latency: end.Sub(start).Microseconds()})
			}
			return nil
		})
	}
	connected.Wait()
	return func() ([]sample, error) {
		stopping.Store(true)
		err := group.Wait()
		return slices.Concat(samples...), err
	}, nil
}

// request is one exchange on an open connection.
type request func(context.Context, *pgconn.PgConn) error

// repeated is the load whose clients make one request again and again.
func repeated(r request) goLoad {
	return func(ctx context.Context, config *pgx.ConnConfig) (client, error) {
		conn, err := pgconn.ConnectConfig(ctx, &config.Config)
		return client{request: func(ctx context.Context) error { return r(ctx, conn) }, close: conn.Close}, err
	}
}

func pgxReads(ctx context.Context, config *pgx.ConnConfig) (client, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	read := func(ctx context.Context) error {
		var (
			want, got = rand.IntN(customerCount) + 1, 0
			email     string
			balance   float64
			created   time.Time
		)
		if err := conn.QueryRow(ctx, driverQuery, want).Scan(&got, &email, &balance, &created); err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("asked for customer %d, got %d", want, got)
		}
		return nil
	}
	return client{request: read, close: conn.Close}, err
}

func namedReads(ctx context.Context, config *pgx.ConnConfig) (client, error) {
	config = config.Copy()
	config.RuntimeParams["application_name"] = fmt.Sprint("worker ", rand.Uint32())
	return repeated(pointRead)(ctx, config)
}

func reconnecting(_ context.Context, config *pgx.ConnConfig) (client, error) {
	connectAndRead := func(ctx context.Context) error {
		conn, err := pgconn.ConnectConfig(ctx, &config.Config)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		return pointRead(ctx, conn)
	}
	return client{request: connectAndRead, close: func(context.Context) error { return nil }}, nil
}

// readRows passes each row of a simple query to visit, and checks their number.
func readRows(results *pgconn.MultiResultReader, want int, visit func(values [][]byte)) error {
	got := 0
	for results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); got++ {
			visit(rows.Values())
		}
	}
	return expectRows(int64(got), want, results.Close())
}

func ignoreRow([][]byte) {}

func expectRows(got int64, want int, err error) error {
	if err == nil && got != int64(want) {
		return fmt.Errorf("got %d rows, want %d", got, want)
	}
	return err
}

func pointRead(ctx context.Context, conn *pgconn.PgConn) error {
	const accountsPerScale = 100_000
	sql := fmt.Sprint("SELECT abalance FROM pgbench_accounts WHERE aid = ", rand.IntN(accountsPerScale)+1)
	return readRows(conn.Exec(ctx, sql), 1, ignoreRow)
}

func longStatement(size int) request {
	sql := sync.OnceValue(func() string { return longRead("1", size) })
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		return readRows(conn.Exec(ctx, sql()), 1, ignoreRow)
	}
}

// bulkRows is the size of the table pgshunt_bench.bulk.
const bulkRows = 20_000

func largeResult(ctx context.Context, conn *pgconn.PgConn) error {
	return readRows(conn.Exec(ctx, "SELECT * FROM pgshunt_bench.bulk"), bulkRows, ignoreRow)
}

func copyOut(ctx context.Context, conn *pgconn.PgConn) error {
	tag, err := conn.CopyTo(ctx, io.Discard, "COPY pgshunt_bench.bulk TO STDOUT")
	return expectRows(tag.RowsAffected(), bulkRows, err)
}

var copyData = sync.OnceValue(func() []byte {
	return bytes.Repeat([]byte("12345\t"+strings.Repeat("x", 93)+"\n"), bulkRows)
})

func copyIn(ctx context.Context, conn *pgconn.PgConn) error {
	_, err := conn.CopyFrom(ctx, bytes.NewReader(copyData()), "COPY pgshunt_bench.sink FROM STDIN WHERE id < 0")
	return err
}
