package proxy

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

const (
	// greetingLifetime bounds how long a login may be told outdated parameters.
	greetingLifetime = 5 * time.Second
	// maxGreetings bounds the cache when every client has settings of its own.
	maxGreetings = 256
)

// greeting is what a server says to a login with certain settings.
type greeting struct {
	settings *state.Settings
	reported *state.Reported
	notices  [][]byte
	expires  time.Duration
}

// greetings lets a client log in without taking a connection from the pool,
// which may be full. The first with its settings gets a real login, so that
// the server itself judges them.
type greetings struct {
	// asking makes a crowd of new clients wait for one answer.
	asking sync.Mutex

	mu    sync.Mutex
	known map[string]*greeting
}

func (g *greetings) clear() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, old := range g.known {
		expired := *old
		expired.expires = 0
		g.known[key] = &expired
	}
}

// find returns the latest greeting for these settings, or nil, and whether it was current at the given time.
func (g *greetings) find(settings *state.Settings, now time.Duration) (*greeting, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	found := g.known[settings.Key()]
	if found != nil && now < found.expires {
		return found, true
	}
	// A name that the server would echo unchanged need not be shown to it.
	name, unnamed := settings.ApplicationName(), g.known[settings.Planning().Key()+"\x00"]
	if unnamed == nil || now >= unnamed.expires || !isPlainApplicationName(name) {
		return found, false
	}
	found = &greeting{settings, unnamed.reported.With("application_name", name), unnamed.notices, unnamed.expires}
	g.put(settings.Key(), found)
	return found, true
}

func (g *greetings) put(key string, value *greeting) {
	if g.known == nil || len(g.known) >= maxGreetings {
		g.known = make(map[string]*greeting)
	}
	g.known[key] = value
}

func isPlainApplicationName(name string) bool {
	const maxName = 63
	return name != "" && len(name) <= maxName && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' })
}

// greet returns the greeting for a client. conn, if not nil, is a connection
// that has just been opened for it, and is closed.
func (p *connPool) greet(ctx context.Context, client *login.Client, conn *upstream.Conn) (*greeting, error) {
	g, settings := &p.greetings, state.NewSettings(client.Settings)
	asked := clock.Now()
	if conn == nil {
		if found, current := g.find(settings, asked); current {
			return found, nil
		}
		g.asking.Lock()
		defer g.asking.Unlock()
		found, current := g.find(settings, asked)
		if current {
			return found, nil
		}
		asked = clock.Now()
		var err error
		logIn := func() error {
			conn, err = p.login(client.Params, *p.credential.Load())
			return err
		}
		if found == nil {
			err = p.withRoom(logIn)
		} else if err = logIn(); upstream.Transient(err) || pgerr.Code(err) == pgerr.TooManyConnections {
			return found, nil // the client can wait for the server in the pool, like those already in
		}
		if err != nil {
			return nil, errConnect(p.node.server.name, err)
		}
	}
	conn.Close(ctx)

	cleaned := settings
	if !isPlainApplicationName(settings.ApplicationName()) { // it may have bytes that SET would refuse
		cleaned = settings.WithApplicationName(conn.Param("application_name"))
	}
	found := &greeting{cleaned, state.NewReported(conn.Params), slices.Clip(conn.Notices), clock.Now() + greetingLifetime}
	if conn.Param("in_hot_standby") == "on" {
		// Drivers choose a host by this, and a promotion can come at any time.
		// So it serves only those who were already waiting for it.
		found.expires = asked
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.put(settings.Key(), found)
	g.put(settings.Planning().Key()+"\x00", found)
	return found, nil
}
