package replication

import (
	"net"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

const (
	// confirmInterval is how soon a newly confirmed position is reported.
	confirmInterval = 100 * time.Millisecond
	// maxHeartbeat is the longest that the server goes without hearing from us.
	maxHeartbeat = 10 * time.Second
)

// feedback reports positions from a goroutine of its own, so that the server
// hears from us however long the handler takes.
type feedback struct {
	conn       net.Conn
	progress   *progress
	requested  chan struct{}
	stop, done chan struct{}
}

func startFeedback(conn net.Conn, p *progress, opts streamOptions) *feedback {
	f := &feedback{
		conn: conn, progress: p,
		requested: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	heartbeat := min(maxHeartbeat, opts.timeout/4)
	if opts.senderTimeout > 0 {
		heartbeat = min(heartbeat, opts.senderTimeout/4)
	}
	go f.run(max(heartbeat, time.Millisecond))
	return f
}

// run ends at a write error without a word, since the reader will see it too.
func (f *feedback) run(heartbeat time.Duration) {
	defer close(f.done)
	confirms, heartbeats := time.Tick(confirmInterval), time.Tick(heartbeat)
	var reported LSN
	for err := error(nil); err == nil; {
		select {
		case <-f.stop:
			return
		case <-f.requested:
			reported, err = f.report(false)
		case <-heartbeats:
			// Asking for an answer is what tells a quiet server from a dead one.
			reported, err = f.report(true)
		case <-confirms:
			if _, confirmed := f.progress.positions(); confirmed != reported {
				reported, err = f.report(false)
			}
		}
	}
}

func (f *feedback) reply() {
	select {
	case f.requested <- struct{}{}:
	default:
	}
}

func (f *feedback) report(wantReply bool) (LSN, error) {
	read, confirmed := f.progress.positions()
	_, err := f.conn.Write(codec.AppendCopyData(nil, pgoutput.AppendStatusUpdate(nil, pgoutput.StatusUpdate{
		Written: max(read, confirmed), Flushed: confirmed, Applied: confirmed,
		SendTime: pgoutput.NewTimestamp(time.Now()), ReplyRequested: wantReply,
	})))
	return confirmed, err
}

// finish sends a last report and asks the server to hang up.
func (f *feedback) finish() error {
	close(f.stop)
	<-f.done
	if _, err := f.report(false); err != nil {
		return err
	}
	_, err := f.conn.Write(codec.AppendTerminate(nil))
	return err
}
