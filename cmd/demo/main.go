// Command demo shows pgshunt at work on throwaway servers. make demo runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/pgshunt/pgshunt/internal/demo"
)

func main() {
	var opts demo.Options
	flag.StringVar(&opts.Pgshunt, "pgshunt", "pgshunt", "pgshunt's `program`")
	flag.BoolVar(&opts.Exit, "exit", false, "clean up after the tour, instead of waiting for Ctrl-C")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo.Run(ctx, opts, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
