package source

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgshunt/pgshunt/internal/source/store"
)

func sourceMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("pgshunt_source_"+name, help, append([]string{"server", "database", "source"}, labels...), nil)
}

var (
	stateMetric      = sourceMetric("state", "1 for the state that the source is in.", "state")
	tablesMetric     = sourceMetric("tables", "The source's tables in each state.", "state")
	copiedMetric     = sourceMetric("snapshot_rows", "Rows copied so far by the snapshot in progress.")
	estimateMetric   = sourceMetric("snapshot_estimated_rows", "Rows that the snapshot in progress is expected to copy.")
	lagBytesMetric   = sourceMetric("lag_bytes", "Upstream WAL past the source's checkpoint.")
	lagSecondsMetric = sourceMetric("lag_seconds", "How far the tables may be behind the upstream.")
	retainedMetric   = sourceMetric("retained_wal_bytes", "WAL that the upstream keeps for the source's slot.")
)

// Describe implements prometheus.Collector.
func (m *Manager) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{stateMetric, tablesMetric, copiedMetric, estimateMetric, lagBytesMetric, lagSecondsMetric, retainedMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector, for the sources that this proxy runs.
func (m *Manager) Collect(out chan<- prometheus.Metric) {
	for key := range m.runners.Range {
		r := key.(*runner)
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{r.server.Name, r.database, r.status.name}, labels...)...)
			if err == nil { // a name that is not UTF-8 cannot be a label
				out <- metric
			}
		}
		report := r.status.report()
		for _, phase := range []store.Phase{store.Snapshotting, store.Streaming, store.Retrying, store.Failed} {
			var value float64
			if phase == report.Phase {
				value = 1
			}
			gauge(stateMetric, value, string(phase))
		}
		var states map[store.State]int
		r.status.change(func() { states = r.status.states })
		for _, state := range []store.State{store.Copying, store.Adding, store.Live, store.Stopped} {
			gauge(tablesMetric, float64(states[state]), string(state))
		}
		gauge(copiedMetric, float64(report.Total().Rows))
		gauge(estimateMetric, float64(report.Total().Estimate))
		if wal := report.WAL; wal != nil {
			gauge(lagBytesMetric, float64(wal.LagBytes))
			gauge(lagSecondsMetric, wal.LagSeconds)
			gauge(retainedMetric, float64(wal.RetainedBytes))
		}
	}
}
