package replication

import (
	"context"
	"errors"
	"time"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// A server can send a large transaction in blocks while it is still decoding it,
// mixed with other transactions and with its own rollbacks. Keeping the blocks
// until the commit would need a disk, and take longer than having the server keep
// them. So they are passed straight on for as long as they look like an ordinary
// transaction. At the first sign that they are not, what was delivered is withdrawn
// and the stream starts again without blocks.

// ErrAwaitCommit is for a handler to return during a tentative transaction, to have
// it withdrawn and delivered again if it commits.
var ErrAwaitCommit = errors.New("the transaction must commit before it is delivered")

// errRestart asks for the stream to be started again, with other options.
var errRestart = errors.New("the stream's options have changed")

const (
	// blockKiB is how much the server decodes before it sends a block.
	blockKiB = 4 << 10
	// longestStall bounds how long an idle transaction can keep a handler's open.
	longestStall = 10 * time.Second
	// firstRest is how long a stream must be quiet before blocks are asked for again.
	// It doubles until a tentative transaction commits.
	firstRest = time.Minute
)

// blocks is the dispatcher's state for transactions that arrive in blocks.
type blocks struct {
	// wanted says whether a new stream is to ask for them.
	wanted bool
	// xid is that of the block being read, or 0 between blocks.
	xid  uint32
	rest time.Duration

	// No event has followed the one with this XID and number since quietSince.
	lastXID    uint32
	lastSeq    uint64
	quietSince time.Time
}

func (d *dispatcher) inBlock() bool { return d.blocks.xid != 0 }

func (d *dispatcher) tentative() bool { return d.state != txNone && d.tx.Tentative }

// dispatchBlocks is dispatch for a stream that may have blocks.
func (d *dispatcher) dispatchBlocks(ctx context.Context, data []byte) error {
	switch kind := pgoutput.KindOf(data); kind {
	case pgoutput.KindStreamStart:
		m, err := pgoutput.DecodeStreamStart(data)
		d.blocks.xid = m.XID
		return err
	case pgoutput.KindStreamStop:
		d.blocks.xid = 0
		return pgoutput.DecodeStreamStop(data)
	case pgoutput.KindStreamAbort:
		m, err := pgoutput.DecodeStreamAbort(data)
		if err == nil && d.tentative() && m.XID == d.tx.XID {
			return ErrAwaitCommit
		}
		return err
	case pgoutput.KindStreamCommit:
		m, err := pgoutput.DecodeStreamCommit(data)
		if err != nil || !d.tentative() || m.XID != d.tx.XID {
			return err // it had nothing for us
		}
		d.tx.Tentative, d.tx.CommitLSN, d.tx.CommitTime = false, m.CommitLSN, m.CommitTime.Time()
		d.blocks.rest = 0
		return d.commit(ctx, m.EndLSN)
	default:
		if !d.admit(kind) {
			return ErrAwaitCommit
		}
		return d.dispatchEvent(ctx, data)
	}
}

// admit reports whether a message can be delivered now, and opens a tentative
// transaction for it if need be. Only rows are: the server does not say which
// savepoint a logical message belongs to, and a TRUNCATE would lock readers out.
func (d *dispatcher) admit(kind pgoutput.Kind) bool {
	if !d.inBlock() {
		return !d.tentative()
	}
	switch kind {
	case pgoutput.KindInsert, pgoutput.KindUpdate, pgoutput.KindDelete, pgoutput.KindRelation, pgoutput.KindType:
		if d.state == txNone {
			d.start(Transaction{XID: d.blocks.xid, Tentative: true})
		}
		return d.tx.Tentative && d.tx.XID == d.blocks.xid
	default:
		return false
	}
}

// checkQuiet gives up on a tentative transaction that has stalled, and asks for
// blocks again once nothing is likely to come between them.
func (d *dispatcher) checkQuiet(now time.Time) error {
	b := &d.blocks
	if b.quietSince.IsZero() || b.lastXID != d.tx.XID || b.lastSeq != d.seq {
		b.lastXID, b.lastSeq, b.quietSince = d.tx.XID, d.seq, now
	}
	switch quiet := now.Sub(b.quietSince); {
	case d.tentative() && quiet > longestStall:
		return ErrAwaitCommit
	case !b.wanted && d.state == txNone && quiet > b.rest:
		b.wanted = true
		return errRestart
	}
	return nil
}

// blamesBlock reports whether a failure may lie in a row that never commits, and
// the slot is still there to find out. The server drops a temporary one as it fails.
func (d *dispatcher) blamesBlock(err error) bool {
	return d.inBlock() && (errors.Is(err, ErrPartialInsert) || d.opts.Slot != "" && sqlState(err) != "" && !transient(err))
}

// endStream withdraws any tentative transaction. It takes the error that ended
// the stream, and returns the one to act on.
func (d *dispatcher) endStream(ctx context.Context, cause error) error {
	failed, inHandler := errors.AsType[handlerError](cause)
	doubtful := !inHandler && d.blamesBlock(cause)
	d.blocks.xid, d.blocks.quietSince = 0, time.Time{}
	switch {
	case doubtful, errors.Is(cause, ErrAwaitCommit), d.tentative() && errors.Is(failed.error, ErrAwaitCommit):
		d.blocks.wanted, d.blocks.rest = false, max(firstRest, 2*d.blocks.rest)
		cause = errRestart
	case inHandler || ctx.Err() != nil:
		return cause
	}
	if !d.tentative() {
		return cause
	}
	begun := d.state == txBegun
	if d.state = txNone; begun {
		for _, rel := range d.relations {
			rel.announced = false // the handler may undo, or have refused, what it was told
		}
		if err := d.opts.Withdraw(ctx, &d.tx); err != nil {
			return handlerError{err}
		}
	}
	return cause
}
