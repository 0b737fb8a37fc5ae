package bench_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

var (
	sourceRows    = flag.Int("source.rows", 1_000_000, "rows in each of BenchmarkSource's bulk changes, and in its first copy")
	sourceBacklog = flag.Int("source.backlog", 100_000, "TPC-B transactions in BenchmarkSource")
	sourceRivals  = flag.Int("source.rivals", 2, "native subscriptions to run beside a source: the default one, then one with binary = true")
)

// bank is pgbench's schema at a given number of accounts, and its transaction as
// a procedure, which makes a backlog several times faster than a client can.
const bank = `
	CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
	CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
	CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
	CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
	ALTER TABLE pgbench_history REPLICA IDENTITY FULL`

const bankProcedures = `
	CREATE PROCEDURE open_accounts(first int, last int) LANGUAGE sql AS $$
		INSERT INTO pgbench_accounts SELECT aid, (aid - 1) / 100000 + 1, 0, '' FROM generate_series(first, last) AS aid
	$$;
	CREATE PROCEDURE tpcb(transactions int, accounts int) LANGUAGE plpgsql AS $$
	DECLARE a int; b int; t int; delta int;
	BEGIN
		FOR i IN 1..transactions LOOP
			a := 1 + floor(random() * accounts); b := 1 + floor(random() * 10); t := 1 + floor(random() * 100); delta := random() * 10000 - 5000;
			UPDATE pgbench_accounts SET abalance = abalance + delta WHERE aid = a;
			UPDATE pgbench_tellers SET tbalance = tbalance + delta WHERE tid = t;
			UPDATE pgbench_branches SET bbalance = bbalance + delta WHERE bid = b;
			INSERT INTO pgbench_history VALUES (t, b, a, delta, now());
			COMMIT;
		END LOOP;
	END $$;
	INSERT INTO pgbench_branches SELECT generate_series(1, 10), 0;
	INSERT INTO pgbench_tellers SELECT tid, (tid - 1) / 10 + 1, 0 FROM generate_series(1, 100) AS tid`

// marks has a row for each point that a replica is awaited at.
const marks = "CREATE TABLE marks (id int PRIMARY KEY)"

// digest changes with any row of any table.
const digest = `SELECT md5(string_agg(query_to_xml(format('SELECT sum(hashtext(t::text)) FROM %I t', tablename), true, true, '')::text, '' ORDER BY tablename))
	FROM pg_tables WHERE schemaname = 'public'`

// workload is some tables, their first rows, and jobs to do to them in turn.
type workload struct {
	schema, fill string
	// onTarget is run in each replica after its first copy.
	onTarget string
	jobs     []job
	tls      bool
}

type job struct {
	name, sql string
	// meanwhile, if set, commits just before sql does.
	meanwhile string
}

func (j job) run(up *publisher) {
	if j.meanwhile == "" {
		up.exec(j.sql)
		return
	}
	up.exec("BEGIN; " + j.sql)
	up.server.MustExec(up.b, "postgres", j.meanwhile)
	up.exec("COMMIT")
}

func newBank(accounts int) workload {
	return workload{schema: bank, fill: fmt.Sprintf("%s; CALL open_accounts(1, %d)", bankProcedures, accounts)}
}

// replica keeps a database of its own up to date with the publisher's.
type replica struct {
	name string
	// db is that database.
	db *publisher
	// create starts the first copy; resume undoes pause.
	create, pause, resume func()
	// copied is a condition on db.
	copied string
	// For a source, daemon is the proxy, and client goes through it until a pause.
	client *pgx.Conn
	daemon *pgtest.Daemon
}

func (w workload) publish(b *testing.B) *publisher {
	p := newPublisher(b, w.tls)
	p.server.MustExec(b, "postgres", w.schema, marks, w.fill, "CREATE PUBLICATION p FOR ALL TABLES", "VACUUM ANALYZE", "CHECKPOINT")
	return p
}

// newTarget syncs to disk, as a real one does.
func newTarget(b *testing.B) *pgtest.Server {
	return pgtest.New(b, pgtest.Options{Settings: map[string]string{
		"shared_buffers": "512MB", "max_wal_size": "16GB", "autovacuum": "off", "fsync": "on", "max_locks_per_transaction": "1024",
	}})
}

func newReplica(b *testing.B, name string, target *pgtest.Server) *replica {
	url := target.URL(target.NewDatabase(b))
	return &replica{name: name, db: &publisher{b: b, server: target, url: url, conn: pgtest.Connect(b, url)}}
}

func (p *publisher) exec(sql string) {
	if _, err := p.conn.Exec(p.b.Context(), sql); err != nil {
		p.b.Fatalf("%s: %v", sql, err)
	}
}

func (p *publisher) await(condition string) {
	for deadline := time.Now().Add(10 * time.Minute); p.text(condition) != "true"; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.b.Fatalf("still not so: %s", condition)
		}
	}
}

func (w workload) subscribe(up *publisher, target *pgtest.Server, name string, binary bool) *replica {
	r := newReplica(up.b, name, target)
	r.db.exec(w.schema + "; " + marks)
	r.copied = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
	r.create = func() {
		r.db.exec(fmt.Sprintf("CREATE SUBSCRIPTION %q CONNECTION '%s' PUBLICATION p WITH (binary = %t)", name, up.url, binary))
	}
	r.pause = func() { r.db.exec(fmt.Sprintf("ALTER SUBSCRIPTION %q DISABLE", name)) }
	r.resume = func() { r.db.exec(fmt.Sprintf("ALTER SUBSCRIPTION %q ENABLE", name)) }
	return r
}

// newSource runs the real program. A resumed source's time includes starting it.
func newSource(up *publisher, target *pgtest.Server, program string) *replica {
	b := up.b
	r := newReplica(b, "pgshunt", target)
	addr, err := pgtest.FreeAddr()
	if err != nil {
		b.Fatal(err)
	}
	r.copied = "SELECT bool_and(state = 'live') FROM pgshunt_source.tables"
	r.resume = func() {
		r.daemon, err = pgtest.StartDaemon(b.Context(), pgtest.DaemonOptions{
			Command: []string{program, "serve", "--config", "pgshunt.yaml"}, Addr: addr,
			Files: map[string]string{"pgshunt.yaml": fmt.Sprintf(
				"listen: %s\nservers: {main: {url: %q}}\nadmin: {users: [postgres]}\nsources: {secret: only for the benchmark, connections: {up: %q}}",
				addr, r.db.url, up.url)},
		})
		if err != nil {
			b.Fatal(err)
		}
	}
	r.pause = func() { r.daemon.Close() }
	r.resume()
	b.Cleanup(r.pause)
	r.client = pgtest.Connect(b, fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=disable", pgtest.User, pgtest.Password, addr))
	r.create = func() {
		if _, err := r.client.Exec(b.Context(), "CREATE SOURCE s FROM POSTGRES CONNECTION up PUBLICATION 'p' FOR ALL TABLES"); err != nil {
			b.Fatal(err)
		}
	}
	return r
}

// mark commits a row upstream, and returns the condition that it has arrived.
func (p *publisher) mark() string {
	p.exec("INSERT INTO marks SELECT count(*) FROM marks")
	return "SELECT count(*) = " + p.text("SELECT count(*) FROM marks") + " FROM marks"
}

// settle waits until no slot would read old WAL again when its reader resumes.
func (p *publisher) settle() {
	past := fmt.Sprintf("SELECT bool_and(restart_lsn >= '%s') FROM pg_replication_slots", p.text("pg_current_wal_lsn()"))
	for p.text(past) != "true" {
		p.exec("CHECKPOINT")
		p.mark()
		time.Sleep(100 * time.Millisecond)
	}
}

// BenchmarkSource's first copy and bulk changes are of pgbench_accounts.
func BenchmarkSource(b *testing.B) {
	rows := *sourceRows
	w := newBank(rows)
	w.jobs = []job{
		{name: "tpcb", sql: fmt.Sprintf("CALL tpcb(%d, %d)", *sourceBacklog, rows)},
		{name: "insert", sql: fmt.Sprintf("CALL open_accounts(%d, %d)", rows+1, 2*rows)},
		{name: "update", sql: fmt.Sprintf("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid > %d", rows)},
		{name: "delete", sql: fmt.Sprintf("DELETE FROM pgbench_accounts WHERE aid <= %d", rows)},
	}
	w.compare(b)
}

// compare times a source and native subscriptions at the first copy and at each job,
// one at a time and in rotating order, and checks that all end with the same rows.
func (w workload) compare(b *testing.B) {
	jobs := append([]job{{name: "copy"}}, w.jobs...)
	program := buildPgshunt(b)
	times := map[string][]time.Duration{}
	var replicas []*replica
	for round := 0; b.Loop(); round++ {
		up, target := w.publish(b), newTarget(b)
		replicas = []*replica{
			newSource(up, target, program), w.subscribe(up, target, "native", false), w.subscribe(up, target, "binary", true),
		}[:1+*sourceRivals]
		for i, job := range jobs {
			var arrived string
			if job.sql != "" {
				up.settle()
				for _, r := range replicas {
					r.pause()
				}
				up.await("SELECT NOT bool_or(active) FROM pg_replication_slots")
				job.run(up)
				arrived = up.mark()
			}
			first := (round + i) % len(replicas)
			for _, r := range slices.Concat(replicas[first:], replicas[:first]) {
				start := time.Now()
				if job.sql == "" {
					r.create()
					r.db.await(r.copied)
				} else {
					r.resume()
					r.db.await(arrived)
				}
				times[job.name+r.name] = append(times[job.name+r.name], time.Since(start))
			}
			if job.sql == "" {
				for _, r := range replicas {
					r.db.exec(w.onTarget)
				}
			}
		}
		want := up.text(digest)
		for _, r := range replicas {
			if got := r.db.text(digest); got != want {
				b.Fatalf("%s ended with %s, and the upstream with %s", r.name, got, want)
			}
		}
		replicas[0].pause()
		up.server.Close()
		target.Close()
	}
	b.ReportMetric(0, "ns/op")
	for _, job := range jobs {
		ours := quantile(times[job.name+"pgshunt"], 0.5)
		for i, r := range replicas {
			theirs := quantile(times[job.name+r.name], 0.5)
			b.ReportMetric(theirs/1e9, "s-"+job.name+"-"+r.name)
			if i > 0 {
				b.ReportMetric(theirs/ours, "x-"+job.name+"-"+r.name)
			}
		}
	}
}
