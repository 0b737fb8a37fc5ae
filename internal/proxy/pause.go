package proxy

import (
	"context"
	"fmt"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

const (
	// pauseNotice is how long a pause may take before its caller is told why.
	pauseNotice = time.Second
	// pauseLogins is how long it waits for logins under way, which may need the server.
	pauseLogins = 3 * time.Second
	// hangUpCheck is how often a login that waits out a pause is checked for still being there.
	hangUpCheck = time.Second
)

// AllDatabases stands for every database in Pause, Resume and Kill.
const AllDatabases = ""

// pauses is the databases that get no server connections. Proxy.mu guards it.
type pauses struct {
	databases map[string]bool
	// changed is closed, and replaced, at each change.
	changed chan struct{}
}

func (ps *pauses) covers(database string) bool {
	return ps.databases[AllDatabases] || ps.databases[database]
}

func (p *connPool) serves(database string) bool {
	return database == AllDatabases || database == p.database
}

// setPaused reports whether that was a change.
func (p *Proxy) setPaused(database string, paused bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paused.databases[database] == paused {
		return false
	}
	if paused {
		p.paused.databases[database] = true
	} else {
		delete(p.paused.databases, database)
	}
	close(p.paused.changed)
	p.paused.changed = make(chan struct{})
	for _, pool := range p.pools {
		if pool.serves(database) {
			// The server may be another by the time that the pause ends.
			pool.greetings.clear()
			pool.resumed = clock.Now()
			pool.SetPaused(p.paused.covers(pool.database))
		}
	}
	return true
}

// Pause makes a database's logins and new transactions wait, and returns once
// it has no server connection left. A client that is pinned, or in session mode,
// keeps its own until it leaves. If that takes long, slow is told how many are
// open. If ctx ends first, a pause that began with this call is undone.
func (p *Proxy) Pause(ctx context.Context, database string, slow func(open int)) error {
	began, resumed := p.setPaused(database, true), false
	noticeAt, loginsUntil := clock.Now()+pauseNotice, clock.Now()+pauseLogins
	err := poll(ctx, func() bool {
		open, entering := 0, clock.Now() < loginsUntil && p.lobby.entering(database)
		p.eachPool(nil, func(pool *connPool) {
			if pool.serves(database) {
				pool.reap(forever)
				open += int(pool.connections.Load())
			}
		})
		if open > 0 && clock.Now() > noticeAt {
			noticeAt = forever
			slow(open)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		resumed = !p.paused.covers(database)
		return (open == 0 && !entering) || resumed
	})
	if resumed {
		return pgerr.New(pgerr.QueryCanceled, "the pause was ended by RESUME before it was complete", "")
	}
	if err != nil && began {
		p.setPaused(database, false)
	}
	return err
}

// Resume ends a Pause or Kill of a database. With AllDatabases it ends them all.
func (p *Proxy) Resume(database string) error {
	p.mu.Lock()
	all := p.paused.databases[AllDatabases]
	var ending []string
	for paused := range p.paused.databases {
		if database == AllDatabases || database == paused {
			ending = append(ending, paused)
		}
	}
	p.mu.Unlock()
	switch {
	case database != AllDatabases && all:
		return pgerr.New(pgerr.NotInPrerequisiteState, "every database is paused", "Use RESUME with no database.")
	case len(ending) == 0 && database == AllDatabases:
		return pgerr.New(pgerr.NotInPrerequisiteState, "nothing is paused", "")
	case len(ending) == 0:
		return pgerr.New(pgerr.NotInPrerequisiteState, fmt.Sprintf("database %q is not paused", database), "")
	}
	for _, paused := range ending {
		p.setPaused(paused, false)
	}
	return nil
}

// Kill pauses a database, and ends its clients and server connections at once.
func (p *Proxy) Kill(database string) {
	p.setPaused(database, true)
	p.eachSession(func(s *session) {
		if !s.profile.console && s.profile.home.primary.serves(database) {
			s.fatal(errShutdown)
		}
	})
	p.eachBackend(func(b *backend) {
		if b.pool.serves(database) {
			b.lost(errShutdown)
		}
	})
}

// KillClient ends the client with a ClientStatus's ID, and reports whether there was one.
func (p *Proxy) KillClient(id uint64) (found bool) {
	p.eachSession(func(s *session) {
		if s.id == id {
			found = true
			s.fatal(errShutdown)
		}
	})
	return found
}

// awaitResume holds a login while its database is paused. That time does not
// count toward limits.login_timeout.
func (p *Proxy) awaitResume(ctx context.Context, v *visitor, database string) (waited bool, err error) {
	for ; ; waited = true {
		v.bound.Store(&database) // first, so that either this sees the pause or Pause sees this
		p.mu.Lock()
		paused, changed := p.paused.covers(database), p.paused.changed
		p.mu.Unlock()
		if !paused {
			if waited {
				v.timeout.Reset(p.config().Limits.LoginTimeout)
			}
			return waited, nil
		}
		v.bound.Store(nil)
		v.timeout.Stop()
		select {
		case <-changed:
		case <-ctx.Done():
			return true, context.Cause(ctx)
		case <-time.After(hangUpCheck):
			if _, hungUp := v.peek(); hungUp {
				return true, errHungUp
			} else if p.Draining() {
				return true, errShuttingDown
			}
		}
	}
}
