package e2e

import (
	"slices"
	"strings"
	"testing"
)

const copyIn = "COPY t FROM STDIN"

func TestCopyInEndsWithOneReady(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		a, b := w.dial(), w.dial()
		a.do(parse("copy", copyIn), syncMessage)
		for _, form := range []struct{ start, end []byte }{
			{query(copyIn), nil},
			{slices.Concat(extended(copyIn), syncMessage), syncMessage},
			{slices.Concat(run("copy"), flush), syncMessage},
		} {
			for _, rows := range [][]byte{
				slices.Concat(copyData("1\n2"), flush, syncMessage, copyData("\n"), copyDone),
				slices.Concat(copyData("1\n"), copyFail),
				slices.Concat(copyData("x\n"), copyData("1\n"), copyDone),
			} {
				w.want(a.do(form.start), "G")
				w.want(a.do(rows, form.end), "Z I")
				b.exec("SELECT count(*) FROM t")
				w.want(a.do(form.start, rows, form.end), "G", "Z I")
				b.exec("SELECT count(*) FROM t")
			}
		}
		w.want(b.value("SELECT count(*) FROM t"), "12")
	})
}

func TestOneQueryMayCopyTwice(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		a, b := w.dial(), w.dial()
		w.want(a.do(query(copyIn+";"+copyIn), copyData("1\n"), copyDone, syncMessage, copyData("2\n"), copyDone, query("COPY t TO STDOUT")),
			"C COPY 1", "C COPY 1; Z I; H", "d 1.; d 2.; c")
		b.exec("SELECT 1")
	})
}

func TestAnAbandonedCopyStoresNothing(t *testing.T) {
	sameAsDirect(t, func(w *world) {
		w.admin.exec("CREATE TABLE t (n int)")
		a, b := w.dial(), w.dial()
		a.do(query(copyIn))
		a.write(slices.Concat(copyData("1\n"), copyData("22222\n")[:8]))
		a.conn.Close()

		b.do(query(copyIn))
		b.write(slices.Concat(copyData("1\n"), query("SELECT 1")))
		w.want(b.rest(), "E 08P01", hungUp)
		w.want(w.dial().value("SELECT count(*) FROM t"), "0")
	})
}

// copyBothWays sends more than the sockets hold, and has it sent back.
func copyBothWays(w *world) {
	w.admin.exec("CREATE TABLE t (line text)")
	c := w.dial()
	c.do(query(copyIn))
	line := strings.Repeat("0123456789abcdef", 1<<15) + "\n"
	w.want(c.do(slices.Repeat(copyData(line), 24), copyDone), "C COPY 24")
	// 48 MiB, since Linux may grow a receive buffer to 32 MiB and each send buffer to 4.
	c.send(query("COPY (SELECT line FROM t, generate_series(1, 4)) TO STDOUT"))
	w.until("EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite')")
	w.want(c.await(), strings.Repeat("; d "+abridge([]byte(line)), 96)+"; c; C COPY 96; Z I")
}

func TestALargeCopyArrivesIntact(t *testing.T) { sameAsDirect(t, copyBothWays) }
