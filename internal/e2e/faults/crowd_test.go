package faults

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

var startupPacket = codec.AppendStartupMessage(nil, codec.Version30,
	codec.Parameter{Name: "user", Value: pgtest.User}, codec.Parameter{Name: "database", Value: "postgres"})

// crowd is connections that send something, or nothing, and then fall silent.
type crowd []net.Conn

func gather(t *testing.T, addr string, size int, opening []byte) (c crowd) {
	t.Helper()
	for range size {
		conn, err := net.DialTimeout("tcp", addr, pgtest.Patience)
		check(t, err)
		_, err = conn.Write(opening)
		check(t, errors.Join(err, conn.SetDeadline(time.Now().Add(pgtest.Patience))))
		c = append(c, conn)
	}
	return c
}

func (c crowd) disperse() {
	for _, conn := range c {
		conn.Close()
	}
}

// sendGarbage opens connections that each send noise, and waits for them to be closed.
func sendGarbage(t *testing.T, addr string, random *rand.Rand, count int) {
	t.Helper()
	openings := []string{"", "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00", "\xff\xff\xff\xff", "\x00\x00\x00\x10\x04\xd2\x16\x2e", "PROXY TCP4 ", string(startupPacket)}
	for i := range count {
		noise := []byte(openings[i%len(openings)])
		for range random.IntN(300) {
			noise = append(noise, byte(random.Uint32()))
		}
		c := gather(t, addr, 1, noise)
		_ = c[0].(*net.TCPConn).CloseWrite() // it may have been reset already
		if _, err := io.Copy(io.Discard, c[0]); err != nil && strings.Contains(err.Error(), "timeout") {
			t.Fatalf("the connection stayed open after %q", noise)
		}
		c.disperse()
	}
}

func TestGarbageUnderLoad(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	database := pg.NewDatabase(t)
	p := proxytest.Start(t, serverConfig(pg.URL(""))+pooled)
	l := startLoad(t, p.URL(database))
	sendGarbage(t, p.Addr(), rand.New(rand.NewPCG(1, 2)), 200)
	l.expectFailures(0)
	l.audit(pg.URL(database))
	pgtest.Eventually(t, "nobody is counted", func() bool { return p.Snapshot().Clients+p.Snapshot().Strangers == 0 })
}

func TestSilentCrowd(t *testing.T) {
	t.Parallel()
	for _, files := range []int{256, 2048} {
		t.Run(fmt.Sprint(files, " files"), func(t *testing.T) {
			t.Parallel()
			pg := pgtest.Shared(t)
			s := newSite(t, serverConfig(pg.URL(""))+pooled+"limits: {login_timeout: 10m}")
			s.start(t, files)
			url := urlAt(s.addr, "postgres")
			busy := pgtest.Connect(t, url)
			sleeping := sleeper(t, pg, busy)

			defer gather(t, s.addr, 1000, nil).disperse()
			canceled := background(func() error { return busy.PgConn().CancelRequest(t.Context()) })
			check(t, errors.Join(visit(t, url), <-canceled))
			refused(t, <-sleeping, pgerr.QueryCanceled, "")
		})
	}
}

func TestSilenceAtThePasswordGivesWay(t *testing.T) {
	t.Parallel()
	p := proxytest.Start(t, serverConfig(pgtest.Shared(t).URL(""))+pooled+"limits: {clients: 3, login_timeout: 10m}")
	defer gather(t, p.Addr(), 3, startupPacket).disperse()
	pgtest.Eventually(t, "they fill the proxy", func() bool { return p.Snapshot().Clients == 3 })
	pgtest.Eventually(t, "a real client gets in", func() bool { return visit(t, p.URL("postgres")) == nil })
}

func TestDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"transaction", "session"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			pg := pgtest.Shared(t)
			s := newSite(t, serverConfig(pg.URL(""))+"pool: {size: 4, mode: "+mode+"}")
			s.start(t, 72)
			url := urlAt(s.addr, "postgres")
			var clients []*pgx.Conn
			for {
				conn, err := pgx.Connect(t.Context(), url)
				if err != nil {
					refused(t, err, pgerr.TooManyConnections, "limit of 72 open files")
					break
				}
				defer conn.Close(t.Context())
				clients = append(clients, conn)
			}
			defer gather(t, s.addr, 30, nil).disperse()
			for _, conn := range clients[:4] {
				check(t, run(t, conn, "BEGIN", "SELECT 1"))
			}
			check(t, run(t, pgtest.Connect(t, urlAt(s.addr, "pgshunt")), "SHOW POOLS"))
			check(t, errors.Join(clients[0].Close(t.Context()), clients[1].Close(t.Context())))
			pgtest.Eventually(t, "there is room again", func() bool { return visit(t, url) == nil })
		})
	}
}

// The budget cannot foresee connections to the HTTP port, so they reach the limit itself.
func TestAcceptFailsAndRecovers(t *testing.T) {
	t.Parallel()
	s := newSite(t, serverConfig(pgtest.Shared(t).URL(""))+pooled)
	p := s.start(t, 72)
	url := urlAt(s.addr, "postgres")
	served, waiting := pgtest.Connect(t, url), pgtest.Connect(t, url)
	check(t, run(t, served, "BEGIN", "SELECT 1"))

	hogs := gather(t, s.web, 100, nil)
	pgtest.Eventually(t, "accept fails", func() bool {
		gather(t, s.addr, 1, nil).disperse()
		return strings.Contains(p.Log(), "cannot accept")
	})
	query := background(func() error { return run(t, waiting, "SELECT txid_current()") })
	check(t, run(t, served, "SELECT 2"))
	hogs.disperse()
	check(t, <-query)
	pgtest.Eventually(t, "logins work again", func() bool { return visit(t, url) == nil })
}
