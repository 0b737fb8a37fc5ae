package login_test

import (
	"fmt"
	"os/user"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestRulesMatch(t *testing.T) {
	certs, name := pgtest.NewCerts(t), newUser(t, "PASSWORD 'pw'")
	const tls = "sslmode=require"
	for _, tt := range []struct {
		rule, params string
		matches      bool
	}{
		{"host all all all", "", true},
		{"host all all all", tls, true},
		{"local all all", "", false},
		{"hostssl all all all", "", false},
		{"hostssl all all all", tls, true},
		{"hostnossl all all all", tls, false},
		{"hostgssenc all all all", "", false},
		{"host all all 192.0.2.0/24", "", true},
		{"host all all 192.0.2.9/24", "", true},
		{"host all all 192.0.2.0 255.255.255.252", "", false},
		{"host all all 192.0.2.4 255.255.255.252", "", true},
		{"host all all ::/0", "", false},
		{"host all all 127.0.0.1/32", "", false},
		{"host a, postgres a,$user all", "", true},
		{"host POSTGRES all all", "", false},
		{`host "all" all all`, "", false},
		{`host "/^post.{2,4}$" /^user all`, "", true},
		{"host sameuser all all", "", false},
		{"host sameuser all all", "dbname=$user", true},
		{"host replication all all", "dbname=replication", false},
		{"host replication all all", "replication=on", true},
		{"host replication all all", "replication=database", false},
		{"host all all all", "replication=database", true},
		{"host all all all", "replication=true", false},
		{"host " + strings.Repeat("d", 63) + " all all", "dbname=" + strings.Repeat("d", 70), true},
	} {
		fill := strings.NewReplacer("$user", name).Replace
		p := start(t, setup{hba: fill(tt.rule) + " reject", certs: certs, yaml: "proxy_protocol_from: 127.0.0.0/8"})
		p.remote = fromAfar
		want := map[bool]string{true: "pg_hba.conf rejects", false: "no pg_hba.conf entry"}[tt.matches]
		if got := p.try(t, name, "pw", fill(tt.params)); !strings.Contains(got, want) || !strings.Contains(got, "192.0.2.7") {
			t.Errorf("%s, for %q: %s", tt.rule, tt.params, got)
		}
	}

	// The rule is about the database reached, not the one asked for.
	p := start(t, setup{url: "postgres://" + server(t).Addr() + "/postgres", hba: "host postgres all samehost reject\nhost all all all md5"})
	p.expect(t, "pg_hba.conf rejects", name, "pw", "dbname=other")
}

func TestPasswordMethods(t *testing.T) {
	salted, hashed := newUser(t, "PASSWORD 'pw'"), newUser(t, "MD5 pw")
	expired := newUser(t, "PASSWORD 'pw' VALID UNTIL '2001-01-01'")
	for _, tt := range []struct{ method, user, file, exchange, want string }{
		{"scram-sha-256", salted, "", "scram-sha-256", checked},
		{"scram-sha-256", hashed, "", "scram-sha-256", wrongPassword},
		{"scram-sha-256", hashed, "pw", "scram-sha-256", checked},
		{"md5", salted, "", "scram-sha-256", checked},
		{"md5", hashed, "", "md5", checked},
		{"md5", salted, "pw", "md5", checked},
		{"md5", "nobody", "", "scram-sha-256", wrongPassword},
		{"password", salted, "", "password", checked},
		{"password", hashed, "", "password", checked},
		{"password", salted, "pw", "password", checked},
		{"password", expired, "", "password", wrongPassword},
		{"password", "nobody", "", "password", wrongPassword},
	} {
		t.Run(tt.method, func(t *testing.T) {
			p := start(t, setup{url: lookupURL(t), hba: "host all all all " + tt.method, users: usersFile(tt.user, tt.file)})
			p.expect(t, tt.want, tt.user, "pw", "require_auth="+tt.exchange)
			p.expect(t, wrongPassword, tt.user, "wrong")
			p.expect(t, wrongPassword, tt.user, "")
		})
	}
}

func TestClientCertificates(t *testing.T) {
	certs, name := pgtest.NewCerts(t), newUser(t, "PASSWORD 'pw'")
	showing := func(issuer *pgtest.Certs, name string) string {
		pair, err := issuer.Client(name)
		must(t, err)
		return fmt.Sprintf("sslmode=require sslcert=%s sslkey=%s", pair.Cert, pair.Key)
	}
	own, others, foreign := showing(certs, name), showing(certs, "other"), showing(pgtest.NewCerts(t), name)
	gate := func(method string) *standIn {
		return start(t, setup{certs: certs, users: usersFile(name, "pw"), hba: "hostssl all all all " + method})
	}

	p := gate("cert")
	p.expect(t, checked, name, "", own)
	p.expect(t, "certificate authentication failed", name, "pw", others)
	p.expect(t, "requires a valid client certificate", name, "pw", "sslmode=require")
	if got := p.try(t, name, "pw", foreign); got == checked {
		t.Error("accepted a certificate from another authority")
	}

	p = gate("scram-sha-256 clientcert=verify-ca")
	p.expect(t, checked, name, "pw", others)
	p.expect(t, wrongPassword, name, "", own)
	p.expect(t, "requires a valid client certificate", name, "pw", "sslmode=require")
	gate("scram-sha-256 clientcert=verify-full").expect(t, "certificate authentication failed", name, "pw", others)
}

func TestPeer(t *testing.T) {
	me, err := user.Current()
	must(t, err)
	other := newUser(t, "IN ROLE trusted")
	if me.Username != pgtest.User {
		server(t).MustExec(t, "postgres", fmt.Sprintf(`DROP USER IF EXISTS "%[1]s"; CREATE USER "%[1]s" PASSWORD '%s'`, me.Username, pgtest.Password))
	}
	p := start(t, setup{hba: "local all all peer", users: usersFile(me.Username, pgtest.Password)})
	p.expect(t, checked, me.Username, "", "host="+p.dir, "port=5432")
	p.expect(t, "Peer authentication failed", other, "", "host="+p.dir, "port=5432")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	name := newUser(t, `PASSWORD 'p "w'`)
	users := "; comment\n\n# another\n  \"" + name + "\"\t\"p \"\"w\" \"\" ; ignored\n"
	hba := "# comment\n\nHOST all \\\n  all\t127.0.0.1/32 SCRAM-SHA-256 # why\nhost all all all reject"
	utf16 := func(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" }
	for _, save := range []func(string) string{
		func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		utf16,
	} {
		start(t, setup{users: save(users), hba: save(hba)}).expect(t, checked, name, `p "w`)
	}
}

func TestMistakesInRules(t *testing.T) {
	for line, want := range map[string]string{
		"hots all all all md5":                      `"hots"`,
		"include other.conf":                        `"include"`,
		"host all all md5":                          "expected a range",
		"host all all all":                          "expected a type",
		"local all all 127.0.0.1/32 md5":            "expected one of the methods",
		"host all all 127.0.0.1 md5":                "expected a range",
		"host all all 10.0.0.0 255.0.255.0 md5":     "expected a range",
		"host all all db.example.com md5":           "expected a range",
		"host all all all ldap":                     `"ldap"`,
		"host ALL all all reject":                   "expected all for the keyword",
		"host all +admins all reject":               "+admins is not supported",
		"host @file all all reject":                 "@file is not supported",
		"host samerole all all reject":              "samerole is not supported",
		"host /( all all reject":                    "regexp",
		`host "all all all reject`:                  "unclosed quote",
		"host all all all cert":                     "expected hostssl",
		"host all all all peer":                     "expected local",
		"hostssl all all all cert map=people":       `option "map"`,
		"hostssl all all all md5 clientcert=verify": `option "clientcert"`,
	} {
		_, err := login.ParseRules("hba", "local all \\\n all trust\n"+line)
		if err == nil || !strings.HasPrefix(err.Error(), "hba: line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
	if _, err := login.ParseRules("hba", "# nothing\n"); err == nil {
		t.Error("accepted a file with no rule")
	}
}

func TestMistakesInUsers(t *testing.T) {
	for _, line := range []string{`bob hunter2`, `"bob"`, `"bob" "hunter2`, `"" "hunter2"`, `“bob” “hunter2”`, `"bob" "hun"ter2"`, `"bob" "SCRAM-SHA-256$hunter2"`, `"al" "hunter2"`} {
		_, err := login.ParseUsers("users", "\"al\" \"pw\"\n"+line)
		if err == nil || !strings.HasPrefix(err.Error(), "users: line 2: ") || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}
