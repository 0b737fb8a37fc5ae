package bench

import (
	"encoding/xml"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestWindow(t *testing.T) {
	const second = 1_000_000
	samples := []sample{
		{end: 9 * second, latency: 8 * second},  // over before the window
		{end: 13 * second, latency: second / 2}, // begun after it
		{end: 15 * second, latency: 4 * second}, // held up until after it
	}
	for ms := range int64(99) {
		samples = append(samples, sample{end: 11 * second, latency: (ms + 1) * 1000})
	}
	run, completed := window{time.Unix(10, 0), time.Unix(12, 0)}.summarize(samples)
	want := Run{Throughput: 49.5, P50: 50, P99: 99, Slowest: 4000}
	if completed != 99 || !maps.Equal(run, want) {
		t.Errorf("got %d requests and %v, want 99 and %v", completed, run, want)
	}
}

func TestSelectWorkloads(t *testing.T) {
	for patterns, want := range map[string]string{
		"quick":          "simple-64 simple-1 join results",
		"TPCB copy-*":    "copy-out copy-in tpcb",
		"idle memory":    "idle stalled-result huge-copy huge-row",
		"tls nonsense [": "",
	} {
		rows, err := selectWorkloads(strings.Fields(patterns))
		var names []string
		for _, w := range rows {
			names = append(names, w.name)
		}
		if got := strings.Join(names, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", patterns, got, err, want)
		}
	}
	all := workloads()
	for _, w := range all {
		if w.tunedLike != "" && (Row{Name: w.tunedLike}).indexIn(all) < 0 {
			t.Errorf("%s is tuned like %s, which is not a row", w.name, w.tunedLike)
		}
	}
}

func TestReport(t *testing.T) {
	runs := func(rates ...float64) (runs []Run) {
		for _, rate := range rates {
			runs = append(runs, Run{Throughput: rate, CPU: 1e5 / rate})
		}
		return runs
	}
	report := &Report{Tunings: map[string]Tuning{}, Rows: []Row{{
		Name: peakRow, Title: "a < b", Seconds: 2, Goals: []Goal{fasterBy(2), atMost(CPU, 0.4)},
		Results: []*Result{
			{Contender: pgshuntName, Runs: runs(9000, 1000, 4000)},
			{Contender: pgbouncerName, Runs: runs(2000, 2500, 1500)},
			{Contender: haproxyName, Skipped: "haproxy is not installed"},
		},
	}}}
	for _, want := range []string{
		"| throughput against pgbouncer | 2.00x | ≥ 2.00x | yes |",
		"| proxy CPU against pgbouncer | 0.50x | ≤ 0.40x | **no** |",
		"| 4,000/s (1,000–9,000) |",
		"haproxy was left out of `simple-64`: haproxy is not installed.",
	} {
		if got := report.Markdown(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}

	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(report.SVG()), &chart); err != nil || len(chart.Bars) != 5 {
		t.Errorf("got %d rectangles and %v, want a background and four bars", len(chart.Bars), err)
	}

	dir := t.TempDir()
	if err := report.Save(dir); err != nil {
		t.Fatal(err)
	}
	if loaded, err := LoadReport(dir); err != nil || !reflect.DeepEqual(loaded, report) {
		t.Errorf("loaded %+v and %v, want %+v", loaded, err, report)
	}
}

func TestPgshuntConfigIsValid(t *testing.T) {
	for _, rules := range []int{0, 100} {
		s := setup{
			Listen: "127.0.0.1:1", Admin: "127.0.0.1:2", Unused: "127.0.0.1:3", Mode: "transaction", PoolSize: 4, Rules: rules,
			Server: serverSetup{URL: "postgres://bench:secret@127.0.0.1:4?sslmode=disable"},
		}
		text, err := s.fill("pgshunt.yaml", embedded("configs/pgshunt.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := config.Parse([]byte(strings.Replace(text, "auth: {users_file: users.txt}", "", 1)), t.TempDir()); err != nil {
			t.Errorf("with %d rules: %v", rules, err)
		}
	}
}

// The server's own address stands in for a proxy that is given by address.
func TestCompareOnUsersServer(t *testing.T) {
	s := pgtest.Shared(t)
	db := s.NewDatabase(t)
	opts := DefaultOptions()
	opts.Server, opts.Out = s.URL(db), t.TempDir()
	opts.Rows, opts.Contenders = []string{"simple-1", "tls"}, []string{"mine", "dead", pgbouncerName}
	opts.Proxies, opts.PgBouncer = []string{"mine=" + s.Addr(), "dead=false"}, "no-such-program"
	opts.Rounds, opts.Duration, opts.Trial, opts.Scale = 2, 300*time.Millisecond, 0, 1

	report, err := Compare(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	tls, simple := report.Rows[0], report.Rows[1]
	if runs := simple.result("mine").values(Throughput); len(runs) != 2 || slices.Min(runs) <= 0 {
		t.Errorf("the proxy's throughput is %v, want two runs", runs)
	}
	if simple.result(pgbouncerName).Skipped == "" || simple.result("dead").Failed == "" || tls.result("mine").Skipped == "" {
		t.Errorf("a missing proxy, a failing one and an impossible row gave:\n%s", report.Markdown())
	}

	// Creating this table also shows that the harness dropped its own.
	s.MustExec(t, db, "CREATE TABLE pgbench_accounts ()")
	if _, err := Compare(t.Context(), opts); err == nil || !strings.Contains(err.Error(), "already has") {
		t.Errorf("a database with the user's own pgbench tables gave %v", err)
	}
	s.MustExec(t, db, "SELECT FROM pgbench_accounts")
}
