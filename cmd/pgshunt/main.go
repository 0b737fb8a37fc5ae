// Command pgshunt is a PostgreSQL wire-protocol proxy.
package main

import (
	"context"
	"fmt"
	"math"
	"os"

	"go.uber.org/automaxprocs/maxprocs"

	"github.com/pgshunt/pgshunt/internal/cli"
)

// version is set by the linker in a release.
var version string

func main() {
	// Rounding down would leave a third of a quota of 1.5 CPUs unused.
	roundUp := maxprocs.RoundQuotaFunc(func(quota float64) int { return int(math.Ceil(quota)) })
	if _, err := maxprocs.Set(roundUp); err != nil {
		fmt.Fprintln(os.Stderr, "pgshunt: ignoring the CPU quota:", err)
	}
	cli.Version = version
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
