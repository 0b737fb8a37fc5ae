package health

import (
	"log/slog"
	"testing"
	"time"
)

var discard = slog.New(slog.DiscardHandler)

func TestRecordEnd(t *testing.T) {
	const page, segment = 8 << 10, 16 << 20
	for inserted, want := range map[lsn]lsn{
		segment + 40:        segment,
		segment + 48:        segment + 48,
		segment + page + 24: segment + page,
		segment + page + 32: segment + page + 32, // a record ran on to this page
		segment + page + 40: segment + page + 40,
	} {
		if got := (geometry{page, segment}).recordEnd(inserted); got != want {
			t.Errorf("recordEnd(%X) = %X, want %X", inserted, got, want)
		}
	}
}

func TestThinnedHistoryNeverFlatters(t *testing.T) {
	const n = 10 * maxSamples
	var h history
	for i := 1; i <= n; i++ {
		h.add(lineage{}, sample{at: time.Duration(i), inserted: lsn(i + 1), flushed: lsn(i)})
	}
	if len(h.samples) > maxSamples {
		t.Errorf("%d samples", len(h.samples))
	}
	for i := 2; i <= n; i++ {
		s, at := h.standing(lsn(i)), time.Duration(i)
		exact := s.inserted == at-1 && s.flushed == at
		if s.inserted == 0 || s.inserted >= at || s.flushed > at || i > n-100 && !exact {
			t.Fatalf("position %d stands at %+v", i, s)
		}
	}
}

func TestForkedReplicaStaysOutWhenOvertaken(t *testing.T) {
	r := &Replica{wal: new(history), log: discard}
	for i, step := range []struct {
		timeline          string
		primary, replayed lsn
		healthy           bool
		caughtUpTo        time.Duration
	}{
		{"1", 100, 110, true, 0}, // ahead of an older sample proves nothing yet
		{"1", 120, 130, true, 20},
		{"2", 125, 130, true, 20},
		{"2", 126, 130, false, 0},
		{"2", 200, 130, false, 0},
		{"3", 200, 200, true, 60},
	} {
		at := time.Duration(10 * (i + 1))
		r.wal.add(lineage{timeline: step.timeline}, sample{at: at, inserted: step.primary, flushed: step.primary})
		if r.judge(step.replayed, at+1); r.Healthy() != step.healthy || r.CaughtUpTo() != step.caughtUpTo {
			t.Errorf("step %d: healthy %t, caught up to %d", i, r.Healthy(), r.CaughtUpTo())
		}
	}
}
