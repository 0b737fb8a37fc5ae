package proxy

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"io"
	"net"
	"sync"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/loop"
)

// Protocol 3.0 has a secret of four bytes, and 3.2 one as long as a server's.
const (
	shortSecret = 4
	longSecret  = 32
)

// cancelKey is a process id and the start of a secret, whose first byte is the
// instance's id if there is one.
type cancelKey struct {
	pid    uint32
	secret [shortSecret]byte
}

// cancelKeys finds a session from any loop or login goroutine.
type cancelKeys struct {
	mu       sync.Mutex
	sessions map[cancelKey]*session
}

// register gives the session a key. A pid of 0 asks for one that no process has.
func (k *cancelKeys) register(s *session, pid uint32, long bool, instance int) {
	if long {
		s.info.moreSecret = new([longSecret - shortSecret]byte)
		_, _ = rand.Read(s.info.moreSecret[:])
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		var random [8]byte
		_, _ = rand.Read(random[:])
		s.info.key = cancelKey{pid, [shortSecret]byte(random[4:])}
		if pid == 0 {
			s.info.key.pid = binary.BigEndian.Uint32(random[:])>>2 | 1<<30
		}
		if instance != 0 {
			s.info.key.secret[0] = byte(instance)
		}
		if k.sessions[s.info.key] == nil {
			k.sessions[s.info.key] = s
			return
		}
	}
}

func (k *cancelKeys) unregister(s *session) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.sessions, s.info.key)
}

func (k *cancelKeys) find(pid uint32, secret []byte) *session {
	k.mu.Lock()
	s := k.sessions[cancelKey{pid, [shortSecret]byte(secret)}]
	k.mu.Unlock()
	if s == nil || subtle.ConstantTimeCompare(s.info.secret(), secret) != 1 {
		return nil
	}
	return s
}

func (c *clientInfo) secret() []byte {
	if c.moreSecret == nil {
		return c.key.secret[:]
	}
	return append(c.key.secret[:], c.moreSecret[:]...)
}

// cancel serves a cancel request. It returns when that has taken effect, as
// clients count on their next statement being safe once they are hung up on.
func (p *Proxy) cancel(ctx context.Context, pid uint32, secret []byte) {
	if len(secret) < shortSecret {
		return
	}
	ctx, stop := context.WithTimeout(ctx, cancelTimeout)
	defer stop()
	cfg := p.config()
	if peer, ok := cfg.Peers[int(secret[0])]; ok && int(secret[0]) != cfg.Instance {
		if err := forwardCancel(ctx, peer.Network, peer.Address, pid, secret); err != nil {
			p.log.Warn("cannot forward a cancel request", "peer", peer.Address, "error", err)
		}
		return
	}
	if s := p.keys.find(pid, secret); s != nil {
		s.worker.loop.Post(loop.Func(func() { s.cancel(stop) }))
		<-ctx.Done()
	} else {
		p.predecessor.cancel(ctx, pid, secret)
	}
}

func forwardCancel(ctx context.Context, network, address string, pid uint32, secret []byte) error {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(codec.AppendCancelRequest(nil, pid, secret)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// cancel stops what the client is waiting for, and then calls done.
func (s *session) cancel(done func()) {
	switch b := s.active; {
	case s.read.flight != nil:
		s.read.flight.cancel(s, done)
		return
	case s.phase == acquiring || s.phase == regaining || s.phase == flying:
		s.interrupt()
	case s.phase == intercepting:
		s.job.cancel()
	case s.phase != settling && s.phase != ended && b != nil && !b.requests.empty():
		b.cancel(done)
		return
	}
	done()
}

// interrupt answers a request that no server is running as a cancelled one.
func (s *session) interrupt() {
	s.stopWaiting()
	s.refuse(errCanceled)
	s.resume()
}
