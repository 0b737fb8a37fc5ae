package bench

import (
	"errors"
	"io"
	"time"
)

// Options says what to measure, and for how long.
type Options struct {
	// Rows holds names of rows or groups, or patterns such as "simple-*".
	Rows []string
	// Contenders holds names, or "all". If empty, each row has its usual ones.
	Contenders []string
	// Proxies holds other proxies, each as NAME=HOST:PORT or NAME=COMMAND.
	Proxies []string
	// Server is the URL of the server to use. If empty, one is started.
	Server string

	// The programs of the built-in proxies.
	Pgshunt, PgBouncer, HAProxy string

	// Rounds is how often each contender is measured on a row, for Duration.
	Rounds   int
	Duration time.Duration
	// Trial is the length of a tuning run, or 0 to tune nothing.
	Trial time.Duration
	// TuneEach tunes every row itself, instead of reusing a similar row's result.
	TuneEach bool
	// PoolSize and Threads (pgbench's) are tuned if 0.
	PoolSize, Threads int
	// Loops is pgshunt's number of event loops, or 0 for its default.
	Loops int

	// Scale is pgbench's scale factor.
	Scale int
	// IdleClients and BulkMiB are the sizes of the memory rows.
	IdleClients, BulkMiB int

	// Out is the directory for the results.
	Out string
	// Keep adds to the results in Out, and reuses their tuning.
	Keep bool
	// Profile adds a run to each row in which pgshunt's CPU profile is saved in Out.
	Profile bool
	// Progress receives a line for each step.
	Progress io.Writer
}

// DefaultOptions returns the options of a short comparison.
func DefaultOptions() Options {
	return Options{
		Rows:        []string{"quick"},
		Pgshunt:     "pgshunt",
		PgBouncer:   "pgbouncer",
		HAProxy:     "haproxy",
		Rounds:      5,
		Duration:    2 * time.Second,
		Trial:       400 * time.Millisecond,
		Scale:       10,
		IdleClients: 10_000,
		BulkMiB:     1024,
		Out:         "bench-results",
		Progress:    io.Discard,
	}
}

func (o Options) validate() error {
	switch {
	case o.Rounds < 1, o.Duration <= 0, o.Scale < 1, o.IdleClients < 1, o.BulkMiB < 1:
		return errors.New("rounds, duration, scale and the sizes of the memory rows must be above zero")
	case o.Trial < 0, o.PoolSize < 0, o.Threads < 0, o.Loops < 0:
		return errors.New("trial, pool size, threads and loops cannot be negative")
	}
	return nil
}
