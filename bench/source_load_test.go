package bench_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

var (
	lagSeconds = flag.Int("source.seconds", 10, "how long BenchmarkSourceLag measures each replica")
	hugeRows   = flag.Int("source.huge", 1_000_000, "rows in BenchmarkSourceLargeTransaction")
)

// number returns the number that follows a label in a program's output.
func number(b *testing.B, label string, output []byte, err error) float64 {
	match := regexp.MustCompile(label + `\s*([\d.]+)`).FindSubmatch(output)
	if err != nil || match == nil {
		b.Fatalf("no %q in %s: %v", label, output, err)
	}
	n, err := strconv.ParseFloat(string(match[1]), 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}

func (p *publisher) pgbench(seconds int, more ...string) *exec.Cmd {
	args := append([]string{"-n", "-M", "prepared", "-c", "4", "-T", strconv.Itoa(seconds)}, more...)
	return exec.CommandContext(p.b.Context(), p.server.Program("pgbench"), append(args, p.url)...)
}

// BenchmarkSourceLag runs pgbench upstream at half of the rate that it reaches
// with no replica. It times a mark from just before its INSERT upstream until the
// target notifies, which it does on committing it.
func BenchmarkSourceLag(b *testing.B) {
	w := newBank(1_000_000)
	up, target := w.publish(b), newTarget(b)
	output, err := up.pgbench(3).Output()
	rate := number(b, "tps =", output, err) / 2
	b.ReportMetric(0, "ns/op")
	for _, r := range []*replica{newSource(up, target, buildPgshunt(b)), w.subscribe(up, target, "native", false)} {
		r.create()
		r.db.await(r.copied)
		r.db.await(up.mark())
		r.db.exec(`CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM pg_notify('marks', NEW.id::text); RETURN NULL; END$$;
			CREATE TRIGGER tell AFTER INSERT ON marks FOR EACH ROW EXECUTE FUNCTION tell(); ALTER TABLE marks ENABLE ALWAYS TRIGGER tell`)
		r.db.await(up.mark())
		load := up.pgbench(*lagSeconds, "-R", fmt.Sprint(rate))
		if err := load.Start(); err != nil {
			b.Fatal(err)
		}
		lags := timeMarks(up, r.db.conn, time.Duration(*lagSeconds)*time.Second)
		if err := load.Wait(); err != nil {
			b.Fatal(err)
		}
		r.pause()
		b.ReportMetric(quantile(lags, 0.5)/1e6, "p50-ms-"+r.name)
		b.ReportMetric(quantile(lags, 0.99)/1e6, "p99-ms-"+r.name)
	}
	b.ReportMetric(rate, "tps")
}

// timeMarks sends marks at a steady pace, however long each takes to arrive.
func timeMarks(up *publisher, target *pgx.Conn, duration time.Duration) (lags []time.Duration) {
	const pace = 7 * time.Millisecond
	b, count := up.b, int(duration/pace)
	if _, err := target.Exec(b.Context(), "LISTEN marks"); err != nil {
		b.Fatal(err)
	}
	sent := make(chan time.Time, count)
	done := make(chan error)
	go func() {
		for range count {
			if _, err := target.WaitForNotification(b.Context()); err != nil {
				done <- err
				return
			}
			lags = append(lags, time.Since(<-sent))
		}
		done <- nil
	}()
	ticks := time.Tick(pace)
	for range count {
		<-ticks
		sent <- time.Now()
		up.exec("INSERT INTO marks SELECT max(id) + 1 FROM marks")
	}
	if err := <-done; err != nil {
		b.Fatal(err)
	}
	return lags
}

// BenchmarkSourceLargeTransaction reports the proxy's peak memory while it applies
// one transaction, and meanwhile times SELECT 1 through it and directly. It reads
// the peak from /proc, and so needs Linux.
func BenchmarkSourceLargeTransaction(b *testing.B) {
	b.Run("accounts", func(b *testing.B) { applyLarge(b, "pgbench_accounts", "CALL open_accounts(1, %d)") })
	b.Run("history", func(b *testing.B) {
		applyLarge(b, "pgbench_history", "COPY pgbench_history (aid) FROM PROGRAM 'seq %d'")
	})
}

func applyLarge(b *testing.B, table, fill string) {
	up, target := newBank(0).publish(b), newTarget(b)
	r := newSource(up, target, buildPgshunt(b))
	r.create()
	r.db.await(r.copied)
	up.exec(fmt.Sprintf(fill, *hugeRows))
	arrived, start := up.mark(), time.Now()
	routes := map[string]*pgx.Conn{"pgshunt": r.client, "direct": pgtest.Connect(b, r.db.url)}
	times := map[string][]time.Duration{}
	for r.db.text(arrived) != "true" {
		for name, conn := range routes {
			time.Sleep(2 * time.Millisecond)
			asked := time.Now()
			if _, err := conn.Exec(b.Context(), "SELECT 1"); err != nil {
				b.Fatal(err)
			}
			times[name] = append(times[name], time.Since(asked))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(start).Seconds(), "s")
	if got := r.db.text("SELECT count(*) FROM " + table); got != strconv.Itoa(*hugeRows) {
		b.Fatalf("%s rows arrived", got)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.daemon.PID))
	b.ReportMetric(number(b, "VmHWM:", status, err)/1024, "peak-MiB")
	for name, taken := range times {
		b.ReportMetric(quantile(taken, 0.5)/1e6, "p50-ms-"+name)
		b.ReportMetric(quantile(taken, 0.99)/1e6, "p99-ms-"+name)
	}
}
