// Command pgshunt-bench compares pgshunt with other PostgreSQL proxies and with
// a direct connection. docs/benchmarks.md gives the method and examples.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/pgshunt/pgshunt/bench"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "pgshunt-bench:", err)
		os.Exit(1)
	}
}

func run() error {
	opts := bench.DefaultOptions()
	opts.Progress = os.Stderr
	defineFlags(&opts)
	list := flag.Bool("list", false, "list the rows and their groups, and exit")
	show := flag.String("show", "", "measure nothing; print the saved -rows in this `format`: md or svg")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose rows with -rows", flag.Arg(0))
	case *list:
		return bench.ListRows(os.Stdout)
	case *show != "":
		return showSaved(opts, *show)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, err := bench.Compare(ctx, opts)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Wrote results.md, results.json and results.svg in %s\n\n", opts.Out)
	fmt.Print(report.Markdown())
	if report.Failed() {
		return errors.New("a contender failed")
	}
	return nil
}

func defineFlags(opts *bench.Options) {
	commaList := func(list *[]string) func(string) error {
		return func(value string) error {
			*list = strings.Fields(strings.ToLower(strings.ReplaceAll(value, ",", " ")))
			return nil
		}
	}
	flag.Func("rows", "comma-separated `names` of rows or groups, patterns such as 'simple-*', or all (default quick)", commaList(&opts.Rows))
	flag.Func("contenders", "comma-separated `names`: pgshunt, pgbouncer, haproxy, direct, a -proxy's name, or all (default: each row's own)", commaList(&opts.Contenders))
	flag.Func("proxy", "another proxy, as `NAME=HOST:PORT` or 'NAME=COMMAND @CONFIG-TEMPLATE'; may be repeated", func(value string) error {
		opts.Proxies = append(opts.Proxies, value)
		return nil
	})
	flag.StringVar(&opts.Server, "server", opts.Server, "the `URL` of a server to use instead of starting one")
	flag.StringVar(&opts.Pgshunt, "pgshunt", opts.Pgshunt, "pgshunt's `program`")
	flag.StringVar(&opts.PgBouncer, "pgbouncer", opts.PgBouncer, "PgBouncer's `program`")
	flag.StringVar(&opts.HAProxy, "haproxy", opts.HAProxy, "HAProxy's `program`")

	flag.IntVar(&opts.Rounds, "rounds", opts.Rounds, "runs of each contender on each row")
	flag.DurationVar(&opts.Duration, "duration", opts.Duration, "length of a run")
	flag.DurationVar(&opts.Trial, "trial", opts.Trial, "length of a tuning run, or 0 for none")
	flag.BoolVar(&opts.TuneEach, "tune-each", opts.TuneEach, "tune on every row, instead of reusing a similar row's tuning")
	flag.IntVar(&opts.PoolSize, "pool-size", opts.PoolSize, "every proxy's pool size (default: tuned)")
	flag.IntVar(&opts.Threads, "threads", opts.Threads, "pgbench's threads (default: tuned)")
	flag.IntVar(&opts.Loops, "loops", opts.Loops, "pgshunt's event loops (default: its own choice)")
	flag.IntVar(&opts.Scale, "scale", opts.Scale, "pgbench's scale factor")
	flag.IntVar(&opts.IdleClients, "idle-clients", opts.IdleClients, "clients on the idle row")
	flag.IntVar(&opts.BulkMiB, "bulk-mib", opts.BulkMiB, "size of the large result and COPY; the large row is a quarter of it")

	flag.StringVar(&opts.Out, "out", opts.Out, "`directory` for the results")
	flag.BoolVar(&opts.Keep, "keep", opts.Keep, "add to the results in -out, and reuse their tuning")
	flag.BoolVar(&opts.Profile, "profile", opts.Profile, "save pgshunt's CPU profile for each row in -out, from one more run")
}

func showSaved(opts bench.Options, format string) error {
	report, err := bench.LoadReport(opts.Out)
	if err != nil {
		return err
	}
	if report, err = report.Select(opts.Rows); err != nil {
		return err
	}
	switch strings.ToLower(format) {
	case "md":
		fmt.Print(report.Markdown())
	case "svg":
		fmt.Print(report.SVG())
	default:
		return fmt.Errorf("unknown format %q: expected md or svg", format)
	}
	return nil
}
