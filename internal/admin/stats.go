package admin

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/proxy"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// averagePeriod is PgBouncer's default stats_period.
const averagePeriod = time.Minute

// reading is the counters of each database at one time.
type reading struct {
	at     time.Duration
	totals map[string]proxy.Totals
}

// averages remembers what averages are taken from, which is the start of the
// process or an earlier SHOW STATS, so that nothing runs while no one asks.
type averages struct {
	mu           sync.Mutex
	older, newer reading
}

// baseline returns a reading that is at least averagePeriod before now, if there is one.
func (a *averages) baseline(now reading) reading {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.at-a.newer.at >= averagePeriod {
		a.older, a.newer = a.newer, now
	}
	return a.older
}

// statsRow is the counters of one database, or of all, at two times.
type statsRow struct {
	database    string
	now, before proxy.Totals
	period      time.Duration
}

// readStats includes, under no name, the pools that went too long ago to keep theirs.
func readStats(c *Console) (rows []*statsRow) {
	now := reading{clock.Now(), make(map[string]proxy.Totals)}
	for _, pool := range c.Proxy.Snapshot().Pools {
		sum := now.totals[pool.Database]
		sum.Add(&pool.Totals)
		now.totals[pool.Database] = sum
	}
	before := c.averages.baseline(now)
	for _, database := range slices.Sorted(maps.Keys(now.totals)) {
		rows = append(rows, &statsRow{database, now.totals[database], before.totals[database], now.at - before.at})
	}
	return rows
}

func (r *statsRow) recent(counter stats.Counter) int64 {
	return max(r.now[counter]-r.before[counter], 0)
}

// statistic is a figure that has a total and a recent average.
type statistic struct {
	// PgBouncer has up to four names for it: after total_ and after avg_ in
	// SHOW STATS, alone in SHOW STATS_TOTALS, and after either in SHOW TOTALS.
	totalName, averageName, aloneName, overallName string

	total, average func(*statsRow) int64
}

// count is averaged per second.
func count(name string, counter stats.Counter) statistic {
	return statistic{
		name, name, name, name,
		func(r *statsRow) int64 { return r.now[counter] },
		func(r *statsRow) int64 { return int64(float64(r.recent(counter)) / r.period.Seconds()) },
	}
}

func traffic(counter stats.Counter, totalName, averageName, aloneName, overallName string) statistic {
	s := count(totalName, counter)
	s.averageName, s.aloneName, s.overallName = averageName, aloneName, overallName
	return s
}

// timing is in microseconds, and averaged over another counter.
func timing(name string, counter, per stats.Counter) statistic {
	return statistic{
		name, name, name, name,
		func(r *statsRow) int64 { return time.Duration(r.now[counter]).Microseconds() },
		func(r *statsRow) int64 {
			return time.Duration(r.recent(counter) / max(r.recent(per), 1)).Microseconds()
		},
	}
}

// uncounted is one of PgBouncer's that the proxy does not keep.
func uncounted(name, overallName string) statistic {
	none := func(*statsRow) int64 { return 0 }
	return statistic{name, name, name, overallName, none, none}
}

var statistics = []statistic{
	uncounted("server_assignment_count", "server_assignment_count"),
	count("xact_count", stats.Transactions),
	count("query_count", stats.Queries),
	traffic(stats.Received, "received", "recv", "bytes_received", "client_bytes"),
	traffic(stats.Sent, "sent", "sent", "bytes_sent", "server_bytes"),
	timing("xact_time", stats.TransactionTime, stats.Transactions),
	timing("query_time", stats.QueryTime, stats.Queries),
	timing("wait_time", stats.WaitTime, stats.Transactions),
	uncounted("client_parse_count", "ps_client_parse_count"),
	uncounted("server_parse_count", "ps_server_parse_count"),
	uncounted("bind_count", "ps_bind_count"),
}

// statsTable has, for each of the given ways, a column for every statistic.
func statsTable(about string, ways ...func(statistic) column[*statsRow]) table[*statsRow] {
	columns := []column[*statsRow]{text("database", func(r *statsRow) string { return r.database })}
	for _, way := range ways {
		for _, s := range statistics {
			columns = append(columns, way(s))
		}
	}
	return table[*statsRow]{about, readStats, columns}
}

func statsReport() report {
	t := statsTable("Totals and recent averages, by database; times are in microseconds",
		func(s statistic) column[*statsRow] { return bigint("total_"+s.totalName, s.total) },
		func(s statistic) column[*statsRow] { return bigint("avg_"+s.averageName, s.average) })
	for _, s := range []statistic{count("shared_count", stats.SharedReads), count("rewrite_count", stats.Intercepts)} {
		t.columns = append(t.columns, bigint("total_"+s.totalName, s.total))
	}
	return t
}

var statsTotalsReport = statsTable("The totals of SHOW STATS", func(s statistic) column[*statsRow] { return bigint(s.aloneName, s.total) })

var statsAveragesReport = statsTable("The averages of SHOW STATS", func(s statistic) column[*statsRow] {
	if strings.HasPrefix(s.overallName, "ps_") { // PgBouncer keeps the prefix on just these
		return bigint("avg_"+s.aloneName, s.average)
	}
	return bigint(s.aloneName, s.average)
})

var totalsReport = table[pair[int64]]{
	"SHOW STATS for all databases together",
	func(c *Console) []pair[int64] {
		all := &statsRow{period: averagePeriod}
		for _, r := range readStats(c) {
			all.now.Add(&r.now)
			all.before.Add(&r.before)
			all.period = r.period
		}
		var totals, averages []pair[int64]
		for _, s := range statistics {
			totals = append(totals, pair[int64]{"total_" + s.overallName, s.total(all)})
			averages = append(averages, pair[int64]{"avg_" + s.overallName, s.average(all)})
		}
		return append(totals, averages...)
	},
	[]column[pair[int64]]{text("name", pair[int64].first), bigint("value", pair[int64].second)},
}
