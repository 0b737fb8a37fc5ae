package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
)

// Tuning is the settings that suit a contender best on a row.
type Tuning struct {
	// PoolSize is 0 where the harness sets none.
	PoolSize int `json:"pool_size,omitempty"`
	// Threads is pgbench's, or 0 under another load.
	Threads int `json:"threads,omitempty"`
}

func (t Tuning) String() string {
	var parts []string
	if t.PoolSize > 0 {
		parts = append(parts, fmt.Sprint("pool ", t.PoolSize))
	}
	if t.Threads > 0 {
		parts = append(parts, fmt.Sprint("-j ", t.Threads))
	}
	return strings.Join(parts, ", ")
}

const (
	// untunedPool is the pool size when there are no trials.
	untunedPool = 16
	largestPool = 64
)

// choices returns the values worth trying. The first of each is the best guess.
func (r *runner) choices(w workload, c contender) (pools, threads []int) {
	switch {
	case !c.hasPoolSize():
		pools = []int{0}
	case w.session:
		pools = []int{w.clients}
	case r.opts.PoolSize > 0:
		pools = []int{r.opts.PoolSize}
	case w.probe != nil:
		pools = []int{untunedPool}
	default:
		pools = powersOfTwo(min(w.clients, untunedPool), 2, min(w.clients, largestPool))
	}
	switch _, isPgbench := w.load.(pgbenchLoad); {
	case !isPgbench:
		threads = []int{0}
	case r.opts.Threads > 0:
		threads = []int{min(r.opts.Threads, w.clients)}
	default:
		most := min(runtime.NumCPU(), w.clients)
		threads = powersOfTwo(max(1, most/2), 1, most)
	}
	return pools, threads
}

// powersOfTwo returns first, and then the other powers of two from low to high.
func powersOfTwo(first, low, high int) []int {
	values := []int{first}
	for n := low; n <= high; n *= 2 {
		if n != first {
			values = append(values, n)
		}
	}
	return values
}

// tuning returns a contender's settings for a row, from trials on it or on a
// similar row.
func (r *runner) tuning(ctx context.Context, w workload, c contender) (Tuning, error) {
	pools, threads := r.choices(w, c)
	best := Tuning{PoolSize: pools[0], Threads: threads[0]}
	if len(pools) == 1 && len(threads) == 1 {
		return best, nil
	}
	if w.tunedLike != "" && (!r.opts.TuneEach || w.halfPeak) {
		w = workloadNamed(w.tunedLike)
	}
	// The rules must be the only difference between the two pgshunts.
	key := w.name + "/" + strings.TrimSuffix(c.name, "+rules")
	tuned, known := r.report.Tunings[key]
	if !known && r.opts.Trial > 0 {
		var err error
		if tuned, err = r.search(ctx, w, c); err != nil {
			return best, fmt.Errorf("tuning on %s: %w", w.name, err)
		}
		r.report.Tunings[key] = tuned
	}
	if slices.Contains(pools, tuned.PoolSize) {
		best.PoolSize = tuned.PoolSize
	}
	if slices.Contains(threads, tuned.Threads) {
		best.Threads = tuned.Threads
	}
	return best, nil
}

// search tries each thread count, and then each pool size with the best of
// those. The two leaders run once more, so that one lucky trial does not decide.
func (r *runner) search(ctx context.Context, w workload, c contender) (Tuning, error) {
	err := r.server.prepare(ctx, w)
	totals := map[Tuning]float64{}
	try := func(t Tuning) {
		var rate float64
		if err == nil {
			rate, err = r.trial(ctx, w, c, t)
		}
		if totals[t] += rate; err == nil {
			r.progress("  trial on %s: %-10s %-15v %9s/s", w.name, c.name, t, formatNumber(rate))
		}
	}
	ranking := func() []Tuning {
		return slices.SortedFunc(maps.Keys(totals), func(a, b Tuning) int { return cmp.Compare(totals[b], totals[a]) })
	}

	pools, threads := r.choices(w, c)
	for _, n := range threads {
		try(Tuning{PoolSize: pools[0], Threads: n})
	}
	bestThreads := ranking()[0].Threads
	for _, size := range pools[1:] {
		try(Tuning{PoolSize: size, Threads: bestThreads})
	}
	for _, leader := range ranking()[:min(2, len(totals))] {
		try(leader)
	}
	return ranking()[0], err
}

// trial returns the throughput of one short run on a fresh proxy.
func (r *runner) trial(ctx context.Context, w workload, c contender, t Tuning) (float64, error) {
	in, err := r.launch(ctx, w, c, t)
	if err != nil {
		return 0, err
	}
	length := r.opts.Trial
	if length == 0 {
		length = r.opts.Duration
	}
	run, err := r.measure(ctx, w, in, length)
	return run[Throughput], errors.Join(err, in.close())
}
