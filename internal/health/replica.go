package health

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// UnknownLag is the lag of a replica that has not been seen to reach any
// position of the primary's. It exceeds every limit.
const UnknownLag time.Duration = math.MaxInt64

var (
	errNotInRecovery = errors.New("it is not in recovery")
	errOtherSystem   = errors.New("its system identifier is not the primary's")
	errDiverged      = errors.New("it has replayed WAL that the primary does not have")
)

// A Replica is the monitor's view of one replica. Its methods take no lock.
type Replica struct {
	healthy    atomic.Bool
	caughtUpTo atomic.Int64
	currentAt  atomic.Int64 // like caughtUpTo, for the WAL that could be sent

	// The rest belongs to the polling goroutine.
	probe  probe
	wal    *history
	log    *slog.Logger
	warned bool
	system string
	fork   forkCheck
}

// Healthy reports whether the replica answers, is in recovery, and as far as
// can be told follows this primary. It says nothing of lag.
func (r *Replica) Healthy() bool { return r.healthy.Load() }

// CaughtUpTo returns an instant of [clock.Now] such that the replica has
// replayed every write acknowledged before it. It is zero if none is known, and
// goes back to that when the replica fails.
func (r *Replica) CaughtUpTo() time.Duration { return time.Duration(r.caughtUpTo.Load()) }

// Lag returns how long ago the replica was last known to have all that the
// primary had flushed, or [UnknownLag]. It is an upper bound: up to two polling
// intervals for a replica that keeps up, and growing while the primary is down.
func (r *Replica) Lag() time.Duration {
	at := time.Duration(r.currentAt.Load())
	if at == 0 {
		return UnknownLag
	}
	return clock.Now() - at
}

func (r *Replica) poll(ctx context.Context, fresh bool) (err error) {
	if fresh {
		// It may have restarted from an earlier point, or be another host.
		r.forget()
		r.fork = forkCheck{}
		if r.system, err = r.probe.systemID(ctx); err != nil {
			return err
		}
	}
	row, err := r.probe.row(ctx, 2, "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.pg_last_wal_replay_lsn()")
	if err != nil {
		return err
	}
	if row[0] != "t" {
		r.fail(errNotInRecovery)
		return nil
	}
	replayed, err := parseLSN(row[1])
	if err != nil {
		return err
	}
	r.judge(replayed, clock.Now())
	return nil
}

// judge publishes what follows from a position that was replayed by now.
func (r *Replica) judge(replayed lsn, now time.Duration) {
	s := r.wal.standing(replayed)
	if r.system != "" && s.lineage.system != "" && r.system != s.lineage.system {
		r.fail(errOtherSystem)
		return
	}
	r.fork.observe(s, replayed, now)
	if r.fork.diverged {
		r.fail(errDiverged)
		return
	}
	if r.fork.cleared {
		r.caughtUpTo.Store(max(r.caughtUpTo.Load(), int64(s.inserted)))
		r.currentAt.Store(max(r.currentAt.Load(), int64(s.flushed)))
	}
	r.healthy.Store(true)
	if r.warned {
		r.warned = false
		r.log.Info("replica is healthy again")
	}
}

func (r *Replica) fail(err error) {
	r.forget()
	if !r.warned {
		r.warned = true
		r.log.Warn("replica failed its health check", "error", err)
	}
}

func (r *Replica) forget() {
	r.healthy.Store(false)
	r.caughtUpTo.Store(0)
	r.currentAt.Store(0)
}

// A forkCheck catches a replica left on the old branch by a failover, whose
// position would pass for caught up. An ordinary role cannot read a replica's
// timeline, but a true follower is never ahead of a later sample of its primary.
// A forked replica that is behind is not caught, and just lags.
type forkCheck struct {
	lineage lineage
	// cleared is set once a position has passed. diverged stays set until the
	// primary changes or the replica restarts, as it must to be rewound.
	cleared, diverged bool
	// position was seen at the instant seen, and awaits a later sample.
	position lsn
	seen     time.Duration
}

func (f *forkCheck) observe(s standing, replayed lsn, now time.Duration) {
	if s.lineage != f.lineage {
		*f = forkCheck{lineage: s.lineage}
	}
	if f.seen != 0 && s.latest.at <= f.seen {
		return
	}
	if f.seen != 0 {
		f.diverged = f.diverged || f.position > s.latest.inserted
	}
	f.cleared = f.cleared || f.seen != 0 || replayed <= s.latest.inserted
	f.position, f.seen = replayed, now
}
