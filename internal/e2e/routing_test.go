package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

var secondServer = pgtest.Lazy(pgtest.Options{Settings: map[string]string{"cluster_name": "second"}})

// onTwoServers runs a test in both modes, with SHOW and CREATE TABLE routed to
// a second server, to which second is a direct connection.
func onTwoServers(t *testing.T, test func(w *world, second *client)) {
	first, other := server(t), secondServer(t)
	// One login serves both only if they store the same verifier.
	verifier := dial(t, first.URL("")).value("SELECT rolpassword FROM pg_authid WHERE rolname = current_user")
	other.MustExec(t, "", "ALTER ROLE CURRENT_USER PASSWORD '"+verifier+"'")
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			url := other.URL(other.NewDatabase(t))
			p := proxytest.Start(t, fmt.Sprintf(`
servers: {main: {url: '%s'}, second: {url: '%s'}}
routes: [{commands: [show, CREATE TABLE], to: second}, {to: main}]
pool: {mode: %s, size: 1}`, first.URL(""), url, mode))
			test(newWorld(t, p.URL), dial(t, url))
		})
	}
}

const (
	onSecond = "SHOW cluster_name"
	onFirst  = "SELECT 'first' || current_setting('cluster_name') || '.'"
	spans    = `E 0A000 a statement routed to server "second" cannot join a transaction on server "main"`
)

func TestCommandsGoToTheirServers(t *testing.T) {
	onTwoServers(t, func(w *world, second *client) {
		c := w.dial()
		c.exec("/* c */ create unlogged table a ()")
		w.want(c.do(extended("CREATE TABLE b ()"), syncMessage), "C CREATE TABLE")
		const count = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"
		w.want(second.value(count), "2")
		w.want(c.value(count), "0")
	})
}

func TestRepliesFromTwoServersKeepTheirOrder(t *testing.T) {
	onTwoServers(t, func(w *world, _ *client) {
		c := w.dial()
		c.do(parse("1", onFirst), syncMessage, parse("2", onSecond), syncMessage)
		round := slices.Concat(
			query(onFirst+", pg_sleep(0.002)"), query(onSecond), extended(onFirst), syncMessage, extended(onSecond), syncMessage,
			run("1"), syncMessage, run("2"), syncMessage)
		w.want(c.do(slices.Repeat(round, 5)), slices.Repeat([]string{"D first.", "D second"}, 15)...)
	})
}

func TestTheFirstStatementPicksATransactionsServer(t *testing.T) {
	onTwoServers(t, func(w *world, second *client) {
		c := w.dial()
		c.exec("BEGIN ISOLATION LEVEL SERIALIZABLE", "CREATE TABLE undone ()")
		w.want(c.value("SHOW transaction_isolation"), "serializable")
		c.exec("ROLLBACK")
		w.want(c.do(extended("BEGIN"), extended("CREATE TABLE kept ()"), extended("COMMIT"), syncMessage), "C COMMIT; Z I")
		w.want(second.value("SELECT array_agg(tablename) FROM pg_tables WHERE schemaname = 'public'"), "{kept}")
	})
}

func TestWorkThatSpansServersIsRolledBack(t *testing.T) {
	onTwoServers(t, func(w *world, _ *client) {
		w.admin.exec("CREATE TABLE t (n int)")
		const insert = "INSERT INTO t VALUES (1)"
		c := w.dial()
		w.want(c.do(query(insert+";"+onSecond)), spans, "Z I")
		w.want(c.do(extended(insert), extended(onSecond), extended(insert), syncMessage), "C INSERT 0 1; "+spans, "Z I")
		w.want(c.do(query(insert+"; /*"+strings.Repeat(" ", 3<<20)+"*/"+onSecond)), spans, "Z I")
		c.exec("BEGIN", insert)
		w.want(c.do(query(onSecond)), spans, "Z E")
		w.want(c.do(query("COMMIT")), "C ROLLBACK; Z I")
		w.want(c.value("SELECT count(*) FROM t"), "0")
	})
}

func TestSettingsFollowTheClientBetweenServers(t *testing.T) {
	onTwoServers(t, func(w *world, _ *client) {
		c := w.dial("work_mem", "5MB")
		w.want(c.value("SHOW work_mem"), "5MB")
		c.exec("SET work_mem = '6MB'", "DO $$BEGIN SET lock_timeout = '9s'; END$$")
		w.want(c.value("SHOW work_mem"), "6MB")
		c.exec("BEGIN", onSecond)
		w.want(c.do(query("SET TIME ZONE 'Asia/Tokyo'; RESET work_mem; COMMIT")), "S TimeZone.Asia/Tokyo; Z I")
		w.want(c.value("SELECT current_setting('work_mem'), current_setting('TimeZone'), current_setting('lock_timeout')"),
			"5MB Asia/Tokyo 9s")
	})
}

func TestCancelFindsTheRoutedServer(t *testing.T) {
	onTwoServers(t, func(w *world, second *client) {
		c := w.dial()
		c.send(query("CREATE TABLE slow AS SELECT pg_sleep(600)::text"))
		(&world{T: w.T, admin: second}).untilRunning("pg_sleep")
		c.cancel()
		w.want(c.await(), "E 57014", "Z I")
	})
}
