package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/pgshunt/pgshunt/internal/tail"
	"github.com/pgshunt/pgshunt/replication"
)

func newTail() *cobra.Command {
	var (
		opts       tail.Options
		operations []string
	)
	sub := &opts.Subscription
	cmd := &cobra.Command{
		Use:   "tail URL --publication NAME [--slot NAME]",
		Short: "Print a database's changes as JSON lines",
		Example: `  pgshunt tail postgres://localhost/shop --publication shop
  pgshunt tail postgres://localhost/shop --publication shop --slot audit --snapshot >> changes.jsonl`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			for _, name := range operations {
				op, err := replication.ParseOperation(name)
				if err != nil {
					return err
				}
				sub.Filter.Operations = append(sub.Filter.Operations, op)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := pgconn.ParseConfig(args[0])
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal ends a write that is blocked.
			signal.Ignore(syscall.SIGPIPE)
			sub.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return tail.Run(ctx, config, opts, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&sub.Publication, "publication", "", "the publication's `name`")
	flags.StringVar(&sub.Slot, "slot", "", "resume from the slot of this `name`, creating and keeping it (default: a temporary slot)")
	flags.BoolVar(&sub.Snapshot, "snapshot", false, "print the existing rows first, unless the slot exists")
	flags.TextVar(&sub.Start.LSN, "start", replication.LSN(0), "skip the transactions that committed before this `LSN`")
	flags.TextVar(&opts.Until, "until", replication.LSN(0), "stop after the transactions that committed before this `LSN`")
	known := []string{"insert", "update", "delete", "truncate", "message", "schema"}
	flags.StringSliceVar(&operations, "op", nil, "print only these `operations`: "+strings.Join(known, ", "))
	offer(cmd, "op", known...)
	flags.StringArrayVar(&sub.Filter.Tables, "table", nil, "print only the table of this `name`, written as in SQL (repeatable)")
	flags.StringArrayVar(&sub.Filter.SkipOrigins, "skip-origin", nil, "skip transactions replayed under the origin of this `name` (repeatable)")
	flags.BoolVar(&sub.Filter.LocalOnly, "local-only", false, "skip transactions replayed under any origin")
	flags.BoolVar(&opts.Transactions, "transactions", false, "print a line for each begin and commit")
	flags.BoolVar(&sub.PartialInserts, "partial-inserts", false, "print an insert that lacks an out-of-line value, rather than fail")
	flags.BoolVar(&sub.NoReconnect, "no-reconnect", false, "fail when the connection is lost")
	cobra.CheckErr(cmd.MarkFlagRequired("publication"))
	cmd.MarkFlagsMutuallyExclusive("snapshot", "start")
	return cmd
}
