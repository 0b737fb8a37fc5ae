package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/pgshunt/pgshunt/replication"
)

func newCapture() *cobra.Command {
	actions := map[string]func(context.Context, *pgconn.PgConn) error{
		"install": replication.InstallCapture,
		"remove":  replication.RemoveCapture,
		"status":  func(context.Context, *pgconn.PgConn) error { return nil },
	}
	return &cobra.Command{
		Use:       "capture install|remove|status URL",
		Short:     "Manage the trigger that puts a database's schema changes in its change stream",
		Example:   "  pgshunt capture install postgres://postgres@localhost/shop",
		ValidArgs: slices.Sorted(maps.Keys(actions)),
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
			if actions[args[0]] == nil {
				return fmt.Errorf("unknown action %q: expected install, remove or status", args[0])
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			conn, err := pgconn.Connect(ctx, args[1])
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			if err := actions[args[0]](ctx, conn); err != nil {
				return err
			}
			installed, err := replication.CaptureInstalled(ctx, conn)
			if err != nil {
				return err
			}
			state := "not installed"
			if installed {
				state = "installed"
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "the capture trigger is", state)
			return err
		},
	}
}
