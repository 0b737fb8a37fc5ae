package config_test

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/router"
)

const oneServer = "servers: {main: {url: 'postgres://db'}}\n"

func parse(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := config.Parse([]byte(text), "/etc/pgshunt")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	const clean = `listen: ["*:6432", 7000, run/.s.PGSQL.6432]
servers:
  main: {url: "postgres://a", replicas: "postgres://b", max_lag: 1s}
  ddl: {url: "postgres://c"}
routes:
  - {commands: [CREATE TABLE], users: Al, to: ddl}
  - to: main
pool: {mode: transaction, size: 010, share_reads: no, lifetime: }
auth: {users_file: users.txt, hba_file: /srv/hba}
log: {level: warn}
proxy_protocol_from: [10.0.0.0/8, "::1"]
instance: 2
peers: {1: "a:1"}
`
	cased := strings.NewReplacer("pool:", "Pool:", "mode: transaction", "MODE: Transaction", "CREATE TABLE", "create  Table", "warn", "WARN", "no,", "No,")
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "---\n" + cased.Replace(clean) + "---\n"} {
		c := parse(t, text)
		createTable, _ := router.ParseCommands("CREATE TABLE")
		equal(t, c.Listen, []config.Address{{Network: "tcp", Address: ":6432"}, {Network: "tcp", Address: "127.0.0.1:7000"}, {Network: "unix", Address: "/etc/pgshunt/run/.s.PGSQL.6432"}})
		equal(t, c.Routes, []router.Route{{Commands: createTable, Users: []string{"Al"}, To: "ddl"}, {To: "main"}})
		equal(t, c.Servers["main"].Replicas[0].String(), "b:5432")
		equal(t, []time.Duration{c.Servers["main"].MaxLag, c.Servers["ddl"].MaxLag, c.Pool.Lifetime}, []time.Duration{time.Second, 5 * time.Second, time.Hour})
		equal(t, c.Pool.Mode, config.Transaction)
		equal(t, c.Pool.Size, 10)
		equal(t, c.Pool.ShareReads, false)
		equal(t, c.Auth, config.Auth{UsersFile: "/etc/pgshunt/users.txt", HBAFile: "/srv/hba", Lookup: true})
		equal(t, c.Log.Level.Level(), slog.LevelWarn)
		equal(t, c.ProxyProtocolFrom[1].Prefix, netip.MustParsePrefix("::1/128"))
		equal(t, c.Peers, map[int]config.Address{1: {Network: "tcp", Address: "a:1"}})
	}
}

func TestFlagsMatchAFile(t *testing.T) {
	flags, err := config.FromFlags(config.Flags{Upstream: "postgres://db", Listen: []string{":1"}, PoolMode: "transaction", PoolSize: 3})
	if err != nil {
		t.Fatal(err)
	}
	file := parse(t, oneServer+"listen: ':1'\npool: {mode: transaction, size: 3}")
	equal(t, flags.Routes, []router.Route{{To: "main"}})
	equal(t, flags.Servers["main"].Primary.URL(), "postgres://db")
	flags.Servers["main"].Primary = file.Servers["main"].Primary
	if !reflect.DeepEqual(*flags.Servers["main"], *file.Servers["main"]) || flags.Pool != file.Pool || flags.Limits != file.Limits || flags.Auth != file.Auth {
		t.Errorf("got %+v, want %+v", flags, file)
	}
	equal(t, flags.Listen, file.Listen)
}

func TestEnvironmentStaysText(t *testing.T) {
	const tricky = "a: [b] # ${SIZE}\nloops: 9"
	t.Setenv("TRICKY", tricky)
	t.Setenv("SIZE", "7")
	t.Setenv("WORD", "null")
	c := parse(t, oneServer+"# ${UNSET}\npool:\n  size: ${SIZE}\nadmin:\n  users:\n  - ${TRICKY}\n  - ${WORD}\n  - $$${SIZE}$$ $SIZE ${$}{SIZE}")
	equal(t, c.Admin.Users, []string{tricky, "null", "$$7$$ $SIZE ${SIZE}"})
	equal(t, []int{c.Pool.Size, c.Loops}, []int{7, 0})
}

func TestMistakes(t *testing.T) {
	const twoServers = "servers: {a: {url: 'postgres://a'}, b: {url: 'postgres://b'}}\n"
	for text, want := range map[string]string{
		"":                             "servers: expected at least one server",
		"just text":                    "line 1: expected a mapping with the keys listen,",
		"servers:\n  main:\n":          "line 2: servers.main.url: expected a URL",
		"servers:\n  m: postgres://db": "line 2: servers.m: expected a mapping with the keys url,",
		"servers:\n\tmain: {}":         "line 2: not valid YAML: found character that cannot start any token; indent with spaces",
		"servers:\n  m:\n    url: ${PGSHUNT_UNSET}":                       "line 3: servers.m.url: the environment variable PGSHUNT_UNSET is not set",
		"servers:\n  m:\n    url: postgres://a\n    replicas:\n    - db2": "line 5: servers.m.replicas[0]: expected a URL",
		oneServer + "pool: {size: ${N}}":                                  "put quotes around a value that holds ${NAME}",
		oneServer + "pool:\n  sise: 3":                                    "line 3: pool.sise: unknown key; expected one of mode, size,",
		oneServer + "pool:\n  size: 3\n  Size: 4":                         "line 4: pool.size: already given on line 3",
		oneServer + "pool: {size: 0}":                                     "line 2: pool.size: expected more than 0",
		oneServer + "pool: {size: -1}":                                    `line 2: pool.size: expected a whole number, 0 or more, found "-1"`,
		oneServer + "pool: {size: [1]}":                                   "line 2: pool.size: expected a single value",
		oneServer + "pool: {mode: statement}":                             `line 2: pool.mode: expected one of ["session" "transaction"], found "statement"`,
		oneServer + "pool: {lifetime: 3600}":                              "line 2: pool.lifetime: expected a duration with a unit",
		oneServer + "pool: {share_reads: maybe}":                          "line 2: pool.share_reads: expected true or false",
		oneServer + "listen: localhost":                                   "line 2: listen: expected host:port",
		oneServer + "listen: [6432, 6432]":                                "line 2: listen[1]: 127.0.0.1:6432 is listed twice",
		oneServer + "admin: {listen: 6432}":                               "line 2: admin.listen: expected an address of its own",
		oneServer + "listen: /" + strings.Repeat("x", 107):                "line 2: listen: expected a socket's path of at most",
		oneServer + "auth: {hba_file: }":                                  "line 2: auth.hba_file: expected the name of a file",
		"```yaml\n" + oneServer + "```":                                   "remove the ``` lines",
		"[databases]\n* = host=db\n[pgbouncer]\npool_mode = session":      "looks like pgbouncer.ini",
		"[pgbouncer]\npool_mode = session":                                "looks like pgbouncer.ini",
		"servers:\u00a0\n  main: {}":                                      "line 1 has a no-break space",
		oneServer + "tls: {cert: a}":                                      "line 2: tls: expected both cert and key",
		oneServer + "auth: {query: SELECT 1}":                             "line 2: auth.query: expected a query that takes",
		oneServer + "admin: {pprof: true}":                                "line 2: admin.pprof: expected admin.listen",
		oneServer + "peers: {1: 'a:1'}":                                   "instance: expected this instance's id",
		oneServer + "instance: 1\npeers: {256: 'a:1'}":                    "line 3: peers.256: expected an id from 1 to 255",
		oneServer + "proxy_protocol_from: lb":                             "line 2: proxy_protocol_from: expected an address or a range",
		oneServer + "---\nloops: 1":                                       "line 2: expected one YAML document",
		twoServers:                                                        "routes: expected routes",
		twoServers + "routes:\n- to: c":                                   `line 3: routes[0].to: expected the name of a server (a, b), found "c"`,
		twoServers + "routes:\n- to: a\n- {users: u, to: b}":              "line 4: routes[1]: never used, as the route on line 3 matches everything",
		twoServers + "routes:\n- {users: [], to: a}":                      "line 3: routes[0].users: expected at least one name",
		twoServers + "routes:\n- to: a\n  commands:\n  - DROP\n  - SELCT": "line 6: routes[0].commands[1]: ",
	} {
		_, err := config.Parse([]byte(text), "")
		if e, ok := errors.AsType[*config.Error](err); !ok || len(e.Mistakes) != 1 || !strings.Contains(e.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestEveryMistakeIsReportedInOrder(t *testing.T) {
	_, err := config.Parse([]byte("routes: {to: nowhere}\nloops: many\n"+oneServer+"extra: 1"), "")
	e, _ := errors.AsType[*config.Error](err)
	var lines []int
	for _, m := range e.Mistakes {
		lines = append(lines, m.Line)
	}
	equal(t, lines, []int{1, 2, 4})
}

func TestManualNamesEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, section := range []reflect.Type{
		reflect.TypeFor[config.Config](), reflect.TypeFor[config.Server](), reflect.TypeFor[config.RouteEntry](),
		reflect.TypeFor[config.Pool](), reflect.TypeFor[config.TLS](), reflect.TypeFor[config.Auth](),
		reflect.TypeFor[config.Limits](), reflect.TypeFor[config.Admin](), reflect.TypeFor[config.Log](),
	} {
		for field := range section.Fields() {
			key := field.Tag.Get("yaml")
			if !slices.Contains([]string{"", "-"}, key) && !regexp.MustCompile("[`.]"+key+"`").Match(manual) {
				t.Errorf("%s of %s is not in the manual", key, section.Name())
			}
		}
	}
}
