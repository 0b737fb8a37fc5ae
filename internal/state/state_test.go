package state_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

func settings(pairs ...string) *state.Settings {
	var list []codec.Parameter
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, codec.Parameter{Name: pair[0], Value: pair[1]})
	}
	return state.NewSettings(list)
}

func connect(t *testing.T) *pgconn.PgConn {
	return pgtest.Connect(t, pgtest.Shared(t).URL("postgres")).PgConn()
}

func exec(t *testing.T, conn *pgconn.PgConn, sql string) [][][]byte {
	t.Helper()
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return results[len(results)-1].Rows
}

// probe runs a client's text on a connection with the given settings, and asks what it left.
func probe(t *testing.T, conn *pgconn.PgConn, current *state.Settings, sql string) state.Finding {
	t.Helper()
	var p state.Probe
	for _, st := range router.Analyze([]byte(sql), router.Dialect{}).Statements {
		p.Note(&st, current, 0)
	}
	exec(t, conn, sql)
	inquiry := p.Inquire(state.Session{User: pgtest.User, Startup: state.NoSettings, Current: current})
	found, err := inquiry.Read(exec(t, conn, inquiry.SQL()))
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestAProbeFindsWhatLasts(t *testing.T) {
	before := settings("work_mem", "5MB")
	for sql, want := range map[string]*state.Settings{
		"SET work_mem = 6144": settings("work_mem", "6MB"),
		"RESET ALL":           state.NoSettings,
		"BEGIN; RESET work_mem; SET lock_timeout = 1; ROLLBACK":                      before,
		"BEGIN; SET work_mem = '6MB'; SAVEPOINT a; RESET ALL; ROLLBACK TO a; COMMIT": settings("work_mem", "6MB"),
		"SET ROLE pg_monitor":                  settings("work_mem", "5MB", "role", "pg_monitor"),
		"SET ROLE pg_monitor; SET ROLE NONE":   before,
		"SET SESSION AUTHORIZATION pg_monitor": settings("work_mem", "5MB", "session_authorization", "pg_monitor", "role", "none"),
		`SET "A".b = 'é''\'`:                   settings("work_mem", "5MB", "a.b", `é'\`),
	} {
		conn := connect(t)
		exec(t, conn, before.RestoreSQL(false))
		if got := probe(t, conn, before, sql).Actual; !got.Equal(want) {
			t.Errorf("%s: found %q, want %q", sql, got.Key(), want.Key())
		}
	}
}

func TestAProbeFindsPins(t *testing.T) {
	for sql, want := range map[string]string{
		"LISTEN c; PREPARE p AS SELECT 1":                      "listen,sql_prepare",
		"BEGIN; LISTEN c; SELECT pg_advisory_lock(1); ABORT":   "advisory_lock",
		"CREATE TEMP TABLE t () ON COMMIT DROP":                "",
		"CREATE TEMP VIEW v AS SELECT 1":                       "temp_objects",
		"DECLARE c CURSOR WITH HOLD FOR SELECT 1":              "held_cursor",
		"SELECT pg_advisory_lock(2), pg_advisory_unlock_all()": "",
	} {
		if got := probe(t, connect(t), state.NoSettings, sql).Pins.String(); got != want {
			t.Errorf("%s: found %q, want %q", sql, got, want)
		}
	}
}

func TestAnySettingsCanBeReachedFromAnyOthers(t *testing.T) {
	const show = `SELECT concat_ws('|', current_user, session_user, current_setting('log_min_messages'),
		current_setting('search_path'), current_setting('app.text', true))`
	cases := map[string]*state.Settings{
		`postgres|postgres|warning|"$user", public|`:  settings("app.text", ""),
		`pg_monitor|postgres|error|"$user", public|a`: settings("role", "pg_monitor", "log_min_messages", "error", "app.text", "a"),
		`pg_monitor|pg_monitor|fatal|a,"B c"|'; --\` + "\n": settings(
			"session_authorization", "pg_monitor", "log_min_messages", "fatal", "search_path", `a,"B c"`, "app.text", `'; --\`+"\n"),
	}
	conn := connect(t)
	for from := range maps.Values(cases) {
		for want, to := range cases {
			for _, sql := range []string{to.RestoreSQL(false), to.ChangeSQL(from)} {
				exec(t, conn, from.RestoreSQL(false))
				exec(t, conn, sql)
				if got := string(exec(t, conn, show)[0][0]); got != want {
					t.Errorf("after %s: %q, want %q", sql, got, want)
				}
			}
		}
	}
}

func TestReportedYieldsWhatHasChanged(t *testing.T) {
	before := state.NewReported([]codec.Parameter{{Name: "server_version", Value: "18beta1"}, {Name: "TimeZone", Value: "UTC"}})
	after := before.With("standard_conforming_strings", "off").With("TimeZone", "UTC")
	want := []codec.Parameter{{Name: "standard_conforming_strings", Value: "off"}}
	if got := slices.Collect(after.Since(before)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if before.Dialect().BackslashEscapes || !after.Dialect().BackslashEscapes || !after.HasLongCancelKeys() {
		t.Errorf("misread %q", after.Messages())
	}
}
