package bench_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

var (
	backlogSize     = flag.Int("replication.backlog", 40_000, "TPC-B transactions in BenchmarkReplicationBacklog")
	backlogTLS      = flag.Bool("replication.tls", false, "use TLS in BenchmarkReplicationBacklog")
	transactionRows = flag.Int("replication.rows", 1_000_000, "rows in BenchmarkReplicationLargeTransaction")
)

var errEnough = errors.New("enough")

// publisher is a server with a publication p, and a slot base that readers copy.
type publisher struct {
	b      *testing.B
	server *pgtest.Server
	url    string
	conn   *pgx.Conn
	slots  int
}

func newPublisher(b *testing.B, tls bool) *publisher {
	b.Helper()
	var certs *pgtest.Certs
	if tls {
		certs = pgtest.NewCerts(b)
	}
	s := pgtest.New(b, pgtest.Options{Logical: true, TLS: certs, Settings: map[string]string{
		"shared_buffers": "256MB", "max_wal_size": "4GB", "max_replication_slots": "200", "autovacuum": "off",
	}})
	url := s.URL("postgres")
	if tls { // A subscribing server may not be able to read the authority's file.
		url, _, _ = strings.Cut(url, "?")
		url += "?sslmode=require"
	}
	return &publisher{b: b, server: s, url: url, conn: pgtest.Connect(b, url)}
}

func (p *publisher) publish(setup string) {
	p.server.MustExec(p.b, "postgres", setup+"; CREATE PUBLICATION p FOR ALL TABLES",
		"SELECT pg_create_logical_replication_slot('base', 'pgoutput')")
}

func (p *publisher) text(sql string) (value string) {
	if err := p.conn.QueryRow(p.b.Context(), "SELECT ("+sql+")::text").Scan(&value); err != nil {
		p.b.Fatal(err)
	}
	return value
}

func (p *publisher) copySlot() string {
	p.slots++
	return p.text(fmt.Sprintf("SELECT slot_name FROM pg_copy_logical_replication_slot('base', 'copy_%d')", p.slots))
}

func mustRun(b *testing.B, program string, args ...string) {
	if out, err := exec.CommandContext(b.Context(), program, args...).CombinedOutput(); err != nil {
		b.Fatalf("%s: %v: %s", program, err, out)
	}
}

func buildPgshunt(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "pgshunt")
	mustRun(b, "go", "build", "-o", path, "../cmd/pgshunt")
	return path
}

// lineCounter stands where a program's output is piped.
type lineCounter struct{ lines int }

func (c *lineCounter) Write(b []byte) (int, error) {
	c.lines += bytes.Count(b, []byte{'\n'})
	return len(b), nil
}

// BenchmarkReplicationBacklog's item is a TPC-B transaction. pg_recvlogical only
// copies pgoutput's bytes to a file, while tail writes JSON to one.
func BenchmarkReplicationBacklog(b *testing.B) {
	p := newPublisher(b, *backlogTLS)
	pgshunt, pgbench, output := buildPgshunt(b), p.server.Program("pgbench"), filepath.Join(b.TempDir(), "out")
	mustRun(b, pgbench, "-i", "-s", "4", p.url)
	p.publish("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
	const clients = 4
	transactions := *backlogSize / clients * clients
	mustRun(b, pgbench, "-n", "-M", "prepared", "-c", fmt.Sprint(clients), "-j", "2", "-t", fmt.Sprint(transactions/clients), p.url)
	end := p.text("pg_current_wal_flush_lsn()")

	library := func(follow follower) func() (int, error) {
		return func() (int, error) {
			commits := 0
			rows, err := follow(b.Context(), p.url, p.copySlot(), func(time.Time) bool {
				commits++
				return commits < transactions
			})
			return rows, err
		}
	}
	// The programs' outputs differ, so only their size is checked.
	program := func(name string, args ...string) func() (int, error) {
		return func() (int, error) {
			file, err := os.Create(output)
			if err != nil {
				return 0, err
			}
			defer file.Close()
			slot := p.copySlot()
			cmd := exec.CommandContext(b.Context(), name, append(args, "--slot", slot)...)
			cmd.Stdout = file
			if err := cmd.Run(); err != nil {
				return 0, err
			}
			if info, err := file.Stat(); err != nil || info.Size() < int64(transactions)*200 {
				return 0, errors.Join(err, errors.New("the output is too short"))
			}
			return 1, nil
		}
	}
	race(b, transactions,
		racer{"replication", library(followWithReplication)},
		racer{"pglogrepl", library(followWithPglogrepl)},
		racer{"tail", program(pgshunt, "tail", p.url, "--publication", "p", "--until", end)},
		racer{"pg_recvlogical", program(p.server.Program("pg_recvlogical"), "--dbname", p.url, "--start", "--no-loop",
			"--endpos", end, "--file", "-", "-o", "proto_version=1", "-o", "publication_names=p")})
}

// BenchmarkReplicationLatency times each commit to its delivery, at up to 1,000 a second.
func BenchmarkReplicationLatency(b *testing.B) {
	const commits = 1000
	p := newPublisher(b, false)
	p.publish("CREATE TABLE t (id serial PRIMARY KEY)")
	followers := []follower{followWithReplication, followWithPglogrepl}
	delays := make([][]time.Duration, len(followers))
	for b.Loop() {
		for i, follow := range followers {
			p.text("pg_replication_slot_advance('base', pg_current_wal_flush_lsn())")
			slot, caughtUp, done := p.copySlot(), make(chan struct{}), make(chan error, 1)
			go func() {
				seen := 0
				_, err := follow(b.Context(), p.url, slot, func(committed time.Time) bool {
					if seen++; seen == 1 {
						close(caughtUp)
					} else {
						delays[i] = append(delays[i], time.Since(committed))
					}
					return seen <= commits
				})
				done <- err
			}()
			for range commits + 1 {
				if _, err := p.conn.Exec(b.Context(), "INSERT INTO t DEFAULT VALUES"); err != nil {
					b.Fatal(err)
				}
				select {
				case <-caughtUp:
				case <-time.After(time.Minute):
					b.Fatal("nothing was delivered")
				}
				time.Sleep(time.Millisecond)
			}
			if err := <-done; err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, name := range []string{"replication", "pglogrepl"} {
		b.ReportMetric(quantile(delays[i], 0.5)/1e3, "p50-µs/"+name)
		b.ReportMetric(quantile(delays[i], 0.99)/1e3, "p99-µs/"+name)
	}
}

// BenchmarkReplicationLargeTransaction reports tail's peak resident memory.
func BenchmarkReplicationLargeTransaction(b *testing.B) {
	p := newPublisher(b, false)
	pgshunt := buildPgshunt(b)
	p.publish("CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL")
	p.server.MustExec(b, "postgres", fmt.Sprintf("INSERT INTO t SELECT i, 'row ' || i FROM generate_series(1, %d) i", *transactionRows))
	var peak int64
	for b.Loop() {
		var out lineCounter
		cmd := exec.CommandContext(b.Context(), pgshunt, "tail", p.url,
			"--publication", "p", "--slot", p.copySlot(), "--until", p.text("pg_current_wal_flush_lsn()"))
		cmd.Stdout = &out
		if err := cmd.Run(); err != nil || out.lines != *transactionRows {
			b.Fatalf("%d lines, %v", out.lines, err)
		}
		peak = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	if runtime.GOOS != "darwin" {
		peak <<= 10
	}
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
}

// follower reads a slot until committed returns false, and counts the values in new rows.
type follower func(ctx context.Context, url, slot string, committed func(time.Time) bool) (values int, err error)

type countingHandler struct {
	replication.NopHandler
	values    int
	committed func(time.Time) bool
}

func (h *countingHandler) Insert(_ context.Context, c *replication.Change) error {
	h.values += len(c.New.Values)
	return nil
}

func (h *countingHandler) Update(ctx context.Context, c *replication.Change) error {
	return h.Insert(ctx, c)
}

func (h *countingHandler) Commit(_ context.Context, tx *replication.Transaction) error {
	if !h.committed(tx.CommitTime) {
		return errEnough
	}
	return nil
}

func followWithReplication(ctx context.Context, url, slot string, committed func(time.Time) bool) (int, error) {
	h := &countingHandler{committed: committed}
	err := replication.Subscribe(ctx, url, replication.Options{Publication: "p", Slot: slot, Logger: slog.New(slog.DiscardHandler)}, h)
	if errors.Is(err, errEnough) {
		err = nil
	}
	return h.values, err
}

// followWithPglogrepl does the least that it can: no deadlines and no feedback.
func followWithPglogrepl(ctx context.Context, url, slot string, committed func(time.Time) bool) (values int, _ error) {
	conn, err := pgconn.Connect(ctx, url+"&replication=database&wal_sender_timeout=0")
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	options := pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names 'p'"}}
	if err := pglogrepl.StartReplication(ctx, conn, slot, 0, options); err != nil {
		return 0, err
	}
	for {
		received, err := conn.ReceiveMessage(context.Background())
		data, ok := received.(*pgproto3.CopyData)
		if !ok {
			return 0, errors.Join(err, fmt.Errorf("received %+v", received))
		}
		if data.Data[0] != pglogrepl.XLogDataByteID {
			continue
		}
		wal, err := pglogrepl.ParseXLogData(data.Data[1:])
		if err != nil {
			return 0, err
		}
		message, err := pglogrepl.Parse(wal.WALData)
		switch m := message.(type) {
		case nil:
			return 0, err
		case *pglogrepl.InsertMessage:
			values += len(m.Tuple.Columns)
		case *pglogrepl.UpdateMessage:
			values += len(m.NewTuple.Columns)
		case *pglogrepl.CommitMessage:
			if !committed(m.CommitTime) {
				return values, nil
			}
		}
	}
}
