package source

import (
	"maps"
	"slices"
	"sync"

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
