package admin

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgshunt/pgshunt/internal/health"
	"github.com/pgshunt/pgshunt/internal/proxy"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/stats"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("pgshunt_"+name, help, labels, nil)
}

func describePool(name, help string, labels ...string) *prometheus.Desc {
	return describe(name, help, slices.Concat([]string{"server", "node", "database", "user"}, labels)...)
}

var (
	clients       = describe("clients", "Clients connected, including those that are logging in.")
	clientLimit   = describe("client_limit", "The most clients allowed, by limits.clients and the limit on open files.")
	strangers     = describe("unidentified_connections", "Connections that have yet to send a start-up packet.")
	refusedLogins = describe("refused_logins_total", "Logins refused, by the proxy or a server.", "sqlstate")
	pins          = describe("pins", "Server connections that a client keeps to itself. One can have several reasons.", "reason")

	nodeUp     = describe("server_up", "Whether a primary takes writes, or a replica reads. Absent until it is known.", "server", "node")
	replicaLag = describe("replica_lag_seconds", "An upper bound on how far a replica is behind.", "server", "node")
	latency    = describe("query_duration_seconds", "Time from sending a statement to its completion.", "server", "node", "command")

	poolClients     = describePool("pool_clients", "Clients whose home is this pool.")
	poolWaiting     = describePool("pool_waiting_clients", "Clients waiting for a server connection.")
	poolLongestWait = describePool("pool_longest_wait_seconds", "How long the first of them has waited.")
	poolPaused      = describePool("pool_paused", "Whether PAUSE holds the pool.")
	poolConnections = describePool("pool_connections", "Server connections.", "state")
)

var poolCounters = [...]struct {
	counter stats.Counter
	// per is how many of the counter's units make one of the metric's.
	per  float64
	desc *prometheus.Desc
}{
	{stats.Queries, 1, describePool("queries_total", "Statements completed.")},
	{stats.Transactions, 1, describePool("transactions_total", "Transactions ended, including implicit ones.")},
	{stats.Waits, 1, describePool("pool_waits_total", "Times that a server connection was not ready at once.")},
	{stats.WaitTime, float64(time.Second), describePool("pool_wait_seconds_total", "Time spent in those waits.")},
	{stats.WaitTimeouts, 1, describePool("pool_wait_failures_total", "Waits that ended with no connection.")},
	{stats.Received, 1, describePool("received_bytes_total", "Bytes from clients.")},
	{stats.Sent, 1, describePool("sent_bytes_total", "Bytes relayed to clients.")},
	{stats.SharedReads, 1, describePool("shared_reads_total", "Reads sent in shared pipelines.")},
	{stats.SharedBatches, 1, describePool("shared_batches_total", "Writes to a server that carried them.")},
	{stats.MergedReads, 1, describePool("merged_reads_total", "Shared reads that also shared a transaction.")},
	{stats.Stalls, 1, describePool("shared_stalls_total", "Shared pipelines whose other reads were sent elsewhere.")},
	{stats.Retries, 1, describePool("read_retries_total", "Reads that were run again on another connection.")},
	{stats.Intercepts, 1, describePool("rewrites_total", "Statements that the proxy rewrote or answered itself.")},
}

// collector turns a snapshot into metrics at each scrape, so that the proxy's
// own counting needs no labels or locks.
type collector struct{ proxy *proxy.Proxy }

// Describe implements prometheus.Collector.
func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		clients, clientLimit, strangers, refusedLogins, pins, nodeUp, replicaLag, latency,
		poolClients, poolWaiting, poolLongestWait, poolPaused, poolConnections,
	} {
		ch <- desc
	}
	for _, c := range poolCounters {
		ch <- c.desc
	}
}

// Collect implements prometheus.Collector.
func (c collector) Collect(ch chan<- prometheus.Metric) {
	out, snapshot := sink(ch), c.proxy.Snapshot()
	out.gauge(clients, float64(snapshot.Clients))
	out.gauge(clientLimit, float64(snapshot.ClientLimit))
	out.gauge(strangers, float64(snapshot.Strangers))
	for sqlstate, count := range snapshot.Refusals {
		out.counter(refusedLogins, float64(count), sqlstate)
	}
	for reason := range (^state.Pins(0)).Names() {
		out.gauge(pins, float64(snapshot.Pins[reason]), reason)
	}
	for _, pool := range snapshot.Pools {
		out.pool(pool)
	}
	for i := range snapshot.Nodes {
		out.node(&snapshot.Nodes[i])
	}
}

type sink chan<- prometheus.Metric

func (out sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
}

func (out sink) pool(p *proxy.PoolStatus) {
	labels := []string{p.Server, p.Node, p.Database, p.User}
	for _, c := range poolCounters {
		out.counter(c.desc, float64(p.Totals[c.counter])/c.per, labels...)
	}
	if !p.Open {
		return
	}
	out.gauge(poolClients, float64(p.Clients), labels...)
	out.gauge(poolWaiting, float64(p.Waiting), labels...)
	out.gauge(poolLongestWait, p.LongestWait.Seconds(), labels...)
	out.gauge(poolPaused, oneIf(p.Paused), labels...)
	for use, count := range map[string]int{"active": max(p.Active-p.Pinned, 0), "pinned": p.Pinned, "idle": p.Idle, "connecting": p.Dialing} {
		out.gauge(poolConnections, float64(count), append(labels, use)...)
	}
}

func (out sink) node(n *proxy.NodeStatus) {
	if n.State != health.Unknown.String() {
		out.gauge(nodeUp, oneIf(n.State == health.Up.String()), n.Server, n.Node)
	}
	if n.Lag != health.UnknownLag {
		out.gauge(replicaLag, n.Lag.Seconds(), n.Server, n.Node)
	}
	for command, d := range n.Latencies {
		buckets, below := make(map[float64]uint64, stats.Buckets), uint64(0)
		for i := range stats.Buckets {
			below += d.Counts[i]
			buckets[stats.Bound(i).Seconds()] = below
		}
		out <- prometheus.MustNewConstHistogram(latency, d.Count, d.Sum.Seconds(), buckets, n.Server, n.Node, command.String())
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
