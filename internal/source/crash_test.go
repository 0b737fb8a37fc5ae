package source_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

var (
	crashes   = flag.Int("crashes", 4, "how many times TestCrashes kills the proxy")
	crashSeed = flag.Uint64("crash-seed", 1, "the seed of TestCrashes")
)

const bank = `
	CREATE TABLE branches (id int PRIMARY KEY, balance int); INSERT INTO branches SELECT generate_series(1, 3), 0;
	CREATE TABLE tellers (id int PRIMARY KEY, balance int); INSERT INTO tellers SELECT generate_series(1, 30), 0;
	CREATE TABLE accounts (id int PRIMARY KEY, balance int, filler char(84)); INSERT INTO accounts SELECT generate_series(1, 5000), 0, '';
	CREATE TABLE history (account int, delta int, at timestamp); ALTER TABLE history REPLICA IDENTITY FULL;
	CREATE PUBLICATION p FOR ALL TABLES`

// balances is the number of different totals, which each transaction keeps at one.
const balances = `SELECT count(DISTINCT coalesce(total, 0)) FROM (
	SELECT sum(balance) FROM accounts UNION ALL SELECT sum(balance) FROM tellers UNION ALL
	SELECT sum(balance) FROM branches UNION ALL SELECT sum(delta) FROM history) AS totals (total)`

// transfer is TPC-B's transaction, with room for a schema change in the middle.
func transfer(random *rand.Rand, ddl string) string {
	return fmt.Sprintf(`UPDATE accounts SET balance = balance + %[4]d WHERE id = %[1]d; UPDATE tellers SET balance = balance + %[4]d WHERE id = %[2]d; %[5]s;
		UPDATE branches SET balance = balance + %[4]d WHERE id = %[3]d; INSERT INTO history (account, delta, at) VALUES (%[1]d, %[4]d, now())`,
		1+random.IntN(5000), 1+random.IntN(30), 1+random.IntN(3), random.IntN(10000)-5000, ddl)
}

// bulkTransfer is large enough to be sent in blocks. Some or all of it may roll back.
func bulkTransfer(random *rand.Rand) string {
	const (
		take = "UPDATE accounts SET balance = balance - 1 WHERE id <= 500;"
		give = "UPDATE accounts SET balance = balance + 1 WHERE id > 4500;"
	)
	endings := []string{give + "COMMIT", give + "COMMIT", "SAVEPOINT a;" + take + "ROLLBACK TO a;" + give + "COMMIT", "ROLLBACK"}
	return "ROLLBACK; BEGIN; LOCK accounts, tellers, branches, history;" + take + endings[random.IntN(len(endings))]
}

// schemaChange may fail, as when its column does not exist, and take its transfer with it.
func schemaChange(random *rand.Rand) string {
	changes := []string{
		"ALTER TABLE @ ADD c%[1]d int DEFAULT %[2]d",
		"ALTER TABLE @ ADD c%[1]d int; UPDATE @ SET c%[1]d = %[2]d WHERE ctid < '(1,0)'",
		"ALTER TABLE @ ADD c%[1]d int DEFAULT random() * 100",
		"ALTER TABLE @ DROP c%[1]d",
		"ALTER TABLE @ RENAME c%[1]d TO c%[2]d",
		"ALTER TABLE @ ALTER c%[1]d TYPE bigint USING c%[1]d + 1",
		"CREATE TABLE extra%[1]d (id int PRIMARY KEY); INSERT INTO extra%[1]d VALUES (%[2]d)",
		"INSERT INTO extra%[1]d SELECT max(id) + 1 FROM extra%[1]d",
	}
	table := []string{"accounts", "tellers", "branches", "history"}[random.IntN(4)]
	return "LOCK accounts, tellers, branches, history; " + on(table, fmt.Sprintf(changes[random.IntN(len(changes))]+" -- %[1]d %[2]d\n", random.IntN(3), random.IntN(3)))
}

var programDir string

func TestMain(m *testing.M) {
	dir, remove, err := pgtest.TempDir()
	if err != nil {
		panic(err)
	}
	programDir = dir
	m.Run()
	if err := remove(); err != nil {
		panic(err)
	}
}

// buildProgram builds pgshunt with a lease that a test can wait out.
var buildProgram = sync.OnceValues(func() (string, error) {
	program := filepath.Join(programDir, "pgshunt")
	out, err := exec.CommandContext(context.Background(), "go", "build", "-o", program,
		"-ldflags", "-X github.com/pgshunt/pgshunt/internal/source.lease=3s", "../../cmd/pgshunt").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return program, nil
})

// startProgram is start for the real program.
func (r *rig) startProgram(addr string) *pgtest.Daemon {
	program, err := buildProgram()
	must(r.t, err)
	proxy, err := pgtest.StartDaemon(r.t.Context(), pgtest.DaemonOptions{
		Command: []string{program, "serve", "--config", "config.yaml"}, Addr: addr,
		Files: map[string]string{"config.yaml": r.config() + "listen: " + addr},
	})
	must(r.t, err)
	r.client = &site{t: r.t, url: strings.Replace(r.target.url, r.target.server.Addr(), addr, 1)}
	return proxy
}

// The frozen proxy is amid a transaction on the target, and its upstream would wait for it for ever.
func TestTakeOverFromAFrozenProxy(t *testing.T) {
	t.Parallel()
	r := newDatabases(t, options{})
	r.up.run("ALTER DATABASE " + r.up.database + " SET wal_sender_timeout = 0")
	addr, err := pgtest.FreeAddr()
	must(t, err)
	frozen := r.startProgram(addr)
	defer frozen.Close()
	r.follow("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL", "") // a repeat would show as a twin
	r.target.run("BEGIN; LOCK t")
	r.up.run("INSERT INTO t VALUES (1)")
	r.target.await("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted", "1")
	must(t, syscall.Kill(frozen.PID, syscall.SIGSTOP))
	r.target.run("COMMIT")

	r.start()
	r.up.run("INSERT INTO t VALUES (2)")
	r.converge("t")
	must(t, syscall.Kill(frozen.PID, syscall.SIGCONT))
	eventually(t, func() error {
		if !strings.Contains(frozen.Log(), "cannot run a source") {
			return errors.New("the thawed proxy has not let go")
		}
		return nil
	})
	r.up.run("INSERT INTO t VALUES (3)")
	r.converge("t")
	r.drop()
}

// TestCrashes kills the real program, and crashes or restarts either server, at
// random moments of TPC-B with schema changes and large transactions. Run it longer
// with -crashes.
func TestCrashes(t *testing.T) {
	t.Parallel()
	r := newDatabases(t, options{upstream: privateServer(t, smallBlocks), target: privateServer(t, nil)})
	r.up.run(bank)
	r.installCapture()
	addr, err := pgtest.FreeAddr()
	must(t, err)
	var proxy *pgtest.Daemon
	var log strings.Builder
	start := func() { proxy = r.startProgram(addr) }
	kill := func() {
		log.WriteString(proxy.Log())
		proxy.Close()
	}
	start()
	defer func() {
		if kill(); t.Failed() {
			t.Log(log.String())
		}
	}()
	r.client.run(createSource + "FOR ALL TABLES")

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var transfers, bulks, alterations, readings atomic.Int64
	repeat := func(s *site, pause time.Duration, count *atomic.Int64, next func() string, want string) {
		load.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				sql := next()
				if got, err := s.try(sql); err == nil && got != want {
					t.Errorf("%s: got %q, want %q", sql, got, want)
				} else if err == nil {
					count.Add(1)
				}
			}
		})
	}
	stream := func(n uint64) *rand.Rand { return rand.New(rand.NewPCG(*crashSeed, n)) }
	for client := range uint64(2) {
		random := stream(client)
		repeat(r.up.another(), 2*time.Millisecond, &transfers, func() string { return transfer(random, "") }, "")
	}
	altering := stream(2)
	repeat(r.up.another(), 150*time.Millisecond, &alterations, func() string { return transfer(altering, schemaChange(altering)) }, "")
	bulk := stream(4)
	repeat(r.up.another(), 100*time.Millisecond, &bulks, func() string { return bulkTransfer(bulk) }, "")
	repeat(r.target.another(), 5*time.Millisecond, &readings, func() string { return balances }, "1")

	random, restarts := stream(3), 0
	for i := range *crashes {
		// Half of the faults come at any stage of starting up, and half amid the stream.
		if random.IntN(2) == 0 {
			const checkpoint = "SELECT lsn FROM pgshunt_source.checkpoints"
			eventually(t, func() error { _, err := r.target.try(checkpoint); return err })
			r.target.awaitThat(checkpoint, r.target.run(checkpoint), func(got, was string) bool { return got != was })
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		if i%2 == 1 {
			server := []*pgtest.Server{r.up.server, r.target.server}[restarts%2]
			if random.IntN(3) > 0 {
				must(t, server.Kill())
			}
			must(t, server.Restart(t.Context()))
			restarts++
			time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
		}
		kill()
		start()
	}
	stop()
	load.Wait()

	r.up, r.target, r.client = r.up.another(), r.target.another(), r.client.another()
	tables := strings.Fields(r.up.run("SELECT tablename FROM pg_publication_tables"))
	r.converge(tables...)
	if strings.Contains(log.String()+proxy.Log(), "table stopped") || transfers.Load() == 0 || readings.Load() == 0 {
		t.Error("a table stopped, or there was no load")
	}
	t.Logf("%d kills, %d restarts, %d transfers, %d in bulk, %d schema changes, %d tables copied again, %d readings, %d tables equal",
		*crashes, restarts, transfers.Load(), bulks.Load(), alterations.Load(), strings.Count(log.String(), "copying a table again"), readings.Load(), len(tables))
	r.drop()
}
