// Package catalog knows which names make a read unsafe to run on a replica or a
// shared connection: volatile functions, data that a replica lacks, and the
// views, policies and operators that reach them.
//
// It goes by name, across all schemas, and takes a function that is declared
// STABLE or IMMUTABLE at its word. DDL that bypasses the proxy goes unnoticed
// for a few seconds, so a verdict needs a read-only guard behind it.
package catalog

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// Connect opens a connection to the database on the primary, as any role.
type Connect func(context.Context) (*pgconn.PgConn, error)

type timing struct {
	// refresh is the usual time between checks for DDL made elsewhere.
	refresh time.Duration
	// idle is how long checks go on after the last use.
	idle time.Duration
	// minSettle is the wait between DDL and a load. It doubles, up to
	// maxSettle, for as long as DDL keeps coming.
	minSettle, maxSettle time.Duration
	// timeout bounds one load, connecting included.
	timeout time.Duration
}

var defaultTiming = timing{
	refresh:   3 * time.Second,
	idle:      time.Minute,
	minSettle: 20 * time.Millisecond,
	maxSettle: time.Second,
	timeout:   20 * time.Second,
}

// restFactor keeps the checks of a huge catalog to 2% of one server process.
const restFactor = 50

// A Catalog keeps a [Snapshot] of one database up to date while it is in use.
// It holds no connection between loads. Its methods are safe for concurrent use.
type Catalog struct {
	current atomic.Pointer[Snapshot]
	used    atomic.Bool // since the background goroutine last looked

	// mu orders Invalidate against publishing. It is never held over I/O.
	mu    sync.Mutex
	epoch uint64 // counts invalidations

	wanted, changed chan struct{}
	stop            context.CancelFunc
	done            chan struct{}

	// These belong to the background goroutine.
	connect Connect
	log     *slog.Logger
	timing  timing
	loader  loader
	failing bool
}

// New returns a catalog that loads nothing until Snapshot is called.
func New(connect Connect, log *slog.Logger) *Catalog {
	return start(connect, log, defaultTiming)
}

func start(connect Connect, log *slog.Logger, t timing) *Catalog {
	ctx, stop := context.WithCancel(context.Background())
	c := &Catalog{
		wanted: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		stop: stop, done: make(chan struct{}),
		connect: connect, log: log, timing: t,
	}
	go c.run(ctx)
	return c
}

// Snapshot returns what is known, or nil while nothing can be trusted. The
// pointer changes only when some verdict may. It never blocks.
func (c *Catalog) Snapshot() *Snapshot {
	if !c.used.Load() {
		c.markUsed()
	}
	return c.current.Load()
}

func (c *Catalog) markUsed() {
	c.used.Store(true)
	signal(c.wanted)
}

// Invalidate reports that DDL has committed. Snapshot returns nil until a load
// that begins after this call has finished. It never waits for I/O.
func (c *Catalog) Invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.epoch++
	c.current.Store(nil)
	signal(c.changed)
}

// Close ends any load in progress. Snapshot returns nil from then on.
func (c *Catalog) Close() {
	c.stop()
	<-c.done
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (c *Catalog) run(ctx context.Context) {
	defer close(c.done)
	defer func() { c.loader = loader{} }() // its facts are large, and a closed Catalog may stay reachable
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wanted:
		}
		if c.used.Load() {
			c.maintain(ctx)
			c.current.Store(nil)
		}
	}
}

// maintain keeps the snapshot fresh until it falls out of use.
func (c *Catalog) maintain(ctx context.Context) {
	settle, lastUse := c.timing.minSettle, clock.Now()
	for ctx.Err() == nil {
		if c.used.Swap(false) {
			lastUse = clock.Now()
		} else if clock.Now()-lastUse > c.timing.idle {
			return
		}
		c.refresh(ctx)
		loaded := clock.Now()

		select {
		case <-ctx.Done():
		case <-time.After(min(max(c.timing.refresh, restFactor*c.loader.checkTime), c.timing.idle)):
		case <-c.changed:
			if clock.Now()-loaded > c.timing.maxSettle {
				settle = c.timing.minSettle
			}
			select {
			case <-ctx.Done():
			case <-time.After(settle):
			}
			settle = min(2*settle, c.timing.maxSettle)
		}
	}
}

func (c *Catalog) refresh(ctx context.Context) {
	c.mu.Lock()
	epoch := c.epoch
	select {
	case <-c.changed: // this load covers it
	default:
	}
	c.mu.Unlock()

	snapshot, err := c.load(ctx)
	if err != nil && !c.failing && ctx.Err() == nil {
		c.log.Warn("cannot read the catalog; reads go to the primary, unshared", "error", err)
	}
	c.failing = err != nil

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.epoch == epoch {
		c.current.Store(snapshot)
	}
}

func (c *Catalog) load(ctx context.Context) (*Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timing.timeout)
	defer cancel()
	conn, err := c.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	defer conn.Close(ctx)
	return c.loader.load(ctx, conn)
}
