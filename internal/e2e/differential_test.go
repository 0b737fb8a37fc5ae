package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/stats"
)

var (
	seeds     = flag.Int("seeds", defaultSeeds, "how many random sessions the differential test runs")
	firstSeed = flag.Int("first-seed", 1, "the seed of the first")
)

const (
	defaultSeeds = 100
	// sideBySide is how many sessions run at once, on a pool of two.
	sideBySide = 6
	tinyPool   = "mode: transaction, size: 2, prepared: 2"
)

// A session is what one client sent on a direct connection, and what it got.
type session struct {
	seed     int
	params   []string
	greeting string
	steps    []step
}

type step struct {
	messages []byte
	replies  string
}

func TestRandomSessionsGetTheSameRepliesAsDirectly(t *testing.T) {
	s := server(t)
	sessions := make([]*session, *seeds)
	t.Run("direct", func(t *testing.T) {
		url := s.URL(newRandomDatabase(t))
		eachSeed(t, func(t *testing.T, i int) { sessions[i] = recordSession(t, url, *firstSeed+i) })
	})
	if t.Failed() {
		return
	}

	one := fmt.Sprintf("servers: {main: {url: '%s'}}\n", s.URL(""))
	two := fmt.Sprintf("servers: {main: {url: '%[1]s'}, second: {url: '%[1]s'}}\n", s.URL("")) +
		"routes: [{commands: [SHOW, DELETE], to: second}, {to: main}]\n"
	for _, mode := range [][2]string{
		{"session", one},
		{"shared", one + "pool: {" + tinyPool + "}"},
		{"unshared", one + "pool: {" + tinyPool + ", share_reads: false}"},
		{"routed", two + "pool: {" + tinyPool + "}"},
		{"routed-session", two + "pool: {prepared: 2}"},
	} {
		t.Run(mode[0], func(t *testing.T) {
			db := newRandomDatabase(t)
			p := proxytest.Start(t, mode[1])
			if mode[0] == "shared" {
				warmUp(t, p, db)
			}
			before := sharedReads(p)
			eachSeed(t, func(t *testing.T, i int) { sessions[i].replay(t, p.URL(db)) })
			shared := sharedReads(p) - before
			if mode[0] == "shared" && *seeds >= defaultSeeds && shared == 0 {
				t.Error("no read was shared")
			}
			t.Logf("%d reads were shared", shared)

			w := &world{T: t, admin: dial(t, s.URL(db))}
			w.until(`NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%')
				AND NOT EXISTS (SELECT FROM pg_locks JOIN pg_database ON database = oid
					WHERE locktype = 'advisory' AND datname = current_database())`)
		})
	}
}

func sharedReads(p *proxytest.Proxy) (count int64) {
	for _, pool := range p.Snapshot().Pools {
		count += pool.Totals[stats.SharedReads]
	}
	return count
}

// warmUp has both loops learn that the commonest reads are fast enough to share.
func warmUp(t *testing.T, p *proxytest.Proxy, db string) {
	for range 2 {
		c := dial(t, p.URL(db))
		for _, sql := range reads[:2] {
			before := sharedReads(p)
			pgtest.Eventually(t, sql+" is shared", func() bool {
				c.exec(strings.ReplaceAll(sql, "#", "1"))
				return sharedReads(p) > before
			})
		}
	}
}

func newRandomDatabase(t *testing.T) string {
	s := server(t)
	db := s.NewDatabase(t)
	scripts := []string{`
		CREATE TABLE secret AS SELECT 1 AS n;
		CREATE SCHEMA other;
		GRANT USAGE ON SCHEMA other TO PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO PUBLIC;
		CREATE TABLE fixed AS SELECT generate_series(1, 4) AS n;
		CREATE TABLE which AS SELECT 'public' AS schema;
		CREATE TABLE other.which AS SELECT 'other' AS schema`}
	for i := range *seeds {
		scripts = append(scripts, fmt.Sprintf("CREATE TABLE own%[1]d AS SELECT 2 AS n; CREATE SEQUENCE seq%[1]d", *firstSeed+i))
	}
	s.MustExec(t, db, scripts...)
	return db
}

// eachSeed runs a subtest for each session, several at a time.
func eachSeed(t *testing.T, test func(t *testing.T, i int)) {
	var running sync.WaitGroup
	turns := make(chan struct{}, sideBySide)
	for i := range *seeds {
		turns <- struct{}{}
		running.Go(func() {
			t.Run(fmt.Sprint("seed", *firstSeed+i), func(t *testing.T) { test(t, i) })
			<-turns
		})
	}
	running.Wait()
}

// recordSession makes up a session as it goes, since what may be sent depends on the replies.
func recordSession(t *testing.T, url string, seed int) *session {
	g := newGenerator(seed)
	s := &session{seed: seed, params: pick(g, startups)}
	c := dial(t, url, s.params...)
	s.greeting = c.greeting()
	// A Query after an Execute with no Sync between leaves PostgreSQL 18 failing
	// later statements with an internal error, so there it is no reference.
	fragile, executed := c.params["server_version"] >= "18", false
	for range 5 + g.IntN(50) {
		messages := g.step(c)
		if fragile {
			messages, executed = syncBeforeQueries(messages, executed)
		}
		replies := c.do(messages)
		s.steps = append(s.steps, step{messages, replies})
		if strings.HasSuffix(replies, hungUp) || strings.HasSuffix(replies, timedOut) {
			t.Fatalf("the server ended the session\n%s", s.story(len(s.steps)-1))
		}
	}
	return s
}

// syncBeforeQueries ends any batch that has executed something before a Query
// or FunctionCall. It takes and returns whether such a batch is open.
func syncBeforeQueries(messages []byte, executed bool) (synced []byte, _ bool) {
	framer := codec.NewFrontendFramer(codec.MaxBody)
	for m, err := range framer.Messages(&messages) {
		if err != nil {
			panic(err) // the generator makes only whole messages
		}
		whole := m.Type() == codec.TypeQuery || m.Type() == codec.TypeFunctionCall
		if whole && executed {
			synced = append(synced, syncMessage...)
		}
		executed = m.Type() == codec.TypeExecute || (executed && !whole && m.Type() != codec.TypeSync)
		synced = append(synced, m...)
	}
	return synced, executed
}

func (s *session) replay(t *testing.T, url string) {
	random := rand.New(rand.NewPCG(uint64(s.seed), 1))
	c := dial(t, url, s.params...)
	if got := c.greeting(); got != s.greeting {
		t.Fatalf("greeted with %s\nwant %s", got, s.greeting)
	}
	for i, st := range s.steps {
		rest := st.messages
		c.expect(rest)
		for random.IntN(4) == 0 {
			cut := random.IntN(len(rest) + 1)
			c.write(rest[:cut])
			rest = rest[cut:]
			runtime.Gosched()
		}
		if i == len(s.steps)-1 {
			leave(c, random, rest)
			return
		}
		c.write(rest)
		if got := c.await(); !alike(got, st.replies) {
			t.Fatalf("start-up %q\n%s\n got %s", s.params, s.story(i), got)
		}
	}
}

// alike allows for the two ways in which a statement that has to be prepared
// again fails sooner than one that the server has kept.
func alike(got, direct string) bool {
	lines := func(replies string) []string {
		return strings.Split(describedInVain.ReplaceAllString(replies, "$2"), "; ")
	}
	return slices.EqualFunc(lines(got), lines(direct), func(got, direct string) bool {
		cannotPrepare := strings.HasPrefix(got, "E 25P02") || strings.HasPrefix(got, "E 0A000") || strings.HasPrefix(got, "E 42")
		return got == direct || (cannotPrepare && strings.HasPrefix(direct, "E 08P01 bind message"))
	})
}

// describedInVain is a ParameterDescription whose Describe goes on to fail.
var describedInVain = regexp.MustCompile(`\bt( [^;]*)?; (E )`)

// leave ends a session in one of the ways that clients do, with bytes still to send.
func leave(c *client, random *rand.Rand, rest []byte) {
	switch random.IntN(3) {
	case 0:
		c.write(slices.Concat(rest, terminate))
	case 1:
		c.write(rest[:random.IntN(len(rest)+1)])
	default:
		c.write(rest)
		if tcp, ok := c.conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // resets the connection
		}
	}
}

// story tells what was sent and answered directly, up to the given step.
func (s *session) story(last int) string {
	var lines []string
	framer := codec.NewFrontendFramer(codec.MaxBody)
	for _, st := range s.steps[:last+1] {
		var sent []string
		for m, err := range framer.Messages(&st.messages) {
			if err != nil {
				return err.Error()
			}
			sent = append(sent, strings.TrimSpace(fmt.Sprintf("%c %s", m.Type(), abridge(m.Body()))))
		}
		lines = append(lines, "sent "+strings.Join(sent, " | "), "want "+st.replies)
	}
	return strings.ReplaceAll(strings.Join(lines, "\n"), abridge([]byte(showSettings)), "SELECT <settings>")
}
