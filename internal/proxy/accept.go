package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
)

// acceptPause is the wait after accept fails, as it does for want of descriptors.
const acceptPause = 20 * time.Millisecond

// clientInfo is what is known of a client from its login. It never changes.
type clientInfo struct {
	// addr is not valid for a client on a Unix socket.
	addr       netip.AddrPort
	connected  time.Duration
	key        cancelKey
	moreSecret *[longSecret - shortSecret]byte
	tls        bool
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		if err := p.lobby.enter(p.ctx); err != nil {
			return
		}
		conn, err := listener.Accept()
		if err == nil {
			p.background.Go(func() { p.serveLogin(conn) })
			continue
		}
		p.lobby.leave()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		p.log.Warn("cannot accept a connection", "error", err)
		time.Sleep(acceptPause)
	}
}

// serveLogin takes a connection as far as an event loop, or refuses it.
func (p *Proxy) serveLogin(conn net.Conn) {
	g := p.current.Load()
	g.users.Add(1)
	deadline := time.Now().Add(g.config.Limits.LoginTimeout)
	ctx, stop := context.WithDeadline(p.ctx, deadline)
	defer func() {
		if cause := recover(); cause != nil {
			p.log.Error("recovered from a panic", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
		}
		stop()
		g.users.Add(-1)
		p.lobby.leave()
	}()
	defer conn.Close() // a loop that takes the connection has a duplicate
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	client, err := g.gate.Greet(loop.Wrap(conn))
	if err == nil && client.Cancel != nil {
		p.cancel(ctx, client.Cancel.PID, client.Cancel.Secret)
		return
	}
	if err == nil {
		err = p.admit(ctx, g, client)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		p.mu.Lock()
		p.refusals[refusal.Code]++
		p.mu.Unlock()
		p.log.Info("login refused", "client", client.Addr, "user", client.User, "database", client.Database, "error", err)
		_, _ = client.Net.Write(pgerr.Append(nil, pgerr.WithSeverity(refusal, "FATAL")))
	}
}

// admit checks a client and gives it to a loop.
func (p *Proxy) admit(ctx context.Context, g *generation, client *login.Client) (err error) {
	count := int(p.clients.Add(1))
	defer func() {
		if err != nil {
			p.clients.Add(-1)
		}
	}()
	if limit := min(g.config.Limits.Clients, p.maxClients); count > limit {
		return errTooMany("clients", limit, "limits.clients, and the limit on open files,")
	}

	key := profileKey{
		generation:  g,
		identity:    identity{client.User, client.Database, state.NewSettings(client.Fixed).Key()},
		pooled:      g.config.Pool.Mode == config.Transaction && !client.Replication,
		replication: client.Replication,
	}
	servers, tracked, err := key.plan()
	if err != nil {
		return err
	}
	home := g.servers[servers[0]]
	grant, err := g.gate.Authenticate(ctx, client, login.Target{Server: home.primary.upstream, NeedsCredential: tracked, Wrap: loop.Wrap})
	if err != nil {
		return err
	}
	pr, err := p.join(key, client.Fixed, grant.Credential)
	if err != nil {
		return err
	}

	s := &session{
		worker: p.nextWorker(), profile: pr, status: codec.TxIdle,
		framer: codec.NewFrontendFramer(codec.MaxBody), info: clientInfo{connected: clock.Now()},
	}
	if err = s.open(ctx, client, grant); err != nil {
		p.leave(pr)
	}
	return err
}

// open gets the session what it needs from a server, and starts it on its loop.
func (s *session) open(ctx context.Context, client *login.Client, grant login.Grant) (err error) {
	p, home := s.worker.proxy, s.profile.home.primary
	var own *serverConn
	var hello *greeting
	if s.profile.pooled {
		hello, err = home.greet(ctx, client, grant.Relayed)
	} else if own, err = home.connectPrivate(client, grant); err == nil {
		// The server has the start-up settings itself, and RESET finds them there.
		hello = &greeting{settings: state.NoSettings, reported: own.reported, notices: own.notices}
		s.private = &privateLogin{client.Params, grant.Credential}
	}
	if err != nil {
		return err
	}
	s.startup, s.settings, s.told = hello.settings, hello.settings, hello.reported

	if addr, ok := client.Addr.(*net.TCPAddr); ok {
		s.info.addr = addr.AddrPort()
	}
	_, s.info.tls = client.Net.(*tls.Conn)
	if s.conn, err = loop.Adopt(client.Net, client.Rest()); err != nil {
		p.log.Warn("cannot serve a client", "client", client.Addr, "error", err)
	} else if long := client.Minor >= codec.Version32.Minor(); !s.worker.loop.Post(loop.Func(func() { s.start(own, hello, long) })) {
		s.conn.Close()
		err = errStopped
	}
	if err != nil && own != nil {
		own.conn.Close()
		home.unreserve()
	}
	return err
}

// connectPrivate returns the connection that a client in session mode starts with.
func (p *connPool) connectPrivate(client *login.Client, grant login.Grant) (conn *serverConn, err error) {
	if grant.Relayed == nil {
		conn, err = p.connect(client.Params, grant.Credential)
	} else if err = p.reserve(); err == nil {
		conn, err = p.takeOver(grant.Relayed, 0)
	} else {
		grant.Relayed.Net.Close()
	}
	if err != nil {
		return nil, errConnect(p.node.server.name, err)
	}
	return conn, nil
}

// start ends the login, on the session's loop.
func (s *session) start(own *serverConn, hello *greeting, longKey bool) {
	w := s.worker
	s.id = w.newID()
	w.add(s)
	w.loop.Attach(s.conn, s)

	var pid uint32
	if own != nil {
		b := w.adopt(s.profile.home.primary, own)
		b.private, pid = true, own.key.PID
		if s.profile.tracked {
			s.putAway(b)
		} else {
			s.activate(b)
			s.private = nil
		}
	}
	w.proxy.keys.register(s, pid, longKey, w.proxy.config().Instance)

	out := s.conn.Out()
	out.B = codec.AppendAuthenticationOK(out.B)
	for _, notice := range hello.notices {
		out.B = append(out.B, notice...)
	}
	out.B = append(out.B, s.told.Messages()...)
	out.B = codec.AppendBackendKeyData(out.B, s.info.key.pid, s.info.secret())
	s.sendReady()
}

// forget is the counterpart of admit and start.
func (p *Proxy) forget(s *session) {
	p.keys.unregister(s)
	p.leave(s.profile)
	p.clients.Add(-1)
}

// lobby bounds the connections that have yet to log in. More wait in the
// kernel's queue, where they take no descriptor from the servers' share.
type lobby chan struct{}

func (l lobby) enter(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lobby) leave() { <-l }
