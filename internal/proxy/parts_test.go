package proxy

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestCacheStaysBounded(t *testing.T) {
	for _, size := range []int{10, 100 << 10} {
		var c cache[int]
		for i := 1; i <= 3*maxCacheEntries; i++ {
			if c.put(uint64(i), i, size); c.get(uint64(i)) != i {
				t.Fatalf("entry %d was not kept", i)
			}
		}
		if len(c.entries) > maxCacheEntries || c.bytes > maxCacheBytes || c.bytes != size*len(c.entries) {
			t.Errorf("entries of %d bytes: holds %d, counted as %d bytes", size, len(c.entries), c.bytes)
		}
	}
}

// TestWidthFollowsTheServer plays 64 closed-loop clients against a model of a
// server, with noise, and looks at the width that is mostly in force.
func TestWidthFollowsTheServer(t *testing.T) {
	const clients, cost = 64, 200 * time.Microsecond
	rng := rand.New(rand.NewPCG(1, 2))
	w, now := newWidth(0), time.Duration(0)
	for _, cores := range []int{2, 16, 4, 32, 1} {
		var seen [4 * clients]int
		for range 100_000 {
			rate := float64(min(w.limit, cores, clients)) / cost.Seconds()
			step := time.Duration(float64(time.Second) / rate * (0.5 + rng.Float64()))
			now += step
			w.crowded = w.limit < clients
			w.observe(now, clients*step)
			seen[w.limit]++
		}
		if want := max(cores, minWidth); seen[want] < 50_000 {
			t.Errorf("%d cores: the width was %d for %d reads of 100,000, and ended at %d", cores, want, seen[want], w.limit)
		}
	}
}
