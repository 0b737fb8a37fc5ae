package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/codec"
)

// A topic is statements that belong together. In them @ stands for the
// session's own number, which keeps its tables, channels and locks apart from
// those of the sessions that run beside it, and # for a small number.
type topic []string

// Every session has some reads and transaction control.
var (
	reads = topic{
		"SELECT n FROM fixed WHERE n = #", "SELECT * FROM fixed ORDER BY n", "SELECT 6 / (# - 1)", "SELECT $1::int + #",
		"SELECT $1::text", "SELECT * FROM own@ ORDER BY n", "SELECT '2020-01-02 03:04:05+00'::timestamptz, 0.1::float8 * 3",
		"SELECT * FROM which", "SELECT n FROM fixed WHERE n = #", "SELECT nothing", "", "SELEC", "/* a; */ VALUES (#) -- b",
	}
	transactions = topic{
		"BEGIN", "BEGIN", "COMMIT", "COMMIT", "ROLLBACK", "ROLLBACK", "START TRANSACTION READ ONLY", "end",
		"BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT AND CHAIN", "SAVEPOINT a", "ROLLBACK TO a", "RELEASE a",
		"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
	}
)

const showSettings = `SELECT current_user, session_user, current_setting('work_mem'), current_setting('TimeZone'),
	current_setting('search_path'), current_setting('application_name'), current_setting('transaction_isolation'),
	current_setting('extra_float_digits'), coalesce(current_setting('app.tenant', true), '')`

var topics = []topic{
	{
		"SET work_mem = '#MB'", "SET LOCAL work_mem = '7MB'", "RESET work_mem", "SET work_mem TO DEFAULT", "SET work_mem = 'lots'",
		"SELECT set_config('work_mem', '#MB', false)", "SELECT set_config('work_mem', NULL, false) > ''", "RESET ALL",
		"SET app.tenant = 'it''s #'", "RESET app.tenant", "SELECT set_config('app.tenant', 'local', true)",
		"SET extra_float_digits = 0", showSettings, showSettings,
	},
	{
		"SET TIME ZONE 'Asia/Tokyo'", "SET TIME ZONE LOCAL", "SET LOCAL timezone = 'Europe/Paris'", "SET TIME ZONE -#",
		"/* c */ SET application_name = 'app#'", "RESET application_name", "SET IntervalStyle = iso_8601", "RESET ALL",
		"SET DateStyle = German", "SET DateStyle = YMD", "SET DateStyle TO DEFAULT", "SET NAMES 'LATIN1'", "RESET client_encoding",
		"SET standard_conforming_strings = off", "DISCARD ALL", showSettings,
	},
	{
		"SET search_path = other, public", "SET SCHEMA 'public'", "RESET search_path", "SELECT * FROM which",
		"SELECT set_config('search_path', '', false)", "SET LOCAL search_path = other", "SET default_transaction_read_only = on",
		"SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE", showSettings,
	},
	{
		"SET ROLE reader", "SET ROLE NONE", "RESET ROLE", "SET LOCAL ROLE writer", "SET SESSION AUTHORIZATION writer",
		"RESET SESSION AUTHORIZATION", "SET log_min_messages = error", "RESET ALL", "DISCARD ALL", "SELECT * FROM secret",
		showSettings, showSettings,
	},
	{
		"PREPARE q# AS SELECT 10 + #", "EXECUTE q#", "DEALLOCATE q#", "DEALLOCATE s#", "DEALLOCATE PREPARE s#", "DEALLOCATE ALL",
		"DISCARD ALL", "DISCARD PLANS",
	},
	{"PREPARE s# AS SELECT 20 + #", "DEALLOCATE s#"},
	{"INSERT INTO own@ (n) VALUES (#) RETURNING n", "UPDATE own@ SET n = n + 3", "TRUNCATE own@", "INSERT INTO own@ (n) VALUES ($1)"},
	{"ALTER TABLE own@ ADD COLUMN c# int", "ALTER TABLE own@ DROP COLUMN c#", "SELECT * FROM own@ ORDER BY n"},
	{
		"CREATE TEMP TABLE scratch AS SELECT # AS n", "CREATE TEMP TABLE scratch (n int) ON COMMIT DROP", "DROP TABLE scratch",
		"SELECT * FROM scratch", "DISCARD TEMP", "DISCARD ALL",
	},
	{"LISTEN c@", "UNLISTEN c@", "UNLISTEN *", "NOTIFY c@, '#'", "SELECT pg_listening_channels()", "DISCARD ALL"},
	{
		"SELECT pg_advisory_lock(@, #)", "SELECT pg_advisory_unlock(@, #)", "SELECT pg_advisory_unlock_all()",
		"SELECT pg_try_advisory_xact_lock(@, #)",
		"SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() ORDER BY 1",
	},
	{
		"DECLARE k CURSOR WITH HOLD FOR SELECT n FROM fixed ORDER BY n", "DECLARE k CURSOR FOR SELECT 1", "FETCH # FROM k",
		"MOVE k", "CLOSE k", "CLOSE ALL",
	},
	{"SELECT nextval('public.seq@'), currval('public.seq@'), lastval()"},
	{"DO $$BEGIN RAISE NOTICE 'hello'; PERFORM set_config('extra_float_digits', '-3', false); END$$", showSettings},
	{"COPY own@ (n) FROM STDIN", "COPY fixed TO STDOUT", "COPY (SELECT 1 / (3 - n) FROM fixed) TO STDOUT", "COPY own@ (n) FROM STDIN"},
}

// elsewhere is what the routed configuration sends to its second server.
var elsewhere = topic{
	"SHOW work_mem", "SHOW TimeZone", "SHOW search_path", "SHOW role", "SHOW nothing", "DELETE FROM own@ WHERE n = # RETURNING n",
}

var startups = [][]string{
	nil, nil, nil,
	{"application_name", "first"},
	{"options", "-c work_mem=5MB --app.tenant=a\\ b", "TimeZone", "America/Lima"},
	{"search_path", "other,public", "DateStyle", "SQL, DMY", "application_name", "second"},
	{"role", "writer", "work_mem", "6MB"},
}

// generator makes up one session. Each has only a few topics, so that their
// statements meet often.
type generator struct {
	*rand.Rand
	number int
	topics []topic
	// texts is what each statement name was last parsed with.
	texts map[string]string
	// copied says that the unnamed statement may be a COPY, which must not be
	// run again with no rows to follow.
	copied bool
}

func newGenerator(seed int) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), number: seed, texts: map[string]string{}}
	g.topics = []topic{reads, transactions}
	if onlyReads(seed) {
		g.topics = g.topics[:1]
		return g
	}
	for range g.IntN(4) {
		g.topics = append(g.topics, pick(g, topics))
	}
	return g
}

// onlyReads picks runs of sessions that leave the catalog alone, since no read
// is shared while the proxy is unsure of that.
func onlyReads(seed int) bool { return seed%100 < 15 }

func pick[T any](g *generator, from []T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) from(t topic) string {
	return strings.NewReplacer("@", fmt.Sprint(g.number), "#", fmt.Sprint(1+g.IntN(3))).Replace(pick(g, t))
}

func (g *generator) statement() string { return g.from(pick(g, g.topics)) }

// loose returns a statement that needs nothing sent after it.
func (g *generator) loose() string {
	for {
		if sql := g.statement(); !copiesIn(sql) {
			return sql
		}
	}
}

func copiesIn(sql string) bool { return strings.Contains(sql, "STDIN") }

func (g *generator) name() string   { return pick(g, []string{"", "", "s1", "s2", "s3"}) }
func (g *generator) portal() string { return pick(g, []string{"", "", "", "p"}) }

func (g *generator) parse(name, sql string) []byte {
	if name == "" { // it is parsed again unseen, so its columns must not change
		sql = strings.Replace(sql, "SELECT * FROM own", "SELECT n FROM own", 1)
	}
	g.texts[name] = sql
	return parse(name, sql)
}

func (g *generator) bind(portal, name string) []byte {
	if strings.Contains(g.texts[name], "$1") != g.oneIn(20) {
		return bind(portal, name, pick(g, []string{"1", "2", "2", "x"}))
	}
	return bind(portal, name)
}

// step returns the messages to send before the next wait for replies.
func (g *generator) step(c *client) []byte {
	switch atRest := c.status == codec.TxIdle && !c.inBatch; {
	case c.copying:
		return slices.Concat(g.copyRows(), syncMessage)
	case g.copied:
		g.copied = false
		return slices.Concat(syncMessage, closeStatement(""), closePortal(""), syncMessage)
	case atRest && g.oneIn(8):
		return g.routed()
	case c.status != codec.TxFailed && !c.inBatch && g.oneIn(20): // a failed transaction cannot prepare it again
		return slices.Concat(describeStatement(g.name()), syncMessage)
	case c.status == codec.TxFailed && g.oneIn(2):
		return slices.Concat(syncMessage, query(pick(g, []string{"ROLLBACK", "ROLLBACK TO a", "COMMIT"})))
	}
	var messages []byte
	for more := true; more; more = g.oneIn(4) {
		if sql := g.statement(); copiesIn(sql) {
			return append(messages, g.copyIn(sql)...)
		}
		messages = append(messages, g.request()...)
	}
	return messages
}

func (g *generator) request() (messages []byte) {
	switch g.IntN(12) {
	case 0, 1, 2, 3:
		return query(g.loose())
	case 4:
		return query(g.loose() + "\n; " + g.loose() + "\n;" + g.loose())
	case 5:
		return slices.Concat(g.parse("", g.loose()), g.bind("", ""), describePortal(""), execute("", 0), syncMessage)
	case 6:
		return slices.Concat(g.bind("", g.name()), execute("", 0), syncMessage)
	case 7:
		name := g.name()
		return slices.Concat(g.parse(name, g.loose()), describeStatement(name), syncMessage)
	}
	for range 1 + g.IntN(4) {
		messages = append(messages, g.piece()...)
	}
	if g.oneIn(5) {
		return append(messages, flush...)
	}
	return append(messages, syncMessage...)
}

// piece returns part of a batch in the extended protocol.
func (g *generator) piece() []byte {
	const addIntegers = 177 // the OID of int4pl
	name, portal := g.name(), g.portal()
	switch g.IntN(16) {
	case 0:
		return g.parse(name, g.loose())
	case 1:
		return g.bind(portal, name)
	case 2:
		// Not the unnamed portal: PostgreSQL 15 may crash on one that a failed Query has left.
		return execute("p", g.Int32N(3))
	case 3:
		return describePortal(portal)
	case 4:
		return pick(g, [][]byte{closeStatement(name), closePortal(portal)})
	case 5:
		return pick(g, [][]byte{flush, copyData("1\n"), copyDone, query(g.loose()), functionCall(addIntegers, "1", "2")})
	case 6, 7, 8, 9:
		return slices.Concat(g.bind(portal, name), slices.Repeat(execute(portal, g.Int32N(3)), 1+g.IntN(4)/3))
	case 10:
		return slices.Concat(closeStatement(name), g.parse(name, g.loose()), g.bind(portal, name), execute(portal, 0))
	}
	return slices.Concat(g.parse("", g.loose()), g.bind(portal, ""), execute(portal, 0))
}

// copyIn starts a COPY, and may send its rows without waiting to be asked.
func (g *generator) copyIn(sql string) []byte {
	start := pick(g, [][]byte{
		query(sql), query("SELECT 1; " + sql + "; SELECT 2"),
		slices.Concat(extended(sql), flush), slices.Concat(extended(sql), syncMessage),
	})
	g.copied = true
	return slices.Concat(start, pick(g, [][]byte{nil, slices.Concat(g.copyRows(), syncMessage)}))
}

func (g *generator) copyRows() (messages []byte) {
	for range g.IntN(4) {
		messages = append(messages, copyData(pick(g, []string{"7\n", "8\n9", "1\n", "5\n6\n", "x\n"}))...)
	}
	return append(messages, pick(g, [][]byte{copyDone, copyDone, copyDone, copyFail})...)
}

// routed returns whole transactions for the second server, between others.
func (g *generator) routed() []byte {
	sql := g.from(elsewhere)
	return pick(g, [][]byte{
		query(sql),
		slices.Concat(query(g.from(reads)), query(sql), query(g.from(reads))),
		slices.Concat(extended(sql), syncMessage, g.parse("", "SELECT 1"), syncMessage),
		slices.Concat(parse("r", sql), syncMessage, run("r"), closeStatement("r"), syncMessage),
		slices.Concat(query("BEGIN"), query(sql), query(g.from(topics[0][:5])), query(g.from(elsewhere)), query("COMMIT")),
	})
}
