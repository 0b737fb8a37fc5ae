//go:build interop

package interop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lib/pq"
	"golang.org/x/sync/errgroup"
)

func TestLibPq(t *testing.T) {
	eachTarget(t, func(t *testing.T, tg target) {
		url := tg.freshURL(t)
		db, err := sql.Open("postgres", url+"&application_name=pq&timezone=Asia/Tokyo")
		must(t, err)
		defer db.Close()
		db.SetMaxIdleConns(crowd)
		t.Run("settings", func(t *testing.T) { pqSettings(t, db) })
		t.Run("statements", func(t *testing.T) { pqStatements(t, db) })
		t.Run("copy in a transaction", func(t *testing.T) { pqCopy(t, db) })
		t.Run("result sets", func(t *testing.T) { pqResultSets(t, db) })
		t.Run("listen", func(t *testing.T) { pqListen(t, db, url) })
		t.Run("cancel", func(t *testing.T) { pqCancel(t, db, url) })
	})
}

func pqSettings(t *testing.T, db *sql.DB) {
	var name string
	var epoch time.Time
	must(t, db.QueryRowContext(t.Context(), "SELECT current_setting('application_name'), to_timestamp(0)").Scan(&name, &epoch))
	equal(t, name, "pq")
	equal(t, epoch.Format(time.RFC3339), "1970-01-01T09:00:00+09:00")
}

// For a query with arguments the driver parses the unnamed statement, waits for
// the server to be ready, and only then binds it. Poolers often lose it there.
func pqStatements(t *testing.T, db *sql.DB) {
	named, err := db.PrepareContext(t.Context(), "SELECT $1::int * 2")
	must(t, err)
	defer named.Close()
	var clients errgroup.Group
	for i := range crowd {
		clients.Go(func() error {
			for n := range 100 {
				var doubled, sum int
				err := errors.Join(
					named.QueryRowContext(t.Context(), n).Scan(&doubled),
					db.QueryRowContext(t.Context(), fmt.Sprint("SELECT $1::int + ", i), n).Scan(&sum),
				)
				if err != nil {
					return err
				}
				if doubled != 2*n || sum != n+i {
					return fmt.Errorf("client %d asked about %d and got %d and %d", i, n, doubled, sum)
				}
			}
			return nil
		})
	}
	must(t, clients.Wait())
}

func pqCopy(t *testing.T, db *sql.DB) {
	ctx := t.Context()
	_, err := db.ExecContext(ctx, "CREATE TABLE copied (id int PRIMARY KEY)")
	must(t, err)
	load := func(from, to int) error {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		must(t, err)
		rows, err := tx.PrepareContext(ctx, "COPY copied (id) FROM STDIN")
		must(t, err)
		for id := from; id <= to && err == nil; id++ {
			_, err = rows.ExecContext(ctx, id)
		}
		if err := errors.Join(err, rows.Close()); err != nil {
			must(t, tx.Rollback())
			return err
		}
		return tx.Commit()
	}
	must(t, load(10_001, 30_000))
	equal(t, sqlState(load(1, 20_000)), "23505")
	var count int
	must(t, db.QueryRowContext(ctx, "SELECT count(*) FROM copied").Scan(&count))
	equal(t, count, 20_000)
}

func pqResultSets(t *testing.T, db *sql.DB) {
	rows, err := db.QueryContext(t.Context(), "SELECT 'a'; SELECT 'b' UNION ALL SELECT 'c'; SELECT 1/0")
	must(t, err)
	defer rows.Close()
	var got string
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			var letter string
			must(t, rows.Scan(&letter))
			got += letter
		}
	}
	equal(t, got, "abc")
	equal(t, sqlState(rows.Err()), "22012")
}

func pqListen(t *testing.T, db *sql.DB, url string) {
	listener := pq.NewListener(url, time.Second, time.Second, nil)
	defer listener.Close()
	must(t, listener.Listen("news"))
	_, err := db.ExecContext(t.Context(), "SELECT pg_notify($1, $2)", "news", "extra")
	must(t, err)
	select {
	case notification := <-listener.Notify:
		equal(t, notification.Extra, "extra")
	case <-time.After(patience):
		t.Error("no notification came")
	}
}

func pqCancel(t *testing.T, db *sql.DB, url string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := db.ExecContext(ctx, sleeping)
		done <- err
	}()
	awaitSleeping(t, url)
	cancel()
	equal(t, sqlState(<-done), "57014")
	must(t, db.PingContext(t.Context()))
}
