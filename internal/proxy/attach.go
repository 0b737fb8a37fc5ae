package proxy

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/upstream"
	"github.com/pgshunt/pgshunt/router"
)

// privateLogin is what a client in session mode opens further connections with.
type privateLogin struct {
	params     []upstream.Param
	credential upstream.Credential
}

// route returns where a text goes, or nil if it follows the client.
func (s *session) route(sh *shape) (*target, *pgconn.PgError) {
	if sh.command.FollowsClient() {
		return nil, nil
	}
	t := s.profile.routes[sh.command]
	if t == nil {
		return nil, errNoRoute(sh.command)
	}
	for i := 1; i < len(sh.Statements); i++ {
		command := sh.Statements[i].Command
		switch other := s.profile.routes[command]; {
		case command.FollowsClient():
		case other == nil:
			return nil, errNoRoute(command)
		case other != t:
			return nil, errSpansServers(t, other)
		}
	}
	return t, nil
}

// routeHere is route, checked against the connection in use, and never nil
// unless the session must wait or has refused the message.
func (s *session) routeHere(sh *shape) *target {
	t, err := s.route(sh)
	switch b := s.active; {
	case err != nil:
		s.refuse(err)
		return nil
	case b != nil && (t == nil || t.server == b.pool.node.server):
		return s.targetOf(b)
	case b != nil:
		// Once the server has answered, the connection has either been let go
		// or is in a transaction that cannot move.
		if s.drained() {
			s.refuse(errSpansServers(s.targetOf(b), t))
		}
		return nil
	case t != nil:
		return t
	}
	var holder *backend
	switch sh.command {
	case router.Fetch, router.Move, router.Close:
		holder = s.holder(state.HeldCursors)
	case router.Deallocate:
		holder = s.holder(state.SQLPrepared)
	}
	if holder != nil {
		return s.targetOf(holder)
	}
	return s.profile.home
}

func (s *session) targetOf(b *backend) *target {
	if b.pool.node.server == s.profile.home.server {
		return s.profile.home
	}
	return s.profile.targets[b.pool.node.server.name]
}

// holder returns the connection that is kept for the given reason, or nil.
func (s *session) holder(pin state.Pins) *backend {
	for _, b := range s.held {
		if b.pins&pin != 0 {
			return b
		}
	}
	return nil
}

// enter makes the active connection one that can take the text. It reports
// false if the session must wait, or has refused the message.
func (s *session) enter(sh *shape) bool { return s.enterBatch(sh, false) }

// enterBatch is enter for the start of a batch, of which whole says that it has
// all come and runs just this text.
func (s *session) enterBatch(sh *shape, whole bool) bool {
	t := s.routeHere(sh)
	if t == nil || s.active != nil {
		return t != nil
	}
	n := need{pool: t.primary, settings: s.settings, since: clock.Now()}
	if s.begin != nil && s.begin.Effects&router.ReadOnlyBegin != 0 && !s.pinned() && sh.plainRead(t) {
		n.pool = s.readPool(t, n.since)
	}
	if sh.Effects&router.ReadsSequence != 0 {
		n.prefer = s.lastWriter
	}
	// Discarding fixes the snapshot, so the text must be about to do that too, and
	// without a wait. Outside a block no Query may follow it: see backend.expect.
	if s.begin != nil {
		whole = !s.begin.deferrable
	}
	s.read.pool = n.pool
	s.inlineDiscard = whole && sh.takesSnapshot() && !s.settings.Has("default_transaction_deferrable")
	b, c := s.obtain(n, s)
	if b == nil {
		s.claim, s.phase = c, acquiring
		return false
	}
	s.activate(b, s.inlineDiscard)
	return true
}

// readPool picks the less loaded of the replicas that have the client's writes,
// or else the primary.
func (s *session) readPool(t *target, now time.Duration) *connPool {
	best := t.primary
	if len(t.replicas) == 0 || s.read.fallback != anywhere {
		return best
	}
	first := rand.IntN(len(t.replicas)) // so that ties do not all go one way
	for i := range t.replicas {
		p := t.replicas[(first+i)%len(t.replicas)]
		if p.node.hasWritesUpTo(s.lastWrite, now) && (best == t.primary || p.node.load.Load() < best.node.load.Load()) {
			best = p
		}
	}
	return best
}

// obtain returns a connection with the client's settings, or else a claim on
// one: the one that it holds, a new private one, or one from the pool.
func (s *session) obtain(n need, to borrower) (*backend, *claim) {
	if !n.pool.node.server.isPostgres() {
		n.settings = n.settings.Portable()
	}
	i := slices.IndexFunc(s.held, func(b *backend) bool { return b.pool == n.pool })
	if i < 0 && s.profile.pooled {
		return s.worker.acquire(n, to)
	}
	var b *backend
	if i >= 0 {
		b = s.held[i]
		s.held = slices.Delete(s.held, i, i+1)
		if b.settings.Equal(n.settings) {
			return b, nil
		}
	}
	c := s.worker.newClaim(n, to)
	c.holder, c.backend = s.lend(), b
	if b != nil {
		c.restore(b)
	} else {
		go s.dialPrivate(c, n.pool)
	}
	return nil, c
}

func (s *session) dialPrivate(c *claim, p *connPool) {
	conn, err := p.connectOwn(s.private.params, s.private.credential)
	posted := s.worker.loop.Post(loop.Func(func() {
		if err != nil {
			c.deny(errConnect(p.node.server.name, err))
			return
		}
		b := s.worker.adopt(p, conn)
		b.private, b.client, c.backend = true, s, b
		c.arrive(b)
	}))
	if !posted && err == nil {
		conn.conn.Close()
	}
}

// granted implements borrower.
func (s *session) granted(b *backend) {
	s.claim = nil
	if s.read.shape != nil {
		s.flyAlone(b)
		return
	}
	s.activate(b, s.inlineDiscard)
	s.resume()
	b.conn.Hold()
}

// denied implements borrower.
func (s *session) denied(err *pgconn.PgError) {
	s.claim = nil
	if s.read.pool.node.isReplica() {
		s.read.pool.node.shun(clock.Now())
		s.retryRead(primaryOnly)
		return
	}
	s.endRead()
	// Only a new login can mend these. Even RESET would need the settings first.
	if err.Code == pgerr.InvalidPassword || (s.read.pool == s.profile.home.primary && refusesSettings(err.Code)) {
		s.fatal(err)
		return
	}
	s.refuse(err)
	s.resume()
}

// activate sends the client's messages to b from here on. inline is beginLease's.
func (s *session) activate(b *backend, inline bool) {
	s.active, s.read.fallback = b, anywhere
	b.pool.node.addLoad(1)
	s.beginLease(b, s.begin, inline)
	s.begin = nil
}

// putAway keeps a connection that has the client's state, and releases any other.
func (s *session) putAway(b *backend) {
	switch {
	case b.closed:
	case !b.private && b.pins == 0:
		b.release()
	case s.phase == ended:
		b.close()
	default:
		b.client, b.flight = s, nil
		s.held = append(s.held, b)
		if b.place == busy {
			b.place = uncounted
			b.pool.Forget()
		}
	}
}

// lend notes that a claim or flight has one of the client's own connections, and
// returns the client for it to keep as its holder.
func (s *session) lend() *session {
	s.lent++
	return s
}

// regain undoes lend.
func (s *session) regain() {
	if s.lent--; s.phase == regaining {
		s.resume()
	}
}

func (s *session) pinned() bool { return s.pins() != 0 }

func (s *session) pins() (pins state.Pins) {
	for _, b := range s.held {
		pins |= b.pins
	}
	if s.active != nil {
		pins |= s.active.pins
	}
	return pins
}

// followReload moves a client that has no connection to the current
// configuration. It reports false, and has ended the client, if that has no route for it.
func (s *session) followReload() bool {
	p := s.worker.proxy
	if s.profile.generation == p.current.Load() || !s.mayFollowReload() {
		return true
	}
	next, err := p.successor(s.profile)
	if err != nil {
		s.fatal(pgerr.From(err, pgerr.InternalError))
		return false
	}
	s.profile, s.inspected, s.read.share = next, nil, nil
	return true
}
