package source

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/source/store"
)

// Manager answers the source statements and runs the stored sources. It is a
// prometheus.Collector.
type Manager struct {
	log    *slog.Logger
	config atomic.Pointer[config.Config]
	// changed is closed and replaced whenever a statement has changed a catalog.
	changed atomic.Pointer[chan struct{}]
	runners sync.Map // of *runner, as a set

	// mu orders Start, Reload and Close. stop is nil unless started.
	mu   sync.Mutex
	stop func()
}

// New returns a manager. It connects to nothing.
func New(cfg *config.Config, log *slog.Logger) (*Manager, error) {
	if cfg.Sources != nil {
		if _, err := store.DeriveKeys(cfg.Sources.Secret); err != nil {
			return nil, fmt.Errorf("sources.secret: %w", err)
		}
	}
	m := &Manager{log: log}
	m.config.Store(cfg)
	m.changed.Store(new(make(chan struct{})))
	return m, nil
}

// Start begins running, in the background, the sources that no other proxy is.
func (m *Manager) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stop == nil {
		m.start()
	}
}

func (m *Manager) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var supervisors sync.WaitGroup
	m.stop = func() {
		cancel()
		supervisors.Wait()
	}
	cfg := m.config.Load()
	for name := range targets(cfg) {
		supervisors.Go(func() { m.supervise(ctx, cfg, name) })
	}
}

// Reload switches to a new configuration. Running sources are restarted, from
// their checkpoints, only if something they use has changed.
func (m *Manager) Reload(cfg *config.Config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.config.Swap(cfg); m.stop != nil && !runAlike(old, cfg) {
		m.stop()
		m.start()
	}
}

// Close stops this proxy's sources, for another to take over, and waits for that.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stop != nil {
		m.stop()
		m.stop = nil
	}
}

// targets returns the URLs of the servers that may hold sources, by name.
func targets(cfg *config.Config) map[string]string {
	urls := map[string]string{}
	for name, server := range cfg.Servers {
		if cfg.Sources != nil && !hasOwnSources(server) && server.Primary.HasUser() {
			urls[name] = server.URL
		}
	}
	return urls
}

// hasOwnSources reports whether a server has statements of the same names.
func hasOwnSources(server *config.Server) bool { return server.Preset == config.PresetRisingWave }

func runAlike(a, b *config.Config) bool {
	if a.Sources == nil || b.Sources == nil {
		return a.Sources == b.Sources
	}
	x, y := a.Sources, b.Sources
	return maps.Equal(targets(a), targets(b)) && maps.Equal(x.ConnectionURLs, y.ConnectionURLs) &&
		x.Secret == y.Secret && x.Role == y.Role && x.CopyWorkers == y.CopyWorkers && x.PollInterval == y.PollInterval
}

// announce cuts short every wait in poll. Other proxies notice at their next poll.
func (m *Manager) announce() { close(*m.changed.Swap(new(make(chan struct{})))) }

// poll calls f at once and then at intervals, until it fails or the context ends.
// A slow f is called less often, so that it never takes much of a server.
func (m *Manager) poll(ctx context.Context, interval time.Duration, f func() error) error {
	const restPerWork, longestRest = 10, 10 * time.Second
	for {
		changed, began := *m.changed.Load(), time.Now()
		if err := f(); err != nil {
			return err
		}
		select {
		case <-time.After(max(interval, min(restPerWork*time.Since(began), longestRest))):
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// supervise starts a runner for each of a server's sources that has none.
func (m *Manager) supervise(ctx context.Context, cfg *config.Config, server string) {
	var runners sync.WaitGroup
	defer runners.Wait()
	var running sync.Map // of store.Located, as a set
	var conn *pgx.Conn
	defer func() { hangUp(conn) }()
	primary := cfg.Servers[server].Primary
	complaints := complainer{log: m.log.With("server", server)}

	scan := func() error {
		home, err := newTarget(cfg, server, "")
		if err == nil && (conn == nil || conn.IsClosed()) {
			conn, err = home.connectAdmin(ctx)
		}
		if err != nil {
			return err
		}
		found, err := store.Locate(ctx, conn)
		for _, at := range found {
			if at.Claimed || primary.Database(at.Database) != at.Database {
				continue
			}
			if _, already := running.LoadOrStore(at, nil); !already {
				t := home
				t.database = at.Database
				runners.Go(func() {
					defer running.Delete(at)
					newRunner(m, t, at.ID).run(ctx)
				})
			}
		}
		return err
	}
	_ = m.poll(ctx, cfg.Sources.PollInterval, func() error { // ends only with the context
		complaints.note(ctx, "cannot look for sources", scan())
		return nil
	})
}

// complainer logs an error once, however often it recurs in a row.
type complainer struct {
	log  *slog.Logger
	last string
}

func (c *complainer) note(ctx context.Context, message string, err error) {
	switch {
	case err == nil:
		c.last = ""
	case ctx.Err() == nil && err.Error() != c.last:
		c.last = err.Error()
		c.log.WarnContext(ctx, message, "error", explain(err))
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
