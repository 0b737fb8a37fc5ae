package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const (
	loadClients = 8
	// thinkTime bounds the load, so that the faults get their share of the machine.
	thinkTime = 10 * time.Millisecond
	// visitLength is how many operations a client does before it connects again.
	visitLength = 100
)

// The ledger has no unique key, so that a write that is repeated shows.
const createLedger = "CREATE TABLE ledger (ticket bigint, part int); CREATE INDEX ON ledger (ticket)"

// load is clients that write numbered tickets and read them back. A fault may
// fail an operation. A wrong answer fails the test.
type load struct {
	t       *testing.T
	url     string
	stop    context.CancelFunc
	clients sync.WaitGroup
	tickets atomic.Int64
	done    [loadClients]atomic.Int64

	// fault names the latest, for messages.
	fault string

	mu           sync.Mutex
	acknowledged []int64
	failures     []error
}

// startLoad makes the ledger, and returns once every client has done some work.
func startLoad(t *testing.T, url string) *load {
	t.Helper()
	conn := pgtest.Connect(t, url)
	check(t, errors.Join(run(t, conn, createLedger), conn.Close(t.Context())))
	ctx, stop := context.WithCancel(t.Context())
	l := &load{t: t, url: url, stop: stop}
	t.Cleanup(l.clients.Wait)
	for client := range loadClients {
		l.clients.Go(func() {
			for ctx.Err() == nil {
				if err := l.visit(ctx, client); err != nil {
					l.mu.Lock()
					l.failures = append(l.failures, err)
					l.mu.Unlock()
					time.Sleep(5 * thinkTime)
				}
			}
		})
	}
	l.awaitProgress()
	return l
}

func (l *load) visit(running context.Context, client int) error {
	ctx := l.t.Context() // an operation that has begun is never cut short
	mode := [...]string{"cache_statement", "exec", "simple_protocol"}[client%3]
	conn, err := pgx.Connect(ctx, fmt.Sprintf("%s&default_query_exec_mode=%s&application_name=client%d", l.url, mode, client%2))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var written int64
	for i := 0; i < visitLength && running.Err() == nil; i++ {
		ticket := l.tickets.Add(1)
		if i%3 == 0 {
			err, written = l.write(ctx, conn, ticket, i%2 == 0), ticket
		} else {
			err = l.read(ctx, conn, ticket, written)
		}
		if err != nil {
			return err
		}
		l.done[client].Add(1)
		time.Sleep(thinkTime)
	}
	return nil
}

// write adds both parts of a ticket, in one statement or in a transaction of two.
func (l *load) write(ctx context.Context, conn *pgx.Conn, ticket int64, atOnce bool) (err error) {
	if atOnce {
		_, err = conn.Exec(ctx, "INSERT INTO ledger VALUES ($1, 1), ($1, 2)", ticket)
	} else {
		err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
			for part := 1; part <= 2 && err == nil; part++ {
				_, err = tx.Exec(ctx, "INSERT INTO ledger VALUES ($1, $2)", ticket, part)
			}
			return err
		})
	}
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.acknowledged = append(l.acknowledged, ticket)
	}
	return err
}

// read has the server echo a ticket, and count the client's last write.
func (l *load) read(ctx context.Context, conn *pgx.Conn, ticket, written int64) error {
	var echo, parts int64
	err := conn.QueryRow(ctx, "SELECT $1::bigint, count(*) FROM ledger WHERE ticket = $2", ticket, written).Scan(&echo, &parts)
	if _, misshapen := errors.AsType[pgx.ScanArgError](err); misshapen || errors.Is(err, pgx.ErrNoRows) || (err == nil && (echo != ticket || parts != 2)) {
		l.t.Errorf("read %d of write %d was answered with %d and %d parts (%v)", ticket, written, echo, parts, err)
	}
	return err
}

// awaitProgress waits until every client has done each kind of operation.
func (l *load) awaitProgress() {
	l.t.Helper()
	var before [loadClients]int64
	for i := range before {
		before[i] = l.done[i].Load()
	}
	for i := range before {
		pgtest.Eventually(l.t, "every client makes progress", func() bool { return l.done[i].Load() >= before[i]+6 })
	}
}

// takeFailures returns the operations that have failed since it was last called.
func (l *load) takeFailures() (failures []error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failures, l.failures = l.failures, nil
	return failures
}

// expectFailures allows each client so many, as a fault costs it what it had in flight.
func (l *load) expectFailures(perClient int) {
	l.t.Helper()
	l.awaitProgress()
	if failures := l.takeFailures(); len(failures) > perClient*loadClients {
		l.t.Fatalf("%s: %d operations failed, among them:\n%v", cmp.Or(l.fault, "fault"), len(failures), errors.Join(failures[:min(len(failures), 20)]...))
	}
}

// audit stops the load, and checks the ledger on the server itself.
func (l *load) audit(url string) {
	l.t.Helper()
	l.stop()
	l.clients.Wait()
	var lost, broken int
	check(l.t, pgtest.Connect(l.t, url).QueryRow(l.t.Context(), `SELECT
		(SELECT count(*) FROM (SELECT unnest($1::bigint[]) EXCEPT SELECT ticket FROM ledger) lost),
		(SELECT count(*) FROM (SELECT FROM ledger GROUP BY ticket HAVING array_agg(part ORDER BY part) <> '{1,2}') broken)`,
		l.acknowledged).Scan(&lost, &broken))
	if lost > 0 || broken > 0 || len(l.acknowledged) == 0 {
		l.t.Errorf("of %d acknowledged writes %d are lost, and %d writes are doubled or partial", len(l.acknowledged), lost, broken)
	}
}

// fatal reports whether the proxy ended the connection with the given SQLSTATE.
func fatal(err error, sqlstate string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == sqlstate && e.Severity == "FATAL"
}
