package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
)

// padding takes a text past the size that the proxy reads whole.
var padding = strings.Repeat("x;", 1100<<10)

func TestLargeMessagesStreamThrough(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		a, b := w.dial("work_mem", "5MB"), w.dial()
		measure := "SELECT length('" + padding + "')"
		w.want(a.do(query("SELECT 1"), query(measure), query("SELECT 2")), "D 1", "D 2252800", "D 2")
		w.want(a.do(extended(measure), parse("s", "SELECT $1::text"), run("s", padding), syncMessage), "D 2252800", "(2252800 bytes")
		w.want(a.do(extended("nonsense"), query(measure), syncMessage), "E 42601", "; Z I")

		// What lies beyond the first megabytes is still seen.
		a.exec(measure + "; SET work_mem = '9MB'; CREATE TEMP TABLE x ()")
		w.want(b.do(query("SHOW work_mem; TABLE x")), "D 4MB", "E 42P01")
		w.want(a.do(query("SHOW work_mem; TABLE x")), "D 9MB", "C SELECT 0")
		a.exec(measure + "; RESET work_mem; DEALLOCATE ALL")
		w.want(a.do(query("SHOW work_mem"), run("s", ""), syncMessage), "D 5MB", "E 26000")
	})
}

func TestHalfALargeQueryNeverRuns(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		c, message := w.dial(), query("INSERT INTO t VALUES (1) -- "+padding)
		c.write(message[:len(message)-1])
		c.conn.Close()
		w.want(w.dial().value("SELECT count(*) FROM t"), "0")
	})
}

func TestASlowReaderHoldsBackItsServer(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		c := w.dial()
		c.send(query("SELECT repeat('x', 1000), generate_series(1, 100000000)"))
		w.until("EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite')")
		c.conn.Close()
		w.want(w.dial().value("SELECT 1"), "1")
		w.until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite')")
	})
}

func TestABadFrameClosesOnlyItsClient(t *testing.T) {
	for _, pool := range []string{"", poolOfOne} {
		w := proxied(t, pool)
		bystander := w.dial()
		for _, frame := range []string{
			"Q\xff\xff\xff\xff", "Q\x00\x00\x00\x03", "Q\x7f\xff\xff\xff", "S\x00\x10\x00\x00", "!\x00\x00\x00\x04", "p\x00\x00\x00\x04",
		} {
			c := w.dial()
			c.exec("BEGIN", "SET work_mem = '9MB'")
			c.write([]byte(frame))
			w.want(c.rest(), "E FATAL 08P01", hungUp)
			w.want(bystander.do(query("SHOW work_mem")), "D 4MB", "Z I")
		}
	}
}

func TestABadBodyFailsOnlyItsBatch(t *testing.T) {
	for _, pool := range []string{"", poolOfOne} {
		w := proxied(t, pool)
		c := w.dial()
		for _, message := range []string{
			"Qno end", "QSELECT 1\x00more\x00", "Pname", "P\x00SELECT 1\x00\x00\x05", "Bportal", "B\x00\x00\x00", "DX\x00", "C", "E\x00", "Hx", "F\x00",
		} {
			got := c.do(parse("", "SELECT 1"), codec.AppendMessage(nil, codec.Type(message[0]), message[1:]), syncMessage)
			if !strings.HasPrefix(got, "1; E 08P01") || strings.Count(got, "; E ") != 1 {
				t.Errorf("%q: %s", message, got)
			}
			w.want(c.do(slices.Concat(extended("SELECT 7"), syncMessage)), "1; 2; D 7; C SELECT 1; Z I")
		}
	}
}
