package upstream

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	// None of these may show through.
	for name, value := range map[string]string{
		"PGUSER": "env", "PGDATABASE": "env", "PGPORT": "6432", "PGHOST": "env", "PGSSLMODE": "bad", "PGOPTIONS": "-c a=b",
		"PGTARGETSESSIONATTRS": "bad", "PGSSLCERT": "bad", "PGREQUIREAUTH": "bad",
	} {
		t.Setenv(name, value)
	}
	for _, tt := range []struct{ url, addresses, user, password, database string }{
		{url: "postgres://db", addresses: "db:5432"},
		{url: " PostgreSQL://db:1/ ", addresses: "db:1"},
		{"postgres://al%40ice:a+b%2F'\\@c@db/my%20shop", "db:5432", "al@ice", `a+b/'\@c`, "my shop"},
		{url: "postgres://a:1,[::1],[::1]:3,b?sslmode=allow", addresses: "a:1,[::1]:5432,[::1]:3,b:5432"},
		{"postgres://?host=/run/pg&port=7&user=u&password=p@&dbname=d", "/run/pg/.s.PGSQL.7", "u", "p@", "d"},
		{url: "postgres://%2Frun%2Fpg:7", addresses: "/run/pg/.s.PGSQL.7"},
	} {
		s, err := Parse(tt.url)
		if err != nil {
			t.Errorf("%s: %v", tt.url, err)
			continue
		}
		if s.String() != tt.addresses || s.HasUser() != (tt.user != "") || s.Database("") != tt.database {
			t.Errorf("%s: got %s, user %t, database %q", tt.url, s, s.HasUser(), s.Database(""))
		}
		if s.HasUser() && (s.base.User != tt.user || s.base.Password != tt.password) {
			t.Errorf("%s: got user %q, password %q", tt.url, s.base.User, s.base.Password)
		}
		if got := (&attempt{server: s}).startupParams(); len(got) != 2 {
			t.Errorf("%s: sends %v", tt.url, got)
		}
	}
}

func TestParseNamesTheMistakeButNotThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"host=db password=hunter2":                        "expected a URL",
		"postgres://u:hunter2@db:port":                    "invalid port",
		"postgres://u:hunter2/x@db":                       "%2F",
		"postgres://u:x?hunter2@db":                       "%3F",
		"postgres://u:hunter2%@db":                        "%25",
		"postgres://u:hunter2@db?sslmod=require":          `"sslmod"`,
		"postgres://u:hunter2@db?sslmode=yes":             "sslmode",
		"postgres://u:hunter2@db?sslnegotiation=direct":   "sslmode=require",
		"postgres://u:hunter2@db?sslrootcert=missing.crt": "missing.crt",
		"postgres://u:hunter2@db?target_session_attrs=x":  "target_session_attrs",
	} {
		if _, err := Parse(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want a mention of %s", url, err, want)
		}
	}
}

func TestCredentialStaysOutOfLogs(t *testing.T) {
	var out strings.Builder
	cred := Credential{Password: "hunter2"}
	fmt.Fprintf(&out, "%v %+v", cred, Request{Credential: cred})
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "credential", cred)
	if strings.Contains(out.String(), "hunter2") {
		t.Error(out.String())
	}
}
