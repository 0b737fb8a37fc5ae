package bench

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
)

// workload is one row of the table.
type workload struct {
	name, title string
	// groups select several rows at once.
	groups  []string
	clients int
	data    dataset

	// A row is either timed under a load, or probed once for memory.
	load  load
	probe probe
	// during, if set, runs alongside the load while it is measured.
	during disturbance

	// tunedLike names a similar row whose tuning this one reuses.
	tunedLike string
	// contenders are the usual ones, if not pgshunt and PgBouncer.
	contenders []string
	goals      []Goal

	session  bool // session pooling, not transaction pooling
	tls      bool // TLS on both sides of the proxy
	delayed  bool // a slower network between proxy and server
	tenants  bool // clients spread over several users and databases
	prepares bool // uses named prepared statements
	halfPeak bool // paced at half of PgBouncer's peak
	// fullLogin gives the role's password PostgreSQL's usual hashing cost.
	fullLogin bool
}

const (
	// usualClients is the concurrency of rows that do not say otherwise.
	usualClients = 64
	// peakRow is the row whose throughput is a contender's peak.
	peakRow = "simple-64"
)

var withReferences = []string{pgshuntName, pgbouncerName, haproxyName, directName}

func workloads() []workload {
	return slices.Concat(selectRows(), applicationRows(), habitRows(), otherRows(), memoryRows())
}

func fasterBy(ratio float64) Goal {
	return Goal{Metric: Throughput, Against: pgbouncerName, Limit: ratio, AtLeast: true}
}

func atMost(m Metric, ratio float64) Goal {
	return Goal{Metric: m, Against: pgbouncerName, Limit: ratio}
}

func selectOnly(protocol string) load {
	return pgbenchLoad{protocol: protocol, builtin: "select-only"}
}

func selectRows() []workload {
	var rows []workload
	for _, p := range []struct {
		protocol string
		goals    []Goal
	}{
		{"simple", []Goal{fasterBy(2), atMost(CPU, 0.5), atMost(P99, 0.5)}},
		{"extended", []Goal{fasterBy(1.8)}},
		{"prepared", []Goal{fasterBy(2.5)}},
	} {
		for _, clients := range []int{64, 256, 1000} {
			w := workload{
				name:      fmt.Sprintf("%s-%d", p.protocol, clients),
				title:     fmt.Sprintf("pgbench -S, %s, %d clients", p.protocol, clients),
				groups:    []string{"pgbench"},
				clients:   clients,
				load:      selectOnly(p.protocol),
				tunedLike: peakRow,
				goals:     p.goals,
				prepares:  p.protocol == "prepared",
			}
			if clients == 1000 {
				w.tunedLike = "simple-1000"
			}
			if w.name == peakRow {
				w.groups, w.contenders = []string{"pgbench", "quick"}, withReferences
				w.goals = append(w.goals, Goal{Metric: Throughput, Against: directName, Limit: 1.1, AtLeast: true})
			}
			rows = append(rows, w)
		}
	}

	simple, groups := selectOnly("simple"), []string{"pgbench"}
	noSlower := []Goal{atMost(P50, 1), atMost(P99, 1)}
	return append(rows, []workload{
		{
			name: "tls", title: "pgbench -S, 64 clients, TLS on both sides", groups: groups,
			clients: 64, load: simple, tls: true, tunedLike: peakRow, goals: []Goal{fasterBy(1.7)},
		},
		{
			name: "simple-1", title: "pgbench -S, 1 client", groups: []string{"pgbench", "quick"},
			clients: 1, load: simple, contenders: withReferences, goals: noSlower,
		},
		{name: "simple-8", title: "pgbench -S, 8 clients", groups: groups, clients: 8, load: simple, goals: noSlower},
		{
			name: "rate", title: "pgbench -S, 64 clients, at half of PgBouncer's peak", groups: groups,
			clients: 64, load: simple, halfPeak: true, tunedLike: peakRow, goals: noSlower,
		},
		{
			name: "session", title: "pgbench -S, 64 clients, session mode", groups: groups,
			clients: 64, load: simple, session: true, goals: []Goal{fasterBy(1.1)},
			contenders: []string{pgshuntName, pgbouncerName, haproxyName},
		},
		{
			name: "stall", title: "pgbench -S, 64 clients, while another's read waits for a lock", groups: groups,
			clients: 64, load: simple, data: bulkData, during: stallOneRead, tunedLike: peakRow,
			goals: []Goal{{Metric: P99, Limit: 20}},
		},
		{
			name: "rules", title: "pgbench -S, 64 clients, with the risingwave preset and 100 rules", groups: groups,
			clients: 64, load: simple, tunedLike: peakRow, contenders: []string{withRulesName, pgshuntName},
			goals: []Goal{{Metric: Throughput, Against: pgshuntName, Limit: 0.98, AtLeast: true}},
		},
	}...)
}

func applicationRows() []workload {
	rows := []workload{
		{name: "shapes", title: "512 statement shapes", load: scripted(manyShapes()...), tunedLike: "join"},
		{name: "join", title: "A customer's ten orders, joined", load: scripted(joinScript), groups: []string{"quick"}},
		{name: "aggregate", title: "An aggregate over 100 orders", load: scripted(aggregateScript), tunedLike: "join"},
		{name: "orm", title: "An ORM's list of 22 columns", load: scripted(ormScript()), tunedLike: "join"},
		{name: "trace", title: "A different trace comment on every query", load: scripted(traceScript), tunedLike: peakRow},
		{name: "statement-1k", title: "1 KB statements", load: scripted(longScript(1 << 10)), tunedLike: "join"},
		{name: "statement-32k", title: "32 KB statements", load: scripted(longScript(32 << 10)), tunedLike: "join"},
		{name: "statement-1m", title: "1 MB statements", load: repeated(longStatement(1 << 20)), clients: 8},
		{name: "tenants", title: "Two users in each of two databases", load: selectOnly("simple"), tenants: true},
		{name: "pgx", title: "Point reads with pgx", load: goLoad(pgxReads), prepares: true, tunedLike: peakRow},
		{name: "psycopg", title: "Point reads with psycopg", load: programLoad(psycopgCommand), prepares: true, tunedLike: peakRow},
		{name: "jdbc", title: "Point reads with pgjdbc", load: programLoad(jdbcCommand), prepares: true, tunedLike: peakRow},
		{name: "delay", title: "pgbench -S with 1 ms between proxy and server", load: selectOnly("simple"), delayed: true},
	}
	return shopRows("app", rows)
}

// habitRows is what applications do around their reads.
func habitRows() []workload {
	// A pooler that does not follow session state gives wrong results on these.
	directOnly := []string{pgshuntName, directName}
	return shopRows("habits", []workload{
		{name: "transaction", title: "A read between BEGIN and COMMIT", load: scripted(transactionScript)},
		{name: "set-local", title: "The same after SET LOCAL", load: scripted(setLocalScript), tunedLike: "transaction"},
		{name: "insert", title: "An INSERT by itself", load: scripted(insertScript), tunedLike: "transaction"},
		{name: "insert-prepared", title: "The same, prepared", load: prepared(insertScript), prepares: true, tunedLike: "transaction"},
		{name: "batch", title: "20 prepared reads in one batch", load: prepared(batchScript), prepares: true, tunedLike: "transaction"},
		{name: "names", title: "Point reads under an application_name each", load: goLoad(namedReads), tunedLike: "transaction"},
		{name: "set", title: "SET before each read", load: scripted(setScript), contenders: directOnly, tunedLike: "transaction"},
		{name: "lock", title: "An advisory lock around each read", load: scripted(lockScript), contenders: directOnly, tunedLike: "transaction"},
	})
}

// shopRows fills in what a group's rows have in common.
func shopRows(group string, rows []workload) []workload {
	for i := range rows {
		w := &rows[i]
		if w.clients == 0 {
			w.clients = usualClients
		}
		w.title = fmt.Sprintf("%s, %d clients", w.title, w.clients)
		w.groups, w.data = append(w.groups, group), shopData
		if w.contenders == nil {
			w.goals = []Goal{fasterBy(1)}
		}
	}
	return rows
}

func otherRows() []workload {
	thirdOfCPU := atMost(CPU, 1.0/3)
	return []workload{
		{
			name: "results", title: "2 MB results, 4 clients", groups: []string{"bulk", "quick"},
			clients: 4, load: repeated(largeResult), data: bulkData, contenders: withReferences,
			goals: []Goal{fasterBy(1.5), thirdOfCPU},
		},
		{
			name: "copy-out", title: "COPY out of 2 MB, 4 clients", groups: []string{"bulk"},
			clients: 4, load: repeated(copyOut), data: bulkData, tunedLike: "results", goals: []Goal{thirdOfCPU},
		},
		{
			name: "copy-in", title: "COPY in of 2 MB, 4 clients", groups: []string{"bulk"},
			clients: 4, load: repeated(copyIn), data: bulkData, tunedLike: "results", goals: []Goal{thirdOfCPU},
		},
		{
			name: "connect", title: "A new connection for each query, 8 clients",
			clients: 8, load: goLoad(reconnecting), fullLogin: true, tunedLike: "simple-8", goals: []Goal{fasterBy(1)},
		},
		// The only timed row that writes WAL, and so the last.
		{
			name: "tpcb", title: "pgbench TPC-B, 32 clients", groups: []string{"pgbench"},
			clients: 32, load: pgbenchLoad{protocol: "simple", builtin: "tpcb-like"}, goals: []Goal{fasterBy(1.15)},
		},
	}
}

func memoryRows() []workload {
	groups, bounded := []string{"memory"}, []Goal{{Metric: AddedRSS, Limit: 16}}
	return []workload{
		{name: "idle", title: "Idle clients", groups: groups, probe: idleClients, goals: []Goal{{Metric: HeapPerClient, Limit: 1}}},
		{name: "stalled-result", title: "A large result to a client that has stopped reading", groups: groups, probe: transfer(stalledResult), goals: bounded},
		{name: "huge-copy", title: "A large COPY in", groups: groups, probe: transfer(hugeCopy), data: bulkData, goals: bounded},
		{name: "huge-row", title: "One large row", groups: groups, probe: transfer(hugeRow), goals: bounded},
	}
}

func workloadNamed(name string) workload {
	all := workloads()
	return all[slices.IndexFunc(all, func(w workload) bool { return w.name == name })]
}

// selectWorkloads returns the rows that any pattern matches, in the table's order.
func selectWorkloads(patterns []string) ([]workload, error) {
	all := workloads()
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(w workload) bool { return w.matches(pattern) }) {
			return nil, fmt.Errorf("no row or group matches %q: -list shows them", pattern)
		}
	}
	return slices.DeleteFunc(all, func(w workload) bool { return !slices.ContainsFunc(patterns, w.matches) }), nil
}

func (w workload) matches(pattern string) bool {
	pattern = strings.ToLower(pattern)
	matched, _ := path.Match(pattern, w.name) // A malformed pattern matches nothing.
	return matched || pattern == "all" || slices.Contains(w.groups, pattern)
}

// ListRows writes each row's name, groups and title.
func ListRows(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROW\tGROUPS\tWORKLOAD")
	for _, w := range workloads() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", w.name, strings.Join(w.groups, ","), w.title)
	}
	return table.Flush()
}
