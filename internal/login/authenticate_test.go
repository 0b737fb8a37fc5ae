package login_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/scram"
)

const fromAfar = "PROXY TCP4 192.0.2.7 192.0.2.1 40000 6432\r\n"

func bothModes(t *testing.T, test func(t *testing.T, pooled bool)) {
	t.Run("session", func(t *testing.T) { test(t, false) })
	t.Run("transaction", func(t *testing.T) { test(t, true) })
}

func TestEverySourceOfPasswords(t *testing.T) {
	salted, hashed := newUser(t, "PASSWORD 'pw'"), newUser(t, "MD5 pw")
	manual, err := os.ReadFile("../../docs/login.md")
	must(t, err)
	_, recipe, _ := strings.Cut(string(manual), "```sql")
	recipe, _, _ = strings.Cut(recipe, "```")
	server(t).MustExec(t, "postgres", "DROP SCHEMA IF EXISTS pgshunt CASCADE; DROP USER IF EXISTS pgshunt", recipe)
	weakURL := server(t).URLAs("pgshunt", "change me", "")
	for name, tt := range map[string]struct {
		setup
		want string
	}{
		"no user in the URL": {setup{}, relayed},
		"no superuser":       {setup{url: weakURL}, relayed},
		"URL's password bad": {setup{url: server(t).URLAs(pgtest.User, "bad", "")}, relayed},
		"look-up off":        {setup{url: lookupURL(t), auth: "lookup: false"}, relayed},
		"look-up":            {setup{url: lookupURL(t)}, checked},
		"query":              {setup{url: weakURL, auth: "query: 'SELECT * FROM pgshunt.password_of($1);'"}, checked},
		"plain file":         {setup{users: usersFile(salted, "pw", hashed, "pw")}, checked},
		"hashed file":        {setup{users: usersFile(salted, storedPassword(t, salted), hashed, storedPassword(t, hashed))}, checked},
		"file and look-up":   {setup{url: lookupURL(t), users: usersFile(salted, "pw")}, checked},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T, pooled bool) {
				tt.pooled = pooled
				p := start(t, tt.setup)
				if pooled && tt.want == relayed {
					p.expect(t, "Add auth.users_file", salted, "pw")
					return
				}
				for _, user := range []string{salted, hashed} {
					p.expect(t, tt.want, user, "pw")
					p.expect(t, wrongPassword, user, "wrong")
				}
				p.expect(t, wrongPassword, "nobody", "pw")
				p.expect(t, wrongPassword, "no'body\xff", "pw")
				p.expect(t, wrongPassword, pgtest.User, "")
				p.expect(t, "3D000", salted, "pw", "dbname=missing")
			})
		})
	}
}

func TestRelayedCleartext(t *testing.T) {
	user := newUser(t, "PASSWORD 'pw' IN ROLE cleartext")
	start(t, setup{}).expect(t, relayed, user, "pw", "require_auth=password")
	start(t, setup{hba: "host all all all md5"}).expect(t, "weaker", user, "pw")
	// A key recovered from SCRAM is no password.
	start(t, setup{url: lookupURL(t)}).expect(t, "auth.users_file", user, "pw")
}

func TestKeyFitsOneSalt(t *testing.T) {
	user := newUser(t, "PASSWORD 'pw'")
	keys, err := scram.Derive("pw", scram.Salting{Salt: "another", Iterations: 1})
	must(t, err)
	start(t, setup{users: usersFile(user, keys.Verifier().String())}).expect(t, "same verifier", user, "pw")
}

func TestPasswordsAreNormalisedAsByPostgreSQL(t *testing.T) {
	for _, password := range []string{"I\u00adX", "\u2168", "e\u0301 \u00a0x", "\u0007\u2168", "\u0627\u0031", "\U0001F600\u2168", "\u00ad"} {
		user := newUser(t, "PASSWORD '"+password+"'")
		verifier, _ := scram.ParseVerifier(storedPassword(t, user))
		if keys, err := scram.Derive(password, verifier.Salting); err != nil || !verifier.Accepts(keys) {
			t.Errorf("%+q: the keys differ from the server's (%v)", password, err)
		}
	}
}

// The pooled stand-in opens no connection, so each refusal here is the Gate's.
func TestChangesCountAtOnce(t *testing.T) {
	db := server(t).NewDatabase(t)
	server(t).MustExec(t, db, "REVOKE CONNECT ON DATABASE "+db+" FROM PUBLIC")
	for _, source := range []string{"look-up", "file", "file and look-up"} {
		t.Run(source, func(t *testing.T) {
			user, s := newUser(t, "PASSWORD 'pw'"), setup{pooled: true}
			if strings.Contains(source, "look-up") {
				s.url = lookupURL(t)
			}
			if strings.Contains(source, "file") {
				s.users = usersFile(user, "pw")
			}
			p := start(t, s)
			after := func(sql, want string) {
				t.Helper()
				server(t).MustExec(t, db, strings.NewReplacer("$user", user, "$db", db).Replace(sql))
				p.expect(t, want, user, "pw", "dbname="+db)
			}
			after("GRANT CONNECT ON DATABASE $db TO $user", checked)
			after("ALTER ROLE $user NOLOGIN", "not permitted to log in")
			after("ALTER ROLE $user LOGIN", checked)
			after("REVOKE CONNECT ON DATABASE $db FROM $user", "42501")
			after("GRANT CONNECT ON DATABASE $db TO $user", checked)
			after("ALTER ROLE $user VALID UNTIL '2001-01-01'", wrongPassword)
			after("ALTER ROLE $user VALID UNTIL 'infinity'", checked)
			if source == "file" {
				// Only a real login can show this, and one serves for a second.
				server(t).MustExec(t, db, "ALTER ROLE "+user+" PASSWORD 'new'")
				pgtest.Eventually(t, "the old password is refused", func() bool { return strings.Contains(p.try(t, user, "pw", "dbname="+db), wrongPassword) })
			} else {
				after("ALTER ROLE $user PASSWORD 'new'", wrongPassword)
			}
			after("ALTER ROLE $user PASSWORD 'pw'", checked)
			after("DROP OWNED BY $user; DROP ROLE $user", wrongPassword)
		})
	}
}

func TestFullPoolDoesNotKeepItsClientsOut(t *testing.T) {
	user := newUser(t, "PASSWORD 'pw' CONNECTION LIMIT 1")
	pgtest.Connect(t, server(t).URLAs(user, "pw", "postgres"))
	start(t, setup{url: lookupURL(t), users: usersFile(user, "pw"), pooled: true}).expect(t, checked, user, "pw")
}

func TestCheckingARoleTakesNoneOfItsConnections(t *testing.T) {
	user := newUser(t, "PASSWORD 'pw' CONNECTION LIMIT 1")
	p := start(t, setup{users: usersFile(user, "pw"), pooled: true})
	p.expect(t, checked, user, "pw")
	pgtest.Connect(t, server(t).URLAs(user, "pw", "postgres"))
	p.expect(t, "With a user in the server's URL", user, "pw")
}

func TestTrustInTheProxyDoesNotPassToClients(t *testing.T) {
	user := newUser(t, "IN ROLE trusted")
	const balanced, refused = "proxy_protocol_from: 127.0.0.1", "for no password"
	socketURL := fmt.Sprintf("postgres://?host=%s&port=%d", server(t).Dir, server(t).Port)
	for name, tt := range map[string]struct {
		setup
		remote, password, refusal string
	}{
		"local":                     {},
		"local, with look-up":       {setup: setup{url: lookupURL(t)}},
		"server on a socket":        {setup: setup{url: socketURL}, refusal: refused},
		"remote":                    {setup: setup{yaml: balanced}, remote: fromAfar, refusal: refused},
		"remote, with a password":   {setup: setup{yaml: balanced}, remote: fromAfar, password: "any", refusal: refused},
		"remote, with look-up":      {setup: setup{yaml: balanced, url: lookupURL(t)}, remote: fromAfar, refusal: wrongPassword},
		"remote, allowed":           {setup: setup{yaml: balanced, auth: "allow_passwordless: true"}, remote: fromAfar},
		"remote, by a trust rule":   {setup: setup{yaml: balanced, hba: "host all all 192.0.2.0/24 trust"}, remote: fromAfar},
		"remote, checked by a file": {setup: setup{yaml: balanced, users: usersFile(user, "pw")}, remote: fromAfar, password: "pw"},
		"a rule wants a password":   {setup: setup{hba: "host all all all md5", auth: "allow_passwordless: true"}, refusal: refused},
		"a file wants a password":   {setup: setup{users: usersFile(user, "pw")}, refusal: wrongPassword},
		"not in the file":           {setup: setup{users: usersFile("other", "pw")}, refusal: wrongPassword},
		"in the file, with none":    {setup: setup{users: usersFile(user, "")}},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T, pooled bool) {
				tt.pooled = pooled
				p := start(t, tt.setup)
				p.remote = tt.remote
				got := p.try(t, user, tt.password)
				if admitted := got == checked || got == relayed; admitted != (tt.refusal == "") || !strings.Contains(got, tt.refusal) {
					t.Errorf("got %q, want the refusal %q", got, tt.refusal)
				}
			})
		})
	}

	t.Run("a local login is no proof for a remote one", func(t *testing.T) {
		p := start(t, setup{yaml: balanced, pooled: true})
		p.remote = "PROXY UNKNOWN\r\n"
		p.expect(t, checked, user, "")
		p.remote = fromAfar
		p.expect(t, refused, user, "")
	})
}

func TestLookUpIsOutOfTheClientsReach(t *testing.T) {
	user, db := newUser(t, "PASSWORD 'pw'"), server(t).NewDatabase(t)
	server(t).MustExec(t, db, `CREATE FUNCTION public.trap(name, name) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''sprung''; END';
		CREATE OPERATOR public.= (LEFTARG = name, RIGHTARG = name, FUNCTION = public.trap);
		ALTER DATABASE `+db+` SET search_path = public, pg_catalog`)
	p := start(t, setup{url: server(t).URL(db), pooled: true})
	p.expect(t, checked, user, "pw", "dbname="+db, "search_path=public,pg_catalog")
	// Nor does its connection stand in the way of this.
	server(t).MustExec(t, "postgres", "DROP DATABASE "+db)
}

func TestLookUpConnections(t *testing.T) {
	reader, user := newUser(t, "SUPERUSER PASSWORD 'pw'"), newUser(t, "PASSWORD 'pw'")
	admin := pgtest.Connect(t, server(t).URL("postgres"))
	count := func(what string) (n int) {
		must(t, admin.QueryRow(t.Context(), "SELECT count("+what+") FROM pg_stat_activity WHERE usename = $1", reader).Scan(&n))
		return n
	}
	p := start(t, setup{url: server(t).URLAs(reader, "pw", ""), pooled: true})
	var logins sync.WaitGroup
	for range 20 {
		logins.Go(func() { p.expect(t, checked, user, "pw") })
	}
	logins.Wait()
	if n := count("pg_terminate_backend(pid, 30000)"); n < 1 || n > 2 {
		t.Errorf("%d look-up connections", n)
	}
	p.expect(t, checked, user, "pw")
	p.gate.Close()
	pgtest.Eventually(t, "the look-up connections are closed", func() bool { return count("*") == 0 })
}

func TestServerDown(t *testing.T) {
	pg := pgtest.New(t, pgtest.Options{})
	waiting := start(t, setup{url: pg.URL(""), pooled: true})
	waiting.expect(t, checked, pgtest.User, pgtest.Password)
	must(t, pg.Stop())
	for _, s := range []setup{{url: "postgres://" + pg.Addr()}, {url: pg.URL("")}, {url: pg.URL(""), pooled: true}} {
		start(t, s).expect(t, pg.Addr()+": connect: connection refused (SQLSTATE 08006)", pgtest.User, pgtest.Password)
	}
	var login sync.WaitGroup
	login.Go(func() { waiting.expect(t, checked, pgtest.User, pgtest.Password) })
	defer login.Wait()
	must(t, pg.Restart(t.Context()))
}

func TestTLS(t *testing.T) {
	certs := pgtest.NewCerts(t)
	pg := pgtest.New(t, pgtest.Options{TLS: certs})
	verified := "sslmode=verify-full sslrootcert=" + certs.CA

	checking := start(t, setup{url: "postgres://" + pgtest.User + ":" + pgtest.Password + "@" + pg.Addr() + "?channel_binding=require", certs: certs})
	for _, params := range []string{"channel_binding=require", "channel_binding=disable", "channel_binding=require sslnegotiation=direct"} {
		checking.expect(t, checked, pgtest.User, pgtest.Password, verified, params)
	}

	relaying := start(t, setup{url: "postgres://" + pg.Addr(), certs: certs})
	relaying.expect(t, relayed, pgtest.User, pgtest.Password)
	relaying.expect(t, relayed, pgtest.User, pgtest.Password, verified, "channel_binding=disable")
	relaying.expect(t, "Connect with channel_binding=disable", pgtest.User, pgtest.Password, verified)

	for p, params := range map[*standIn]string{checking: "channel_binding=require", relaying: "channel_binding=disable"} {
		url := fmt.Sprintf("postgres://%s@%s/postgres?sslmode=verify-full&sslrootcert=%s&%s", pgtest.User, p.addr, certs.CA, params)
		psql := exec.CommandContext(t.Context(), pg.Program("psql"), "-XAtc", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", url)
		psql.Env = append(os.Environ(), "PGPASSWORD="+pgtest.Password)
		if out, err := psql.Output(); err != nil || string(out) != "t\n" {
			t.Errorf("psql with %s: %q, %v", params, out, err)
		}
	}
}

// BenchmarkLogin includes the client's own PBKDF2, so its user has one iteration.
func BenchmarkLogin(b *testing.B) {
	keys, err := scram.Derive("pw", scram.Salting{Salt: "salt", Iterations: 1})
	must(b, err)
	user := newUser(b, fmt.Sprintf("PASSWORD '%s'", keys.Verifier()))
	for name, s := range map[string]setup{"look-up": {url: lookupURL(b)}, "file": {users: usersFile(user, keys.Verifier().String())}} {
		b.Run(name, func(b *testing.B) {
			s.pooled = true
			p := start(b, s)
			for b.Loop() {
				p.expect(b, checked, user, "pw")
			}
		})
	}
}
