// Package tail prints a database's changes as JSON lines.
package tail

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/replication"
)

// Options configures [Run].
type Options struct {
	// Subscription's Format and ManualConfirm are set by Run.
	Subscription replication.Options
	// Transactions adds a line for each begin and commit.
	Transactions bool
	// Until, if set, stops after the transactions that committed before it.
	Until replication.LSN
}

// stopGrace is how long a cancelled Run may take to reach the end of a
// transaction, so that the next run need repeat nothing.
const stopGrace = 500 * time.Millisecond

var errStop = errors.New("stop")

// Run prints changes to out, and confirms each transaction once it is written.
// It returns nil when ctx ends, out's reader goes away or Until is reached.
func Run(ctx context.Context, config *pgconn.Config, opts Options, out io.Writer) error {
	opts.Subscription.Format = replication.FormatText
	opts.Subscription.ManualConfirm = true
	subscriber := replication.NewSubscriber(config, opts.Subscription)

	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()

	err := subscriber.Run(running, newPrinter(newOutput(out, subscriber.Confirm), opts, ctx.Done()))
	if errors.Is(err, errStop) || errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// readerGone turns the error of a closed pipe into a request to stop.
func readerGone(err error) error {
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe) {
		return errStop
	}
	return err
}
