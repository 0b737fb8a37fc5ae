package proxy

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// predecessor is the process that had the listeners before this one. Its
// clients' cancel requests now arrive here, and are passed on one at a time.
// It answers each with a byte once that has taken effect.
type predecessor struct {
	mu   sync.Mutex
	conn net.Conn // nil if there is none, or it has gone
}

func (old *predecessor) cancel(ctx context.Context, pid uint32, secret []byte) {
	old.mu.Lock()
	defer old.mu.Unlock()
	if old.conn == nil || ctx.Err() != nil {
		return
	}
	deadline, _ := ctx.Deadline()
	err := old.conn.SetDeadline(deadline)
	if err == nil {
		_, err = old.conn.Write(codec.AppendCancelRequest(nil, pid, secret))
	}
	if err == nil {
		_, err = io.ReadFull(old.conn, make([]byte, 1))
	}
	if err != nil {
		old.conn.Close()
		old.conn = nil
	}
}

// Succeed passes the cancel requests that the proxy does not know to the
// process that it has taken over from, which calls Precede.
func (p *Proxy) Succeed(old net.Conn) {
	p.predecessor.mu.Lock()
	defer p.predecessor.mu.Unlock()
	p.predecessor.conn = old
	context.AfterFunc(p.ctx, func() { old.Close() })
}

// Precede serves a successor's cancel requests until either process stops.
func (p *Proxy) Precede(successor net.Conn) {
	defer successor.Close()
	defer context.AfterFunc(p.ctx, func() { successor.Close() })()
	in := wire.Reader{From: successor}
	for {
		packet, err := wire.Next(&in, codec.NextStartupPacket)
		if err != nil {
			return
		}
		if key, err := codec.DecodeCancelRequest(packet.Body()); err == nil {
			p.cancel(p.ctx, key.ProcessID, key.SecretKey)
		}
		if _, err := successor.Write([]byte{0}); err != nil {
			return
		}
	}
}
