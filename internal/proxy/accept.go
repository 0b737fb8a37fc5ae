package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
)

const (
	// acceptPause is the wait after accept fails, as it does for want of descriptors.
	acceptPause = 20 * time.Millisecond
	// farewellTime bounds the sending of a refusal.
	farewellTime = time.Second
)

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
	defer p.accepting.Add(-1)
	for failing := false; ; {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err == nil:
			p.receive(conn)
		case !p.lobby.evict(false, errCrowdedOut):
			if !failing {
				p.log.Warn("cannot accept connections", "error", err)
			}
			time.Sleep(acceptPause)
		}
		failing = err != nil
	}
}

// receive starts a login once the lobby has room. Meanwhile others wait in the
// kernel's queue, where they take no descriptor.
func (p *Proxy) receive(conn net.Conn) {
	ctx, dismiss := context.WithCancelCause(p.ctx)
	v := &visitor{Conn: conn, dismiss: dismiss, gone: make(chan struct{})}
	for !p.lobby.enter(v, p.budget.strangers(p.config(), int(p.clients.Load()))) {
		if !p.lobby.evict(false, errCrowdedOut) {
			time.Sleep(pollInterval)
		}
	}
	limit := p.config().Limits.LoginTimeout
	v.timeout = time.AfterFunc(limit, func() { dismiss(errLoginTimeout(limit)) })
	p.background.Go(func() { p.serveLogin(ctx, v) })
}

func errLoginTimeout(limit time.Duration) *pgconn.PgError {
	return pgerr.New(pgerr.QueryCanceled, "canceling authentication due to timeout",
		fmt.Sprintf("The proxy's limits.login_timeout is %s.", limit))
}

// serveLogin takes a connection as far as an event loop, or refuses it.
func (p *Proxy) serveLogin(ctx context.Context, v *visitor) {
	defer func() {
		if cause := recover(); cause != nil {
			p.log.Error("recovered from a panic", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
		}
		v.timeout.Stop()
		v.dismiss(nil)
		v.Close() // a loop that takes the connection has a duplicate
		p.lobby.leave(v)
	}()
	defer context.AfterFunc(ctx, func() {
		now := time.Now()
		_, _ = v.SetReadDeadline(now), v.SetWriteDeadline(now.Add(farewellTime)) // they fail only once it is closed
	})()

	client, err := p.current.Load().gate.Greet(loop.Wrap(v))
	switch {
	case err != nil:
	case client.Cancel != nil:
		p.cancel(ctx, client.Cancel.PID, client.Cancel.Secret)
	default:
		err = p.admit(ctx, v, client)
	}
	if err != nil {
		p.turnAway(client, cmp.Or(context.Cause(ctx), err))
	}
}

// turnAway tells a client why its login has failed, if it can be told.
func (p *Proxy) turnAway(client *login.Client, err error) {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	level := slog.LevelInfo
	if !ok || refusal == errCrowdedOut { // as port scans and health checks cause by the thousand
		level = slog.LevelDebug
	}
	if ok && refusal.Code == pgerr.InvalidParameterValue {
		err = errors.New("a start-up parameter has an invalid value") // which the server's message quotes
	}
	p.log.Log(p.ctx, level, "login refused", "client", client.Addr.String(), "user", client.User, "database", client.Database, "error", err)
	if ok {
		p.mu.Lock()
		p.refusals[refusal.Code]++
		p.mu.Unlock()
		refusal = pgerr.WithSeverity(refusal, "FATAL")
		if refusal.Code == pgerr.InvalidCatalogName && slices.Contains(consoleNames, client.Database) {
			refusal.Hint = "The proxy's console is for the users in its admin.users."
		}
		_, _ = client.Net.Write(pgerr.Append(nil, refusal))
	}
}

// admit counts a client, holds it through any pause, and logs it in.
func (p *Proxy) admit(ctx context.Context, v *visitor, client *login.Client) (err error) {
	if g := p.current.Load(); wantsConsole(g.config, client) {
		g.users.Add(1)
		defer g.users.Add(-1)
		return p.admitToConsole(ctx, g, client)
	}
	count := int(p.clients.Add(1))
	defer func() {
		if err != nil {
			p.clients.Add(-1)
		}
	}()
	if cfg := p.config(); count > p.budget.clients(cfg) && !p.lobby.evict(true, errCrowdedOut) {
		return p.budget.errFull(cfg)
	}
	p.lobby.count(v)

	for {
		g := p.current.Load()
		key := profileKey{
			generation:  g,
			identity:    identity{client.User, client.Database, state.NewSettings(client.Fixed).Key()},
			pooled:      g.pools(client),
			replication: client.Replication,
		}
		servers, tracked, err := key.plan()
		if err != nil {
			return err
		}
		home := g.servers[servers[0]]
		target := login.Target{Server: home.primary.upstream, NeedsCredential: tracked, Wrap: loop.Wrap}
		// Before the password, since checking that may take the server. A pause
		// is often for a reload, so after one the plan is made again.
		if waited, err := p.awaitResume(ctx, v, target.Server.Database(client.Database)); err != nil {
			return err
		} else if waited {
			continue
		}
		// A client that has not been asked for its password can still try a server's successor.
		written := v.written
		if err = p.logIn(ctx, v, client, key, target); err == nil || !home.retired() || v.written != written || ctx.Err() != nil {
			return err
		}
	}
}

// logIn checks a client and gives it to a loop.
func (p *Proxy) logIn(ctx context.Context, v *visitor, client *login.Client, key profileKey, home login.Target) error {
	g := key.generation
	g.users.Add(1)
	defer g.users.Add(-1)
	grant, err := g.gate.Authenticate(ctx, client, home)
	if err != nil {
		return err
	}
	if !key.pooled && grant.Relayed == nil { // a pause may have begun, and no pool would hold this client
		if _, err := p.awaitResume(ctx, v, home.Server.Database(client.Database)); err != nil {
			return err
		}
	}
	pr, err := p.join(key, client.Fixed, grant.Credential, true)
	if err != nil {
		return err
	}
	if err = p.newSession(pr).open(ctx, client, grant); err != nil {
		p.leave(pr)
	}
	return err
}

func (p *Proxy) newSession(pr *profile) *session {
	return &session{
		worker: p.nextWorker(), profile: pr, status: codec.TxIdle,
		framer: codec.NewFrontendFramer(codec.MaxBody), info: clientInfo{connected: clock.Now()},
	}
}

// open gets the session what it needs from a server, and starts it on its loop.
func (s *session) open(ctx context.Context, client *login.Client, grant login.Grant) (err error) {
	home := s.profile.home.primary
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
	if err = s.moveToLoop(client, own, hello); err != nil && own != nil {
		own.conn.Close()
		home.unreserve()
	}
	return err
}

// moveToLoop hands over the client's connection, and its own to a server if it has one.
func (s *session) moveToLoop(client *login.Client, own *serverConn, hello *greeting) (err error) {
	s.startup, s.settings, s.told = hello.settings, hello.settings, hello.reported
	if addr, ok := client.Addr.(*net.TCPAddr); ok {
		s.info.addr = addr.AddrPort()
	}
	_, s.info.tls = client.Net.(*tls.Conn)
	if s.conn, err = loop.Adopt(client.Net, client.Rest()); err != nil {
		s.worker.proxy.log.Warn("cannot serve a client", "client", client.Addr.String(), "error", err)
		return err
	}
	long := client.Minor >= codec.Version32.Minor() && hello.reported.HasLongCancelKeys()
	if !s.worker.loop.Post(loop.Func(func() { s.start(own, hello, long) })) {
		s.conn.Close()
		return errStopped
	}
	return nil
}

// connectPrivate returns the connection that a client in session mode starts with.
func (p *connPool) connectPrivate(client *login.Client, grant login.Grant) (conn *serverConn, err error) {
	if grant.Relayed == nil {
		conn, err = p.connectOwn(client.Params, grant.Credential)
	} else if err = p.withRoom(p.reserve); err == nil {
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
			s.activate(b, false)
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
