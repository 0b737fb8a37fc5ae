package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"
)

const (
	// maxWarmUp is time for the load to settle and caches to learn, before a window.
	maxWarmUp = 200 * time.Millisecond
	// patience is how long a run may take, beyond its window, before it is a failure.
	patience = 3 * time.Minute
)

// measure runs a row's load on a contender, and times a window of it.
func (r *runner) measure(ctx context.Context, w workload, in *instance, length time.Duration) (Run, error) {
	j := job{
		urls: in.urls, clients: w.clients, limit: length + patience,
		threads: in.tuning.Threads, pgbench: r.server.pgbench, scratch: r.scratch,
	}
	ctx, cancel := context.WithTimeout(ctx, j.limit)
	defer cancel()
	if w.halfPeak {
		j.rate = r.peak / 2
	}
	stop, err := w.load.start(ctx, j)
	if err != nil {
		return nil, in.explain(err)
	}
	win, used, watchErr := r.watch(ctx, w, in, length)
	samples, loadErr := stop()
	if err := errors.Join(loadErr, watchErr); err != nil {
		return nil, in.explain(err)
	}
	run, completed := win.summarize(samples)
	if completed == 0 {
		return nil, in.explain(fmt.Errorf("no request was answered in %v", length))
	}
	if in.daemon != nil {
		run[CPU] = float64(used.cpu.Microseconds()) / float64(completed)
		run[RSS] = float64(used.rss) / mib
	}
	return run, nil
}

// watch waits out the warm-up and the window. It returns the CPU time that the
// proxy used in the window, and its memory at the end.
func (r *runner) watch(ctx context.Context, w workload, in *instance, length time.Duration) (win window, used usage, err error) {
	if err := sleep(ctx, min(length/4, maxWarmUp)); err != nil {
		return win, used, err
	}
	pids, err := in.processes()
	if err != nil {
		return win, used, err
	}
	if w.during != nil {
		end, startErr := w.during(ctx, r.server, in)
		if startErr != nil {
			return win, used, startErr
		}
		defer func() { err = errors.Join(err, end()) }()
	}
	before, beforeErr := pids.usage()
	win.from = time.Now()
	sleepErr := sleep(ctx, length)
	win.to = time.Now()
	used, err = pids.usage()
	used.cpu -= before.cpu
	return win, used, errors.Join(beforeErr, sleepErr, err)
}

// profile saves pgshunt's CPU profile from a run that does not count.
func (r *runner) profile(ctx context.Context, w workload, in *instance) error {
	seconds := math.Ceil(r.opts.Duration.Seconds())
	path := filepath.Join(r.opts.Out, w.name+"."+in.name+".pprof")
	w.during = func(ctx context.Context, _ *server, in *instance) (func() error, error) {
		done := make(chan error, 1)
		go func() {
			profile, err := in.getAdmin(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", seconds))
			if err == nil {
				err = os.WriteFile(path, profile, 0o644)
			}
			done <- err
		}()
		return func() error { return <-done }, nil
	}
	if _, err := r.measure(ctx, w, in, time.Duration(seconds)*time.Second); err != nil {
		return err
	}
	r.progress("  profile: %s", path)
	return nil
}
