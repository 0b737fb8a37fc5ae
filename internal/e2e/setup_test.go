package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

var (
	lazyServer  = pgtest.Lazy(pgtest.Options{Logical: true, Settings: map[string]string{"max_connections": "300"}})
	createRoles sync.Once
)

// server returns the server that the tests share, which has the roles reader and writer.
func server(tb testing.TB) *pgtest.Server {
	tb.Helper()
	s := lazyServer(tb)
	createRoles.Do(func() { s.MustExec(tb, "", "CREATE ROLE reader", "CREATE ROLE writer IN ROLE reader") })
	return s
}

// startProxy runs a proxy in front of the shared server.
func startProxy(tb testing.TB, yaml string) *proxytest.Proxy {
	tb.Helper()
	return proxytest.Start(tb, fmt.Sprintf("servers: {main: {url: '%s'}}\n%s", server(tb).URL(""), yaml))
}

// poolOfOne makes clients share a server connection whenever they can.
const poolOfOne = "pool: {mode: transaction, size: 1, prepared: 2}"

// world is one way to reach a database of its own.
type world struct {
	*testing.T
	url string
	// admin is a direct connection, whose replies are not compared.
	admin      *client
	transcript []string
}

func newWorld(t *testing.T, url func(database string) string) *world {
	db := server(t).NewDatabase(t)
	return &world{T: t, url: url(db), admin: dial(t, server(t).URL(db))}
}

// proxied returns a world behind a new proxy.
func proxied(t *testing.T, yaml string) *world { return newWorld(t, startProxy(t, yaml).URL) }

// dial connects a client whose replies go into the transcript.
func (w *world) dial(params ...string) *client {
	w.Helper()
	c := dial(w.T, w.url, params...)
	c.transcript = &w.transcript
	return c
}

// until waits for a condition to hold on the server.
func (w *world) until(condition string) {
	w.Helper()
	pgtest.Eventually(w.T, condition, func() bool { return w.admin.value("SELECT "+condition) == "t" })
}

// untilRunning waits for a statement that has the text in it to block.
func (w *world) untilRunning(text string) {
	w.Helper()
	w.until(`EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'
		AND wait_event_type IN ('Lock', 'Timeout') AND strpos(query, '` + text + `') > 0)`)
}

// want checks that replies have all the parts, in order.
func (w *world) want(got string, parts ...string) {
	w.Helper()
	want(w.T, got, parts...)
}

func want(tb testing.TB, got string, parts ...string) {
	tb.Helper()
	rest := got
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			tb.Fatalf("got  %.2000s\nwant %q", got, parts)
		}
	}
}

// sameAsDirect plays a scenario on a direct connection, and then through the
// proxy in both modes, where its clients must get the same replies.
func sameAsDirect(t *testing.T, scenario func(*world)) {
	t.Helper()
	direct := newWorld(t, server(t).URL)
	scenario(direct)
	for _, mode := range [][2]string{{"session", ""}, {"transaction", poolOfOne}} {
		t.Run(mode[0], func(t *testing.T) {
			w := proxied(t, mode[1])
			if scenario(w); slices.Equal(w.transcript, direct.transcript) {
				return
			}
			for i, line := range direct.transcript {
				if i >= len(w.transcript) || w.transcript[i] != line {
					t.Fatalf("exchange %d\ngot  %.2000q\nwant %.2000q", i, w.transcript[i:min(i+1, len(w.transcript))], line)
				}
			}
			t.Fatalf("more exchanges than directly: %q", w.transcript[len(direct.transcript):])
		})
	}
}
