package admin

import (
	"maps"
	"slices"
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

type statsRow struct {
	database    string
	now, before proxy.Totals
	period      time.Duration
}

func listStats(c *Console) (rows []statsRow) {
	now := reading{clock.Now(), make(map[string]proxy.Totals)}
	for _, pool := range c.Proxy.Snapshot().Pools {
		sum := now.totals[pool.Database]
		sum.Add(&pool.Totals)
		now.totals[pool.Database] = sum
	}
	before := c.averages.baseline(now)
	for _, database := range slices.Sorted(maps.Keys(now.totals)) {
		rows = append(rows, statsRow{database, now.totals[database], before.totals[database], now.at - before.at})
	}
	return rows
}

func (r statsRow) recent(counter stats.Counter) int64 {
	return max(r.now[counter]-r.before[counter], 0)
}

func total(name string, counter stats.Counter) column[statsRow] {
	return col(name, func(r statsRow) int64 { return r.now[counter] })
}

func totalTime(name string, counter stats.Counter) column[statsRow] {
	return col(name, func(r statsRow) int64 { return time.Duration(r.now[counter]).Microseconds() })
}

func perSecond(name string, counter stats.Counter) column[statsRow] {
	return col(name, func(r statsRow) int64 { return int64(float64(r.recent(counter)) / r.period.Seconds()) })
}

func meanTime(name string, counter, per stats.Counter) column[statsRow] {
	return col(name, func(r statsRow) int64 { return time.Duration(r.recent(counter) / max(r.recent(per), 1)).Microseconds() })
}

var statsReport = table[statsRow]{
	"Totals and recent averages, by database; times are in microseconds",
	listStats,
	[]column[statsRow]{
		col("database", func(r statsRow) string { return r.database }),
		total("total_xact_count", stats.Transactions),
		total("total_query_count", stats.Queries),
		total("total_received", stats.Received),
		total("total_sent", stats.Sent),
		totalTime("total_query_time", stats.QueryTime),
		totalTime("total_wait_time", stats.WaitTime),
		perSecond("avg_xact_count", stats.Transactions),
		perSecond("avg_query_count", stats.Queries),
		perSecond("avg_recv", stats.Received),
		perSecond("avg_sent", stats.Sent),
		meanTime("avg_query_time", stats.QueryTime, stats.Queries),
		meanTime("avg_wait_time", stats.WaitTime, stats.Transactions),
		total("total_shared_count", stats.SharedReads),
		total("total_rewrite_count", stats.Intercepts),
	},
}
