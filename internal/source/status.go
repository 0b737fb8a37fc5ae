package source

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgshunt/pgshunt/internal/source/snapshot"
	"github.com/pgshunt/pgshunt/internal/source/store"
)

// status is what a runner knows of its source's state.
type status struct {
	name string

	mu      sync.Mutex
	current store.Report
	copies  map[int64]trackedCopy
	states  map[store.State]int
}

type trackedCopy struct {
	copy     *snapshot.Copy // nil until it is planned
	estimate int64
}

func (s *status) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *status) enter(phase store.Phase, problem string) {
	s.change(func() {
		s.current.Phase, s.current.Error = phase, problem
		if problem != "" {
			s.current.WAL = nil
		}
	})
}

func (s *status) noteWAL(wal store.WAL) { s.change(func() { s.current.WAL = &wal }) }

func (s *status) noteAdding(err error) {
	s.change(func() {
		if s.current.Error = ""; err != nil {
			s.current.Error = "adding tables: " + explain(err)
		}
	})
}

func (s *status) noteTables(tables []store.Table) {
	states := countStates(tables)
	s.change(func() { s.states = states })
}

func countStates(tables []store.Table) map[store.State]int {
	states := map[store.State]int{}
	for _, t := range tables {
		states[t.State]++
	}
	return states
}

func (s *status) expectCopies(tables []store.Table) {
	s.change(func() {
		s.copies = map[int64]trackedCopy{}
		for _, t := range tables {
			s.copies[t.ID] = trackedCopy{}
		}
	})
}

func (s *status) forgetCopies() { s.expectCopies(nil) }

func (s *status) trackCopy(c *snapshot.Copy, estimate int64) {
	s.change(func() { s.copies[c.ID] = trackedCopy{copy: c, estimate: estimate} })
}

// copying returns the ids of the tables that the session is copying.
func (s *status) copying() (ids []int64) {
	s.change(func() { ids = slices.Collect(maps.Keys(s.copies)) })
	return ids
}

func (s *status) report() store.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.current
	report.Copies = map[int64]store.Progress{}
	for id, tracked := range s.copies {
		if tracked.copy != nil {
			report.Copies[id] = store.Progress{Rows: tracked.copy.Rows.Load(), Estimate: tracked.estimate}
		}
	}
	return report
}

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
