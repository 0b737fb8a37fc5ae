package cli

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/login"
)

func newCheck() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Check a configuration and the files it names, connecting to nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			gate, err := login.NewGate(cfg, slog.New(slog.DiscardHandler))
			if err != nil {
				return err
			}
			defer gate.Close()
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: %s mode; servers: %s; routes: %d; %s\n",
				cfg.Pool.Mode, strings.Join(cfg.ServerNames(), ", "), len(cfg.Routes), gate)
			return err
		},
	}
	configFlag(cmd, &path)
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}
