package upstream_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

var superuser = upstream.Request{User: pgtest.User, Database: "postgres", Credential: upstream.Credential{Password: pgtest.Password}}

func parse(t *testing.T, url string) *upstream.Server {
	t.Helper()
	s, err := upstream.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func connect(t *testing.T, url string, req upstream.Request) (*upstream.Conn, error) {
	t.Helper()
	conn, err := parse(t, url).Connect(t.Context(), req)
	if err == nil {
		t.Cleanup(func() { conn.Net.Close() })
	}
	return conn, err
}

// query returns the last value, or the SQLSTATE, that a statement gives.
func query(t *testing.T, conn *upstream.Conn, sql string) (result string) {
	t.Helper()
	if _, err := conn.Net.Write(codec.AppendQuery(nil, sql)); err != nil {
		t.Fatal(err)
	}
	for in := pgproto3.NewFrontend(conn.Net, nil); ; {
		m, err := in.Receive()
		switch m := m.(type) {
		case nil:
			t.Fatal(err)
		case *pgproto3.DataRow:
			result = string(m.Values[0])
		case *pgproto3.ErrorResponse:
			result = m.Code
		case *pgproto3.ReadyForQuery:
			return result
		}
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want %q", err, want)
	}
}

func TestLogin(t *testing.T) {
	certs := pgtest.NewCerts(t)
	pg := pgtest.New(t, pgtest.Options{TLS: certs, HBA: []string{
		"host all hashed all md5", "host all clear all password", "host all trusted all trust", "local all trusted trust",
		"hostssl all certified all cert", "hostssl all tls_only all scram-sha-256", "hostnossl all plain_only all scram-sha-256",
		"host all postgres all scram-sha-256",
	}})
	pg.MustExec(t, "postgres", `CREATE USER trusted; CREATE USER certified; CREATE USER clear PASSWORD 'pw';
		CREATE USER tls_only PASSWORD 'pw'; CREATE USER plain_only PASSWORD 'pw'; SET password_encryption = md5; CREATE USER hashed PASSWORD 'pw'`)
	pair, err := certs.Client("certified")
	if err != nil {
		t.Fatal(err)
	}
	type cred = upstream.Credential
	var (
		pw, super   = cred{Password: "pw"}, superuser.Credential
		local, sure = cred{Trust: upstream.TrustLoopback}, cred{Trust: upstream.TrustAny}
		withCert    = "sslcert=" + pair.Cert + "&sslkey=" + pair.Key
		socket      = "host=" + pg.Dir
	)
	for _, tt := range []struct {
		name, user, params string
		cred               cred
		tls                bool
		err                string
	}{
		{name: "SCRAM", user: "postgres", params: "sslmode=disable", cred: super},
		{name: "wrong password", user: "postgres", cred: pw, err: "28P01"},
		{name: "no password", user: "postgres", cred: sure, err: "has none that fits"},
		{name: "hash for SCRAM", user: "postgres", cred: cred{MD5: upstream.HashMD5("pw", "postgres")}, err: "has none that fits"},
		{name: "MD5", user: "hashed", cred: pw, tls: true},
		{name: "MD5 hash", user: "hashed", cred: cred{MD5: upstream.HashMD5("pw", "hashed")}, tls: true},
		{name: "cleartext", user: "clear", cred: pw, tls: true},

		{name: "bound", user: "postgres", params: "channel_binding=require", cred: super, tls: true},
		{name: "unbound", user: "postgres", params: "channel_binding=disable", cred: super, tls: true},
		{name: "cannot bind plaintext", user: "postgres", params: "channel_binding=require&sslmode=disable", cred: super, err: "channel_binding"},
		{name: "cannot bind MD5", user: "hashed", params: "channel_binding=require", cred: pw, err: "channel_binding"},
		{name: "required method", user: "hashed", params: "require_auth=scram-sha-256,md5", cred: pw, tls: true},
		{name: "unlisted method", user: "clear", params: "require_auth=scram-sha-256,md5", cred: pw, err: "require_auth"},
		{name: "forbidden method", user: "clear", params: "require_auth=!password", cred: pw, err: "require_auth"},

		{name: "allow", user: "postgres", params: "sslmode=allow", cred: super},
		{name: "allow steps up", user: "tls_only", params: "sslmode=allow", cred: pw, tls: true},
		{name: "prefer steps down", user: "plain_only", cred: pw},
		{name: "require does not", user: "plain_only", params: "sslmode=require", cred: pw, err: "28000"},
		{name: "verify-ca", user: "postgres", params: "sslmode=verify-ca&sslrootcert=" + certs.CA, cred: super, tls: true},
		{name: "verify-full", user: "postgres", params: "host=localhost&sslmode=verify-full&sslrootcert=" + certs.CA, cred: super, tls: true},
		{name: "another authority", user: "postgres", params: "sslmode=verify-full&sslrootcert=" + pgtest.NewCerts(t).CA, cred: super, err: "x509"},

		{name: "trust is not a check", user: "trusted", cred: pw, err: "for no password"},
		{name: "trust on loopback", user: "trusted", cred: local, tls: true},
		{name: "trust on a socket", user: "trusted", params: socket, cred: local, err: "for no password"},
		{name: "checked, on a socket", user: "trusted", params: socket, cred: sure},
		{name: "the proxy's certificate", user: "certified", params: withCert, cred: local, err: "for no password"},
		{name: "checked, with the certificate", user: "certified", params: withCert, cred: sure, tls: true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// The URL's own password is right, and must never be used.
			url := fmt.Sprintf("postgres://%s:%s@%s?%s", pgtest.User, pgtest.Password, pg.Addr(), tt.params)
			conn, err := connect(t, url, upstream.Request{User: tt.user, Database: "postgres", Credential: tt.cred})
			if wantError(t, err, tt.err); err != nil {
				if upstream.Transient(err) {
					t.Error("a refusal is transient")
				}
				return
			}
			if _, encrypted := conn.Net.(*tls.Conn); encrypted != tt.tls {
				t.Errorf("TLS is %t", encrypted)
			}
			if got := query(t, conn, "SELECT current_user"); got != tt.user {
				t.Errorf("logged in as %s", got)
			}
		})
	}

	for _, mode := range []string{"disable", "require"} {
		t.Run("cancel with sslmode="+mode, func(t *testing.T) {
			conn, err := connect(t, "postgres://"+pg.Addr()+"?sslmode="+mode, superuser)
			wantError(t, err, "")
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			go func() {
				for ctx.Err() == nil && conn.Key.Cancel(ctx) == nil { // until one finds the query running
					continue
				}
			}()
			if got := query(t, conn, "SELECT pg_sleep(20)"); got != pgerr.QueryCanceled {
				t.Errorf("got %q", got)
			}
		})
	}

	t.Run("direct TLS", func(t *testing.T) {
		conn, err := connect(t, "postgres://"+pg.Addr(), superuser)
		wantError(t, err, "")
		supported := query(t, conn, "SELECT current_setting('server_version_num')::int >= 170000") == "t"
		if _, err = connect(t, "postgres://"+pg.Addr()+"?sslmode=require&sslnegotiation=direct", superuser); (err == nil) != supported {
			t.Errorf("got %v from PostgreSQL %s", err, conn.Param("server_version"))
		}
	})
}

func TestStartUp(t *testing.T) {
	pg := pgtest.Shared(t)
	db := pg.NewDatabase(t)
	type wrapper struct{ net.Conn }
	req, dials := superuser, 0
	req.Params = []upstream.Param{{Name: "application_name", Value: "client"}, {Name: "options", Value: "-c a.client=1 -c client_min_messages=debug5"}}
	req.Wrap = func(c net.Conn) net.Conn { dials++; return wrapper{c} }
	conn, err := connect(t, "postgres://"+pg.Addr()+"/"+db+"?application_name=url&options=-c%20a.url=2", req)
	wantError(t, err, "")
	if _, wrapped := conn.Net.(wrapper); !wrapped || dials != 1 {
		t.Errorf("got a %T after %d dials", conn.Net, dials)
	}
	if conn.Param("application_name") != "client" || len(conn.Notices) == 0 {
		t.Errorf("got parameters %v and %d notices", conn.Params, len(conn.Notices))
	}
	got := query(t, conn, "SELECT concat_ws(' ', current_database(), current_setting('a.client'), current_setting('a.url'), pg_backend_pid())")
	if want := fmt.Sprint(db, " 1 2 ", conn.Key.PID); got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	_, err = connect(t, "postgres://"+pg.Addr()+"?sslmode=require", superuser)
	wantError(t, err, "does not offer TLS")
}

func TestOwnConnection(t *testing.T) {
	pg := pgtest.Shared(t)
	db := pg.NewDatabase(t)
	pg.MustExec(t, db, "ALTER DATABASE "+db+" SET search_path = public, pg_catalog")
	conn, err := parse(t, pg.URL("")).ConnectOwn(t.Context(), db)
	wantError(t, err, "")
	defer conn.Close(context.Background())
	result := conn.ExecParams(t.Context(), "SHOW search_path", nil, nil, nil, nil).Read()
	if result.Err != nil || string(result.Rows[0][0]) != "pg_catalog, pg_temp" {
		t.Errorf("got %q, %v", result.Rows, result.Err)
	}
	if _, err := parse(t, "postgres://"+pg.Addr()).ConnectOwn(t.Context(), db); !errors.Is(err, upstream.ErrNoUser) {
		t.Errorf("with no user: %v", err)
	}
}

func TestHostList(t *testing.T) {
	primary := pgtest.Shared(t)
	standby := primary.NewReplica(t)
	port, err := pgtest.FreePort()
	wantError(t, err, "")
	down := fmt.Sprintf("%s:%d", pgtest.Host, port)
	url := func(kind string, hosts ...string) string {
		return "postgres://" + strings.Join(hosts, ",") + "?target_session_attrs=" + kind
	}
	for kind, want := range map[string]*pgtest.Server{"primary": primary, "read-write": primary, "standby": standby, "read-only": standby, "prefer-standby": standby} {
		for _, hosts := range [][]string{{down, primary.Addr(), standby.Addr()}, {standby.Addr(), down, primary.Addr()}} {
			conn, err := connect(t, url(kind, hosts...), superuser)
			if wantError(t, err, ""); conn.Net.RemoteAddr().String() != want.Addr() {
				t.Errorf("%s chose the wrong one of %v", kind, hosts)
			}
		}
	}
	_, err = connect(t, url("prefer-standby", down, primary.Addr()), superuser)
	wantError(t, err, "")

	readOnly := superuser
	readOnly.Params = []upstream.Param{{Name: "options", Value: "-c default_transaction_read_only=on"}}
	_, err = connect(t, url("read-write", primary.Addr()), readOnly)
	wantError(t, err, "")

	_, err = connect(t, url("primary", down, standby.Addr()), superuser)
	wantError(t, err, down+": connect: connection refused")
	if wantError(t, err, "target_session_attrs=primary"); !upstream.Transient(err) {
		t.Error("having no primary is not transient")
	}
}

// standIn is a server that answers a start-up packet with fixed bytes.
func standIn(t *testing.T, reply []byte) string {
	t.Helper()
	l, err := net.Listen("tcp", pgtest.Host+":0")
	wantError(t, err, "")
	t.Cleanup(func() { l.Close() })
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(reply)
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return "postgres://" + l.Addr().String() + "?sslmode=disable"
}

func TestStandInServers(t *testing.T) {
	ready := codec.AppendReadyForQuery(nil, codec.TxIdle)
	accept := append(codec.AppendAuthenticationOK(nil), ready...)
	for want, reply := range map[string][]byte{
		"expected authentication request 11": append(codec.AppendAuthenticationSASL(nil, "SCRAM-SHA-256"), accept...),
		"expected an authentication request": ready,
		"does not support":                   codec.AppendAuthentication(nil, codec.AuthGSS, nil),
		"too large":                          []byte("HTTP/1.1 400 Bad Request\r\n"),
	} {
		_, err := connect(t, standIn(t, reply), superuser)
		wantError(t, err, want)
	}

	t.Run("no cancel key", func(t *testing.T) {
		reply := append(codec.AppendAuthentication(nil, codec.AuthCleartextPassword, nil), accept...)
		conn, err := connect(t, standIn(t, append(reply, "more"...)), superuser)
		if wantError(t, err, ""); string(conn.Rest) != "more" {
			t.Errorf("Rest is %q", conn.Rest)
		}
		wantError(t, conn.Key.Cancel(t.Context()), "no cancel key")
	})

	t.Run("silence", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if _, err := parse(t, standIn(t, nil)).Connect(ctx, superuser); !upstream.Transient(err) {
			t.Errorf("got %v", err)
		}
		_, err := connect(t, standIn(t, nil)+"&connect_timeout=1", superuser)
		if wantError(t, err, "timeout"); !upstream.Transient(err) {
			t.Error("a timeout is not transient")
		}
	})
}
