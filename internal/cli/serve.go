package cli

import (
	"context"
	"errors"
	"fmt"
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
		path  string
		flags config.Flags
	)
	cmd := &cobra.Command{
		Use:   "serve (--upstream URL | --config FILE)",
		Short: "Run the proxy",
		Long: `Run the proxy.

SIGHUP reloads the configuration, and keeps the old one if the new is bad.
SIGTERM stops accepting clients and waits up to limits.drain_timeout for those
that are busy. SIGINT, or a second SIGTERM, stops at once.`,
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
			return serve(cmd.Context(), load, cmd.ErrOrStderr())
		},
	}
	configFlag(cmd, &path)
	cmd.Flags().StringVar(&flags.Upstream, "upstream", "", "the `URL` of the one server")
	cmd.Flags().StringArrayVar(&flags.Listen, "listen", nil, "the `address` or Unix socket to listen on; may be repeated (default 127.0.0.1:6432)")
	cmd.Flags().StringVar(&flags.PoolMode, "pool-mode", "", "the pool `mode`: session or transaction (default session)")
	cmd.Flags().IntVar(&flags.PoolSize, "pool-size", 0, "server connections per database and user, in transaction mode (default 20)")
	cmd.MarkFlagsOneRequired("upstream", "config")
	for _, name := range []string{"upstream", "listen", "pool-mode", "pool-size"} {
		cmd.MarkFlagsMutuallyExclusive("config", name)
	}
	modes := []string{string(config.Session), string(config.Transaction)}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("pool-mode", cobra.FixedCompletions(modes, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func serve(ctx context.Context, load func() (*config.Config, error), stderr io.Writer) error {
	cfg, err := load()
	if err != nil {
		return err
	}
	var level slog.LevelVar
	level.Set(cfg.Log.Level.Level())
	log := newLogger(stderr, cfg.Log.Format, &level)

	// Before listening, so that whoever sees the port open may signal at once.
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(reloads)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	defer signal.Stop(stops)

	p, err := app.Start(cfg, log)
	if err != nil {
		return err
	}
	for _, addr := range p.Addrs() {
		log.Info("listening", "address", addr.String(), "pool_mode", cfg.Pool.Mode, "version", version())
	}
	for {
		select {
		case <-reloads:
			next, err := load()
			if err == nil {
				err = p.Reload(next)
			}
			if err != nil {
				log.Error("reload failed; the old configuration stays", "err", err)
				continue
			}
			cfg = next
			level.Set(cfg.Log.Level.Level())
			log.Info("reloaded")
		case sig := <-stops:
			var grace time.Duration
			if sig == syscall.SIGTERM {
				grace = cfg.Limits.DrainTimeout
			}
			log.Info("stopping", "signal", sig.String(), "within", grace.String())
			return drain(ctx, p, grace, stops)
		case <-ctx.Done():
			return drain(ctx, p, 0, stops)
		}
	}
}

// drain stops the proxy, giving its clients until the grace period ends or
// another signal comes. Having to cut them off then is no failure.
func drain(ctx context.Context, p *app.App, grace time.Duration, stops <-chan os.Signal) error {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	go func() {
		select {
		case <-stops:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := p.Shutdown(ctx); err != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("stopping: %w", err)
	}
	return nil
}

func newLogger(w io.Writer, format config.LogFormat, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == config.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
