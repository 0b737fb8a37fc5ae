//go:build interop

package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestPgx(t *testing.T) {
	eachTarget(t, func(t *testing.T, tg target) {
		url := tg.freshURL(t)
		t.Run("settings", func(t *testing.T) { pgxSettings(t, url) })
		t.Run("query modes", func(t *testing.T) { pgxQueryModes(t, url) })
		t.Run("schema change", func(t *testing.T) { pgxSchemaChange(t, url) })
		t.Run("transactions", func(t *testing.T) { pgxTransactions(t, url) })
		t.Run("batch", func(t *testing.T) { pgxBatch(t, url) })
		t.Run("copy", func(t *testing.T) { pgxCopy(t, url) })
		t.Run("listen", func(t *testing.T) { pgxListen(t, url) })
		t.Run("cancel", func(t *testing.T) { pgxCancel(t, url) })
	})
}

func value[T any](t *testing.T, conn *pgx.Conn, sql string, args ...any) (v T) {
	t.Helper()
	must(t, conn.QueryRow(t.Context(), sql, args...).Scan(&v))
	return v
}

func execute(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	must(t, err)
}

func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return fmt.Sprint(err)
}

func pgxSettings(t *testing.T, url string) {
	var conns []*pgx.Conn
	for i := range crowd {
		conn := pgtest.Connect(t, fmt.Sprintf("%s&application_name=client%d&work_mem=%dMB", url, i, i+1))
		execute(t, conn, fmt.Sprintf("SET lock_timeout = '%ds'; SET work_mem = '99MB'", i+1))
		conns = append(conns, conn)
	}
	for i, conn := range conns {
		execute(t, conn, "RESET work_mem")
		got := value[string](t, conn, "SELECT concat_ws(' ', current_setting('application_name'), current_setting('work_mem'), current_setting('lock_timeout'))")
		equal(t, got, fmt.Sprintf("client%d %dMB %[2]ds", i, i+1))
		equal(t, conn.PgConn().ParameterStatus("application_name"), fmt.Sprint("client", i))
	}
}

func pgxQueryModes(t *testing.T, url string) {
	modes := []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"}
	var clients errgroup.Group
	for i := range crowd {
		mode := modes[i%len(modes)]
		// The small cache makes the driver close statements all the time.
		conn := pgtest.Connect(t, url+"&statement_cache_capacity=3&default_query_exec_mode="+mode)
		clients.Go(func() error {
			for n := range 200 {
				var got int
				if err := conn.QueryRow(t.Context(), fmt.Sprint("SELECT $1::int + ", n/10%5), i*1000+n).Scan(&got); err != nil {
					return fmt.Errorf("%s: %w", mode, err)
				}
				if want := i*1000 + n + n/10%5; got != want {
					return fmt.Errorf("%s: got %d, want %d", mode, got, want)
				}
			}
			return nil
		})
	}
	must(t, clients.Wait())
}

// A cached statement whose result changes shape fails once, and is prepared anew.
func pgxSchemaChange(t *testing.T, url string) {
	conn, other := pgtest.Connect(t, url), pgtest.Connect(t, url)
	execute(t, conn, "CREATE TABLE changing AS SELECT 1 AS a")
	columns := func() (int, error) {
		rows, _ := conn.Query(t.Context(), "SELECT * FROM changing") // The rows repeat the error.
		row, err := pgx.CollectOneRow(rows, pgx.RowToMap)
		return len(row), err
	}
	_, err := columns()
	must(t, err)
	execute(t, other, "ALTER TABLE changing ADD b int")
	_, err = columns()
	equal(t, sqlState(err), "0A000")
	n, err := columns()
	must(t, err)
	equal(t, n, 2)
}

func pgxTransactions(t *testing.T, url string) {
	ctx, conn, other := t.Context(), pgtest.Connect(t, url), pgtest.Connect(t, url)
	execute(t, conn, "CREATE TABLE ledger (id serial PRIMARY KEY)")
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.Serializable})
	must(t, err)
	equal(t, value[string](t, conn, "SHOW transaction_isolation"), "serializable")
	execute(t, conn, "INSERT INTO ledger DEFAULT VALUES")
	err = pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
		_, err := savepoint.Exec(ctx, "INSERT INTO ledger VALUES ($1)", 1)
		return err
	})
	equal(t, sqlState(err), "23505")
	equal(t, value[int](t, other, "SELECT count(*) FROM ledger"), 0)

	objects := tx.LargeObjects()
	oid, err := objects.Create(ctx, 0)
	must(t, err)
	object, err := objects.Open(ctx, oid, pgx.LargeObjectModeWrite)
	must(t, err)
	_, err = io.WriteString(object, "large")
	must(t, err)
	must(t, tx.Commit(ctx))

	equal(t, value[int](t, other, "INSERT INTO ledger DEFAULT VALUES RETURNING id"), 2)
	equal(t, value[int](t, conn, "SELECT currval('ledger_id_seq')"), 1)
	equal(t, string(value[[]byte](t, other, "SELECT lo_get($1)", oid)), "large")
}

func pgxBatch(t *testing.T, url string) {
	conn := pgtest.Connect(t, url)
	execute(t, conn, "CREATE TABLE batched (id int PRIMARY KEY)")
	insert := func(from, to int) error {
		var batch pgx.Batch
		for id := from; id >= to; id-- {
			batch.Queue("INSERT INTO batched VALUES ($1)", id)
		}
		return conn.SendBatch(t.Context(), &batch).Close()
	}
	must(t, insert(5000, 1))
	err := insert(5100, 4900)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Detail != "Key (id)=(5000) already exists." {
		t.Errorf("a duplicate in a batch gave %v", err)
	}
	equal(t, value[int](t, conn, "SELECT count(*) FROM batched"), 5000)
}

func pgxCopy(t *testing.T, url string) {
	const rows = 50_000
	ctx, conn := t.Context(), pgtest.Connect(t, url)
	execute(t, conn, "CREATE TABLE copied (id int, word text)")
	var want, got bytes.Buffer
	_, err := conn.CopyFrom(ctx, pgx.Identifier{"copied"}, []string{"id", "word"}, pgx.CopyFromSlice(rows, func(i int) ([]any, error) {
		fmt.Fprintf(&want, "%d\tnaïve\n", i)
		return []any{i, "naïve"}, nil
	}))
	must(t, err)
	_, err = conn.PgConn().CopyFrom(ctx, strings.NewReader("1\tfine\nbad\trow\n"+want.String()), "COPY copied FROM STDIN")
	equal(t, sqlState(err), "22P02")
	_, err = conn.PgConn().CopyTo(ctx, &got, "COPY (SELECT * FROM copied ORDER BY id) TO STDOUT")
	must(t, err)
	equal(t, bytes.Equal(got.Bytes(), want.Bytes()), true)
}

func pgxListen(t *testing.T, url string) {
	var listeners []*pgx.Conn
	for range crowd {
		conn := pgtest.Connect(t, url)
		execute(t, conn, "LISTEN news")
		listeners = append(listeners, conn)
	}
	execute(t, pgtest.Connect(t, url), "NOTIFY news, 'extra'")
	for _, conn := range listeners {
		notification, err := conn.WaitForNotification(t.Context())
		must(t, err)
		equal(t, notification.Payload, "extra")
	}
}

func pgxCancel(t *testing.T, url string) {
	conn := pgtest.Connect(t, url)
	results := conn.PgConn().Exec(t.Context(), sleeping)
	awaitSleeping(t, url)
	must(t, conn.PgConn().CancelRequest(t.Context()))
	equal(t, sqlState(results.Close()), "57014")
	equal(t, value[int](t, conn, "SELECT 1"), 1)
}
