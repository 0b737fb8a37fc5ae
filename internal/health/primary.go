package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// A State is what the monitor makes of the primary.
type State uint32

const (
	// Unknown is a server not yet polled, or one that turns the monitor away,
	// as for a wrong password or too many connections.
	Unknown State = iota
	// Up is a server that answers and is not in recovery.
	Up
	// Down is a server that is unreachable, frozen, starting or stopping.
	Down
	// Standby is a server that answers but is in recovery.
	Standby
)

func (s State) String() string { return [...]string{"unknown", "up", "down", "standby"}[s] }

const (
	// standbyRedial is how often to look past a standby for a real primary.
	standbyRedial = 2 * time.Second
	// flushPatience is how long WAL may stay unflushed before a nudge. The WAL
	// writer's own round takes 200 ms by default.
	flushPatience = 500 * time.Millisecond
)

type primary struct {
	state    atomic.Uint32
	probe    probe
	wal      *history // nil if there are no replicas
	onChange func(State)
	log      *slog.Logger

	warned    bool // the last poll failed, and the log says so
	connected time.Duration
	started   string // when the server did, which tells one run from another
	// standalone is set for a server with no notion of recovery, such as a
	// streaming engine that speaks the protocol.
	standalone bool
	lineage    lineage // zero until read on this connection
	geometry   geometry
	awaited    sample // the oldest position not yet flushed
}

func (p *primary) poll(ctx context.Context, fresh bool) error {
	if fresh {
		if err := p.greet(ctx); err != nil {
			return err
		}
	}
	standby, err := p.inRecovery(ctx)
	if err != nil {
		return err
	}
	if standby {
		if p.set(Standby, nil) || clock.Now()-p.connected > standbyRedial {
			p.probe.hangUp()
		}
		return nil
	}
	if p.wal != nil {
		if err := p.sample(ctx); err != nil {
			return err
		}
	}
	p.set(Up, nil)
	return nil
}

func (p *primary) greet(ctx context.Context) error {
	p.connected, p.lineage, p.awaited, p.standalone = clock.Now(), lineage{}, sample{}, false
	started, err := p.probe.optional(ctx, "pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())")
	if err != nil {
		return err
	}
	if started != p.started && State(p.state.Load()) == Up {
		p.set(Down, errors.New("the server has restarted or been replaced"))
	}
	p.started = started
	return nil
}

func (p *primary) inRecovery(ctx context.Context) (bool, error) {
	switch {
	case p.lineage != lineage{}:
		return false, nil // a primary cannot enter recovery and keep a connection
	case p.standalone:
		_, err := p.probe.optional(ctx, "1")
		return false, err
	}
	answer, err := p.probe.optional(ctx, "pg_catalog.pg_is_in_recovery()")
	p.standalone = answer == ""
	return answer == "t", err
}

// describe reads what stays the same for as long as a primary runs.
func (p *primary) describe(ctx context.Context) error {
	system, err := p.probe.systemID(ctx)
	if err != nil {
		return err
	}
	row, err := p.probe.row(ctx, 3, `SELECT
		pg_catalog.substr(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_insert_lsn()), 1, 8),
		pg_catalog.current_setting('wal_block_size'),
		pg_catalog.pg_size_bytes(pg_catalog.current_setting('wal_segment_size'))`)
	if err != nil {
		return err
	}
	page, pageErr := strconv.ParseUint(row[1], 10, 64)
	segment, segmentErr := strconv.ParseUint(row[2], 10, 64)
	if pageErr != nil || segmentErr != nil || page == 0 || segment == 0 {
		return fmt.Errorf("expected WAL page and segment sizes, got %q and %q", row[1], row[2])
	}
	p.lineage, p.geometry = lineage{system, row[0]}, geometry{lsn(page), lsn(segment)}
	return nil
}

func (p *primary) sample(ctx context.Context) error {
	if p.lineage == (lineage{}) {
		if err := p.describe(ctx); err != nil {
			return err
		}
	}
	// The clock is read first: what was acknowledged by then is in the answer.
	s := sample{at: clock.Now()}
	row, err := p.probe.row(ctx, 2, "SELECT pg_catalog.pg_current_wal_flush_lsn(), pg_catalog.pg_current_wal_insert_lsn()")
	if err != nil {
		return err
	}
	if s.flushed, err = parseLSN(row[0]); err != nil {
		return err
	}
	if s.inserted, err = parseLSN(row[1]); err != nil {
		return err
	}
	s.inserted = p.geometry.recordEnd(s.inserted)
	p.wal.add(p.lineage, s)
	return p.nudge(ctx, s)
}

// nudge gets lingering WAL flushed, and so sent. On a quiet primary a record
// with no commit after it, such as a read's page pruning, can wait 15 s or more,
// and no replica could be shown to be current until then. An empty transaction
// with an ID is the least that any role can commit.
func (p *primary) nudge(ctx context.Context, s sample) error {
	if s.flushed >= p.awaited.inserted {
		p.awaited = s
	}
	if s.at-p.awaited.at < flushPatience {
		return nil
	}
	p.awaited = s
	_, err := p.probe.optional(ctx, "pg_catalog.txid_current()")
	return err
}

func (p *primary) fail(err error) {
	// Class 57 is a server going down or coming up. Any other error is an answer.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && !strings.HasPrefix(refusal.Code, "57") {
		p.set(Unknown, err)
		return
	}
	p.set(Down, err)
}

// set records the state, and reports whether it is new.
func (p *primary) set(state State, cause error) bool {
	old := State(p.state.Swap(uint32(state)))
	switch {
	case cause != nil && (state != old || !p.warned):
		p.log.Warn("primary failed its health check", "state", state, "error", cause)
	case state != old && (p.warned || old != Unknown || state != Up):
		p.log.Info("primary changed state", "state", state)
	}
	p.warned = cause != nil
	if state != old && p.onChange != nil {
		p.onChange(state)
	}
	return state != old
}
