package config_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// namesFile keeps the fuzzer from making up files to read.
func namesFile(text string) bool {
	return strings.Contains(text, "cert") || strings.Contains(text, "sslkey") || strings.Contains(text, "file")
}

// A configuration is either usable, or refused with what is wrong in it.
func FuzzConfig(f *testing.F) {
	f.Add("listen: [':1', ./s]\nservers: {a: &a {url: 'postgres://u@h/d', replicas: 'postgres://r'}, b: *a}\nroutes:\n- {commands: CREATE, to: a}\n- to: b")
	f.Add("servers:\r\n  m:\r\n    url: postgres://h\r\npool: {Mode: transaction, size: 1, lifetime: 1m}\r\ninstance: 1\r\npeers: {2: 'h:1'}")
	f.Add("&a {servers: *a, routes: [*a, ~], admin: {users: '${$}'}}")
	f.Fuzz(func(t *testing.T, text string) {
		if namesFile(text) {
			return
		}
		c, err := config.Parse([]byte(text), t.Name())
		if err != nil {
			if e, ok := errors.AsType[*config.Error](err); !ok || len(e.Mistakes) == 0 || e.Mistakes[0].Message == "" {
				t.Fatalf("refused with %#v", err)
			}
			return
		}
		if len(c.Listen) == 0 || len(c.Routes) == 0 || c.Pool.Size < 1 {
			t.Fatalf("accepted %+v", c)
		}
		for _, route := range c.Routes {
			if s := c.Servers[route.To]; s == nil || s.Primary == nil {
				t.Fatalf("a route leads to %q, which is no server", route.To)
			}
		}
	})
}

// Escaped, any text can be a URL's user, password and database, and stays that.
func FuzzServerURL(f *testing.F) {
	f.Add("al", `p@ss/?'\ host=x`, "shop?", "postgres://a:1,[::1]/d?sslmode=allow")
	f.Fuzz(func(t *testing.T, user, password, database, anything string) {
		if !namesFile(anything) {
			if s, err := upstream.Parse(anything); err == nil && s.String() == "" {
				t.Fatalf("%q has no address", anything)
			}
		}
		if user == "" || password == "" || database == "" || strings.Contains(user+password+database, "\x00") {
			return
		}
		s, err := upstream.Parse("postgres://" + escapeAll(user) + ":" + escapeAll(password) + "@db/" + escapeAll(database))
		if err != nil {
			t.Fatal(err)
		}
		own, err := s.OwnConfig("")
		if got := []string{own.User, own.Password, own.Database, own.Host}; err != nil || !reflect.DeepEqual(got, []string{user, password, database, "db"}) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func escapeAll(text string) string {
	return "%" + strings.ReplaceAll(fmt.Sprintf("% x", text), " ", "%")
}
