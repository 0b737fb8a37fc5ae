package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgshunt/pgshunt/internal/app"
	"github.com/pgshunt/pgshunt/internal/config"
)

func newServe() *cobra.Command {
	var (
		path     string
		takeOver bool
		flags    config.Flags
	)
	cmd := &cobra.Command{
		Use:   "serve (--upstream URL | --config FILE)",
		Short: "Run the proxy",
		Long: `Run the proxy.

SIGHUP reloads the configuration, and keeps the old one if the new is bad.
SIGTERM stops accepting clients and waits up to limits.drain_timeout for those
that are busy. SIGINT, or a second SIGTERM, stops at once.

With --take-over it gets the sockets of the pgshunt that is listening on its
first address, which then drains and exits. No connection is refused.`,
		Example: `  pgshunt serve --upstream postgres://127.0.0.1:5432
  pgshunt serve --upstream postgres://postgres:secret@db --pool-mode transaction
  pgshunt serve --config pgshunt.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("pool-size") && flags.PoolSize < 1 {
				return errors.New("--pool-size: expected more than 0")
			}
			load := func() (*config.Config, error) { return config.Load(path) }
			if cmd.Flags().Changed("upstream") {
				load = func() (*config.Config, error) { return config.FromFlags(flags) }
			}
			return serve(cmd.Context(), app.Options{Load: load, TakeOver: takeOver, Version: version()}, cmd.ErrOrStderr())
		},
	}
	configFlag(cmd, &path)
	cmd.Flags().StringVar(&flags.Upstream, "upstream", "", "the `URL` of the one server")
	cmd.Flags().StringArrayVar(&flags.Listen, "listen", nil, "the `address` or Unix socket to listen on; may be repeated (default 127.0.0.1:6432)")
	cmd.Flags().StringVar(&flags.PoolMode, "pool-mode", "", "the pool `mode`: session or transaction (default session)")
	cmd.Flags().IntVar(&flags.PoolSize, "pool-size", 0, "the `number` of server connections per database and user, in transaction mode (default 20)")
	cmd.Flags().BoolVar(&takeOver, "take-over", false, "replace the pgshunt that is listening, if there is one")
	cmd.MarkFlagsOneRequired("upstream", "config")
	for _, name := range []string{"upstream", "listen", "pool-mode", "pool-size"} {
		cmd.MarkFlagsMutuallyExclusive("config", name)
	}
	offer(cmd, "pool-mode", string(config.Session), string(config.Transaction))
	return cmd
}

func serve(ctx context.Context, options app.Options, stderr io.Writer) error {
	cfg, err := options.Load()
	if err != nil {
		return err
	}
	options.Level = new(slog.LevelVar)
	options.Level.Set(cfg.Log.Level.Level())
	log := newLogger(stderr, cfg.Log.Format, options.Level)

	// Before listening, so that whoever sees the port open may signal at once.
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(reloads)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	defer signal.Stop(stops)

	p, err := app.Start(cfg, log, options)
	if err != nil {
		return err
	}
	for _, addr := range p.Addrs() {
		log.Info("listening", "address", addr.String(), "pool_mode", cfg.Pool.Mode, "max_clients", p.ClientLimit(), "version", options.Version)
	}
	for {
		select {
		case <-reloads:
			_ = p.Refresh() // it logs the outcome
		case <-p.Superseded():
			grace := p.Config().Limits.DrainTimeout
			log.Info("stopping", "reason", "a new process has taken over", "within", grace.String())
			drain(ctx, p, log, grace, stops)
			return nil
		case sig := <-stops:
			var grace time.Duration
			if sig == syscall.SIGTERM {
				grace = p.Config().Limits.DrainTimeout
			}
			log.Info("stopping", "signal", sig.String(), "within", grace.String())
			drain(ctx, p, log, grace, stops)
			return nil
		case <-ctx.Done():
			drain(ctx, p, log, 0, stops)
			return nil
		}
	}
}

// drain stops the proxy, giving its clients until the grace period ends or
// another signal comes. Having to cut them off then is no failure.
func drain(ctx context.Context, p *app.App, log *slog.Logger, grace time.Duration, stops <-chan os.Signal) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	go func() {
		select {
		case <-stops:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := p.Shutdown(ctx); err != nil {
		log.Warn("not every client had finished", "error", err)
	}
}

func newLogger(w io.Writer, format config.LogFormat, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == config.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
