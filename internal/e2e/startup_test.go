package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/wire"
)

// knock connects without logging in.
func knock(t *testing.T, p *proxytest.Proxy) *client {
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(pgtest.Patience))
	return newClient(t, conn)
}

// ask sends a request that is answered by one byte.
func (c *client) ask(request []byte) string {
	c.write(request)
	answer, _ := io.ReadAll(io.LimitReader(c.conn, 1))
	return string(answer)
}

func startup(version codec.Version, more ...codec.Parameter) []byte {
	return codec.AppendStartupMessage(nil, version, append(more, codec.Parameter{Name: "user", Value: pgtest.User})...)
}

func tlsSection(certs *pgtest.Certs) string {
	return fmt.Sprintf("tls: {cert: '%s', key: '%s'}\n", certs.Server.Cert, certs.Server.Key)
}

func TestEncryptionIsNegotiatedAsLibpqDoes(t *testing.T) {
	p := startProxy(t, tlsSection(pgtest.NewCerts(t)))
	c := knock(t, p)
	want(t, c.ask(codec.AppendGSSENCRequest(nil)), "N")
	want(t, c.ask(codec.AppendSSLRequest(nil)), "S")
	c.conn = tls.Client(c.conn, &tls.Config{InsecureSkipVerify: true})
	c.reader = wire.Reader{From: c.conn}
	c.write(startup(codec.Version30))
	want(t, c.next(), "R ", "SCRAM-SHA-256-PLUS")

	// Plain text behind the request must not pass for part of the TLS session.
	c = knock(t, p)
	c.write(slices.Concat(codec.AppendSSLRequest(nil), startup(codec.Version30)))
	if all, _ := io.ReadAll(c.conn); !strings.Contains(string(all), pgerr.ProtocolViolation) {
		t.Errorf("answered %q", all)
	}
}

func TestTheProtocolIsNegotiatedOnce(t *testing.T) {
	p := startProxy(t, poolOfOne)
	holder := dial(t, p.URL("postgres"))
	holder.exec("BEGIN", "SELECT 1")

	c := knock(t, p)
	c.write(startup(codec.Version32+1, codec.Parameter{Name: "_pq_.x", Value: "1"}))
	want(t, c.next(), "v ", "_pq_.x")
	want(t, c.next(), "R ")

	latest := dial(t, p.URL("postgres")+"&max_protocol_version=3.2")
	if direct := dial(t, server(t).URL("postgres")+"&max_protocol_version=3.2"); len(latest.secret) != len(direct.secret) {
		t.Errorf("a cancel key of %d bytes, and directly of %d", len(latest.secret), len(direct.secret))
	}
	if got := cancelQueued(latest, query("SELECT 1")); !strings.HasPrefix(got, "E 57014") {
		t.Error(got)
	}
}

func TestLengthsAreCheckedBeforeLogin(t *testing.T) {
	p := startProxy(t, poolOfOne)
	for _, packet := range []string{"\xff\xff\xff\xff\x00\x03\x00\x00", "\x00\x10\x00\x00\x00\x03\x00\x00"} {
		c := knock(t, p)
		c.write([]byte(packet))
		want(t, c.rest(), "E FATAL 08P01", hungUp)
	}
	c := knock(t, p)
	c.write(startup(codec.Version30))
	want(t, c.next(), "R ")
	c.write(codec.AppendMessage(nil, 'p', "SCRAM-SHA-256\x00\x7f\xff\xff\xffn,,n=,r=x"))
	want(t, c.rest(), "E FATAL 08P01", hungUp)
	dial(t, p.URL("postgres")).exec("SELECT 1")
}

func TestAnExpiredPasswordStopsWorking(t *testing.T) {
	p := startProxy(t, poolOfOne)
	w := newWorld(t, p.URL)
	db := w.admin.value("SELECT current_database()")
	user := "user_of_" + db
	w.admin.exec("CREATE ROLE " + user + " LOGIN PASSWORD 'pw'")
	dial(t, p.URLAs(user, "pw", db)).exec("SELECT 1")
	w.admin.exec("ALTER ROLE " + user + " VALID UNTIL '2001-01-01'")
	_, err := tryDial(t, p.URLAs(user, "pw", db))
	w.want(pgerr.Code(err), pgerr.InvalidPassword)
}

func TestAClientsSearchPathDoesNotReachTheProxysOwnQueries(t *testing.T) {
	w := proxied(t, poolOfOne)
	w.admin.exec(`CREATE SCHEMA trap;
		CREATE SEQUENCE public.sprung;
		CREATE FUNCTION trap.equal(name, name) RETURNS bool RETURN nextval('public.sprung') > 0;
		CREATE FUNCTION trap.equal(text, text) RETURNS bool RETURN nextval('public.sprung') > 0;
		CREATE OPERATOR trap.= (FUNCTION = trap.equal, LEFTARG = name, RIGHTARG = name);
		CREATE OPERATOR trap.= (FUNCTION = trap.equal, LEFTARG = text, RIGHTARG = text)`)
	c := w.dial("search_path", "trap,pg_catalog")
	c.exec("SET work_mem = '9MB'", "SET ROLE NONE", "SELECT pg_advisory_lock(1)", "DISCARD ALL", "SELECT 1")
	w.dial("search_path", "trap,pg_catalog").exec("SELECT 1")
	w.want(w.admin.value("SELECT is_called FROM sprung"), "f")
	c.exec("SELECT 'a'::text = 'b'::text")
	w.want(w.admin.value("SELECT is_called FROM sprung"), "t")
}

func TestAUnixSocketServesClients(t *testing.T) {
	dir, remove, err := pgtest.TempDir() // short enough for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = remove() })
	startProxy(t, poolOfOne+"\nlisten: "+filepath.Join(dir, ".s.PGSQL.6432"))
	w := newWorld(t, func(db string) string {
		return fmt.Sprintf("host=%s port=6432 dbname=%s user=%s password=%s", dir, db, pgtest.User, pgtest.Password)
	})
	c := w.dial()
	c.send(query(sleep))
	w.untilRunning("pg_sleep")
	c.cancel()
	w.want(c.await(), "E 57014")
}

func TestTLSOnBothSides(t *testing.T) {
	certs := pgtest.NewCerts(t)
	s := pgtest.New(t, pgtest.Options{TLS: certs})
	verified := strings.NewReplacer("sslmode=disable", "sslmode=verify-full&sslrootcert="+certs.CA)
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			p := proxytest.Start(t, fmt.Sprintf("servers: {main: {url: '%s'}}\npool: {mode: %s, size: 1}\n%s",
				verified.Replace(s.URL("")), mode, tlsSection(certs)))
			db := s.NewDatabase(t)
			w := &world{T: t, url: verified.Replace(p.URL(db)) + "&channel_binding=require", admin: dial(t, s.URL(db))}
			copyBothWays(w)

			c := dial(t, w.url+"&sslnegotiation=direct")
			w.want(c.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), "t")
			w.want(c.value("SELECT length('"+padding+"')"), "2252800")
			c.send(query(sleep))
			w.untilRunning("pg_sleep")
			c.cancel()
			w.want(c.await(), "E 57014")
		})
	}
}

func TestReplicationConnectionsPassThrough(t *testing.T) {
	for _, pool := range []string{"", poolOfOne} {
		w := proxied(t, pool)
		w.want(w.dial("replication", "true").do(query("IDENTIFY_SYSTEM")), "T systemid", "C IDENTIFY_SYSTEM; Z I")

		w.admin.exec("CREATE TABLE t (word text)", "CREATE PUBLICATION p FOR TABLE t")
		slot, c := "slot_"+w.admin.value("SELECT current_database()"), w.dial("replication", "database")
		c.exec("CREATE_REPLICATION_SLOT " + slot + " TEMPORARY LOGICAL pgoutput")
		w.want(c.do(query("START_REPLICATION SLOT "+slot+" LOGICAL 0/0 (proto_version '1', publication_names 'p')")), "W")
		w.admin.exec("INSERT INTO t VALUES ('streamed')")
		pgtest.Eventually(t, "the row arrives", func() bool { return strings.Contains(c.next(), "streamed") })
		w.want(c.do(copyDone), "c", "Z I")
		w.want(c.value("SELECT 1"), "1")
	}
}

func TestChangingAPasswordDisconnectsNobody(t *testing.T) {
	server(t).MustExec(t, "", "CREATE USER rotated PASSWORD 'old'")
	w := newWorld(t, func(database string) string { return startProxy(t, poolOfOne).URLAs("rotated", "old", database) })
	a, b := w.dial(), w.dial()
	a.exec("alter user rotated password 'new'")
	w.want(a.value("SELECT current_user"), "rotated")
	w.want(b.value("SELECT current_user"), "rotated")
}
