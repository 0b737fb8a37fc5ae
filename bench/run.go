package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

type runner struct {
	opts       Options
	contenders []contender
	server     *server
	scratch    string
	report     *Report
	// peak is PgBouncer's throughput on peakRow, once a row has needed it.
	peak float64
}

// Compare measures the chosen rows, saving the report in opts.Out after each.
// A contender that is missing or fails is noted in its result and is no error.
func Compare(ctx context.Context, opts Options) (_ *Report, err error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	rows, err := selectWorkloads(opts.Rows)
	if err != nil {
		return nil, err
	}
	r := &runner{opts: opts}
	if r.contenders, err = findContenders(ctx, opts); err != nil {
		return nil, err
	}
	if r.report, err = openReport(opts); err != nil {
		return nil, err
	}
	if err := raiseFileLimit(); err != nil {
		return nil, err
	}
	scratch, remove, err := pgtest.TempDir()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	r.scratch = scratch
	if r.server, err = openServer(ctx, opts, scratch); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.server.close()) }()
	r.report.Environment = describeEnvironment(ctx, opts, r.server)

	for i, w := range rows {
		r.progress("[%d/%d] %s: %s", i+1, len(rows), w.name, w.title)
		row, err := r.runRow(ctx, w)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		r.progress("  %s", row.verdict())
		r.report.put(row)
		if err := r.report.Save(opts.Out); err != nil {
			return nil, err
		}
	}
	return r.report.Select(opts.Rows)
}

func openReport(opts Options) (*Report, error) {
	if opts.Keep {
		if report, err := LoadReport(opts.Out); !errors.Is(err, fs.ErrNotExist) {
			return report, err
		}
	}
	return &Report{Tunings: map[string]Tuning{}}, os.MkdirAll(opts.Out, 0o755)
}

// raiseFileLimit lets proxies and pgbench have many connections. Go raises the
// limit for itself, but passes that on only if the program sets it too.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func (r *runner) progress(format string, args ...any) {
	fmt.Fprintf(r.opts.Progress, format+"\n", args...)
}

// entrant is a contender that has been set up for a row.
type entrant struct {
	*instance
	result *Result
}

func (r *runner) runRow(ctx context.Context, w workload) (row Row, err error) {
	row = Row{Name: w.name, Title: w.title, Goals: w.goals}
	obstacle := r.server.cannotRun(w)
	if obstacle == "" {
		if err := r.server.prepare(ctx, w); err != nil {
			return row, err
		}
	}
	if w.halfPeak {
		if err := r.findPeak(ctx); err != nil {
			obstacle = "PgBouncer's peak is unknown: " + firstLine(err.Error())
		} else {
			row.Title += " (" + formatNumber(r.peak/2) + " a second)"
		}
	}

	var entrants []*entrant
	defer func() {
		for _, e := range entrants {
			err = errors.Join(err, e.close())
		}
	}()
	for _, c := range r.contenders {
		if !c.takesPart(w, r.opts.Contenders) {
			continue
		}
		result := &Result{Contender: c.name, Version: c.version, Skipped: obstacle}
		row.Results = append(row.Results, result)
		if obstacle == "" {
			result.Skipped = c.cannotRun(w)
		}
		if result.Skipped != "" {
			r.progress("  %s is left out: %s", c.name, result.Skipped)
		} else if in := r.enter(ctx, w, c, result); in != nil {
			entrants = append(entrants, &entrant{in, result})
		}
	}

	if w.probe != nil {
		row.Title += r.probeEach(ctx, w, entrants)
		return row, nil
	}
	row.Seconds = r.opts.Duration.Seconds()
	r.alternate(ctx, w, entrants)
	for _, e := range entrants {
		if r.opts.Profile && e.isPgshunt && e.result.ran() {
			err = errors.Join(err, r.profile(ctx, w, e.instance))
		}
	}
	return row, err
}

// enter tunes and starts a contender, or notes in its result why that failed.
func (r *runner) enter(ctx context.Context, w workload, c contender, result *Result) (in *instance) {
	var err error
	if result.Tuning, err = r.tuning(ctx, w, c); err == nil {
		in, err = r.launch(ctx, w, c, result.Tuning)
	}
	if err != nil {
		r.dismiss(ctx, result, err)
	}
	return in
}

// dismiss takes a contender out of a row. Its earlier runs do not count.
func (r *runner) dismiss(ctx context.Context, result *Result, err error) {
	if ctx.Err() == nil {
		r.progress("  %s: %v", result.Contender, err)
	}
	result.Runs = nil
	if errors.Is(err, errNoDriver) {
		result.Skipped = firstLine(err.Error())
	} else {
		result.Failed = firstLine(err.Error())
	}
}

// alternate measures the entrants in turn, with a different one first each round.
func (r *runner) alternate(ctx context.Context, w workload, entrants []*entrant) {
	for round := range r.opts.Rounds {
		for i := range entrants {
			e := entrants[(round+i)%len(entrants)]
			if e.result.Failed != "" || e.result.Skipped != "" {
				continue
			}
			run, err := r.measure(ctx, w, e.instance, r.opts.Duration)
			if err != nil {
				r.dismiss(ctx, e.result, err)
				continue
			}
			e.result.Runs = append(e.result.Runs, run)
			r.progress("  round %d/%d: %-13s %v", round+1, r.opts.Rounds, e.name, run)
		}
	}
}

// probeEach returns the size of what was measured, to add to the row's title.
func (r *runner) probeEach(ctx context.Context, w workload, entrants []*entrant) (suffix string) {
	for _, e := range entrants {
		probeCtx, cancel := context.WithTimeout(ctx, patience)
		run, size, err := w.probe(probeCtx, r.opts, e.instance)
		cancel()
		if err != nil {
			r.dismiss(ctx, e.result, e.explain(err))
			continue
		}
		e.result.Runs, suffix = []Run{run}, " ("+size+")"
		r.progress("  %-13s %v", e.name, run)
	}
	return suffix
}

// findPeak takes PgBouncer's peak from the report, or else from a trial.
func (r *runner) findPeak(ctx context.Context) error {
	for _, row := range r.report.Rows {
		if peak, known := row.result(pgbouncerName).median(Throughput); known && row.Name == peakRow {
			r.peak = peak
			return nil
		}
	}
	w, c := workloadNamed(peakRow), r.contenders[slices.IndexFunc(r.contenders, named(pgbouncerName))]
	if c.missing != "" {
		return errors.New(c.missing)
	}
	tuning, err := r.tuning(ctx, w, c)
	if err == nil {
		r.peak, err = r.trial(ctx, w, c, tuning)
	}
	return err
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
