package replication_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

const oneTable = "CREATE TABLE t (id int PRIMARY KEY)"

func TestWritesToOtherTablesAreConfirmed(t *testing.T) {
	for _, manual := range []bool{false, true} {
		t.Run(fmt.Sprint("manual=", manual), func(t *testing.T) {
			t.Parallel()
			u := streaming(t, oneTable+"; CREATE TABLE other (id int); CREATE PUBLICATION p FOR TABLE t")
			u.opts.ManualConfirm = manual
			u.background(u.subscriber(), replication.NopHandler{})
			u.exec("INSERT INTO other VALUES (1)")
			u.await(u.slot("confirmed_flush_lsn >= '" + u.text("pg_current_wal_flush_lsn()") + "'"))
		})
	}
}

func TestStalledHandlerKeepsItsConnection(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.url += "&wal_sender_timeout=2s"
	u.opts.NoReconnect = true
	u.exec("INSERT INTO t VALUES (1)")
	r := &recorder{}
	r.after = func(line string) error {
		if len(r.lines) == 1 {
			time.Sleep(3 * time.Second)
			u.exec("INSERT INTO t VALUES (2)")
		}
		return stopAt("insert t (id=2)")(line)
	}
	expectError(t, u.background(u.subscriber(), r)(), errCaughtUp, "")
	expectLines(t, r.changes(), "insert t (id=1)", "insert t (id=2)")
}

func TestOnlyFinishedTransactionsAreConfirmed(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.exec("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)")
	first := &recorder{}
	first.after = func(string) error {
		if len(first.commits) == 2 {
			return io.EOF // A handler's error must not be taken for the connection's.
		}
		return nil
	}
	expectError(t, u.run(first), io.EOF, "")
	if got, want := u.lsn(u.slot("confirmed_flush_lsn")), first.commits[0].End.LSN; got < want || got > first.commits[1].CommitLSN {
		t.Errorf("confirmed %v, want the first commit's end, %v", got, want)
	}
	second := u.expect("insert t (id=2)", "insert t (id=3)")
	if second.commits[0] != first.commits[1] {
		t.Errorf("the repeat is %+v, and was %+v", second.commits[0], first.commits[1])
	}
}

func TestManualConfirm(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.opts.ManualConfirm = true
	u.exec("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)", "CREATE SEQUENCE moves_the_keepalive_on")
	u.expect("insert t (id=1)", "insert t (id=2)")
	commits := u.expect("insert t (id=1)", "insert t (id=2)").commits

	s := u.subscriber()
	wait := u.background(s, &recorder{after: func(line string) error {
		if line == "insert t (id=2)" {
			s.Confirm(commits[1].End.LSN) // Too early for the second.
		}
		return stopAt("insert t (id=2)")(line)
	}})
	expectError(t, wait(), errCaughtUp, "")
	u.expect("insert t (id=2)")
}

func TestStrictConfirm(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	checkpoint := u.lsn(u.slot("confirmed_flush_lsn"))
	u.opts.StrictConfirm, u.opts.Start.LSN = true, checkpoint
	u.exec("CREATE SEQUENCE moves_the_keepalive_on")
	u.expect()
	if got := u.lsn(u.slot("confirmed_flush_lsn")); got != checkpoint {
		t.Errorf("the slot moved from %v to %v by itself", checkpoint, got)
	}

	u.exec("INSERT INTO t VALUES (1)")
	next, s := u.drain().commits[0].CommitLSN, u.subscriber()
	wait := u.background(s, &recorder{after: func(string) error {
		s.Confirm(next)
		return errCaughtUp
	}})
	expectError(t, wait(), errCaughtUp, "")
	expectError(t, u.run(&recorder{}), replication.ErrSlotLost, "moved")
	u.opts.Start.LSN = next
	u.expect("insert t (id=1)")
}

func TestStartPosition(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.opts.ManualConfirm = true
	u.exec("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")
	u.opts.Start = u.drain().commits[0].End
	u.expect("insert t (id=2)")

	good := u.opts.Start
	for hint, start := range map[string]replication.Position{
		"system identifier": {SystemID: good.SystemID + 1, Timeline: good.Timeline, LSN: good.LSN},
		"timeline":          {SystemID: good.SystemID, Timeline: good.Timeline + 1, LSN: good.LSN},
		"only as far as":    {LSN: good.LSN + 1<<40},
	} {
		u.opts.Start = start
		expectError(t, u.run(&recorder{}), replication.ErrDiverged, hint)
	}
	u.opts.Start, u.opts.Slot = good, "never_made"
	expectError(t, u.run(&recorder{}), replication.ErrSlotMissing, "snapshot")
}

func TestRestoreToAnEarlierPoint(t *testing.T) {
	t.Parallel()
	primary := pgtest.New(t, pgtest.Options{Logical: true})
	u := newUpstreamOn(t, primary, "postgres", oneTable).withSlot()
	u.exec("INSERT INTO t VALUES (1)")
	restored := primary.NewReplica(t)
	if err := restored.Promote(t.Context()); err != nil {
		t.Fatal(err)
	}
	u.exec("INSERT INTO t VALUES (2)")
	commits := u.drain().commits
	// Being further on does not make it the same history.
	restored.MustExec(t, "postgres", "INSERT INTO t VALUES (3)", "SELECT pg_switch_wal()", "INSERT INTO t VALUES (4)")

	conn := must(replication.Connect(t.Context(), must(pgconn.ParseConfig(restored.URL("postgres")))(t)))(t)
	defer conn.Close()
	if err := conn.CheckHistory(t.Context(), commits[0].End); err != nil {
		t.Error(err)
	}
	expectError(t, conn.CheckHistory(t.Context(), commits[1].End), replication.ErrDiverged, "restored")
}

func TestLostConnectionResumesInsideATransaction(t *testing.T) {
	t.Parallel()
	const rows = 3000 // Far more than the socket buffers hold.
	u := streaming(t, "CREATE TABLE t (id int PRIMARY KEY, pad text)")
	u.exec(fmt.Sprintf("INSERT INTO t SELECT i, repeat('x', 10000) FROM generate_series(1, %d) i", rows))
	want := []string{"begin"}
	for i := range rows {
		want = append(want, fmt.Sprintf("insert t (id=%d pad=<10000 bytes>)", i+1))
	}
	r := &recorder{after: func(line string) error {
		if line == want[1] {
			u.exec(u.slot("pg_terminate_backend(active_pid)"))
		}
		return nil
	}}
	if err := u.run(r); err != nil {
		t.Fatal(err)
	}
	expectLines(t, r.lines, append(want, "commit")...)
	if !strings.Contains(u.log.String(), "reconnecting") {
		t.Error("the connection was never lost")
	}
}

// TLS hands over one message a read. Were each taken for a short read and followed
// by a pause, this backlog would outlast the test's patience.
func TestBacklogOverTLS(t *testing.T) {
	t.Parallel()
	const rows = 70_000
	s := pgtest.New(t, pgtest.Options{Logical: true, TLS: pgtest.NewCerts(t)})
	u := newUpstreamOn(t, s, "postgres", "CREATE TABLE t (id int)").withSlot()
	u.exec(fmt.Sprintf("INSERT INTO t SELECT generate_series(1, %d)", rows))
	seen := 0
	if err := u.run(onChange{f: func(*replication.Change) error { seen++; return nil }}); err != nil || seen != rows {
		t.Errorf("%d rows, %v", seen, err)
	}
}

func TestSilentServerCountsAsLost(t *testing.T) {
	t.Parallel()
	s := pgtest.New(t, pgtest.Options{Logical: true, TLS: pgtest.NewCerts(t)})
	u := newUpstreamOn(t, s, "postgres", oneTable).withSlot()
	u.opts.Timeout = 2 * time.Second
	r := &recorder{after: stopAt("commit")}
	wait := u.background(u.subscriber(), r)
	u.awaitStreaming()
	if err := s.Freeze(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(patience); !strings.Contains(u.log.String(), "sent nothing") && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if err := s.Thaw(); err != nil {
		t.Fatal(err)
	}
	u.exec("INSERT INTO t VALUES (1)")
	expectError(t, wait(), errCaughtUp, "")
}

func TestTemporarySlot(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, oneTable)
	u.opts.Slot = ""
	u.expect()
	if n := u.text("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"); n != "0" {
		t.Errorf("%s slots are left", n)
	}
	wait := u.background(u.subscriber(), replication.NopHandler{})
	u.awaitStreaming()
	u.exec("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = current_database()")
	err := wait()
	expectError(t, err, replication.ErrSlotLost, "name a slot")
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "57P01" {
		t.Errorf("no server error in %v", err)
	}
}

func TestCancellation(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.exec("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := u.subscriber().Run(ctx, &recorder{after: func(line string) error {
		if line == "commit" {
			cancel()
		}
		return nil
	}})
	expectError(t, err, context.Canceled, "")
	u.expect("insert t (id=2)")
}
