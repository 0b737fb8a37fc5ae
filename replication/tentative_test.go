package replication_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

// speculator records events, with each run of inserts into a table as one line.
type speculator struct {
	recorder
	table    string
	rows     int
	afterRow func()
}

func (s *speculator) note(line string) error {
	if s.rows > 0 && line != "withdraw" { // how much came before that is the server's affair
		s.lines = append(s.lines, fmt.Sprint(s.rows, " in ", s.table))
	}
	s.rows = 0
	return s.add("%s", line)
}

func (s *speculator) Begin(_ context.Context, tx *replication.Transaction) error {
	if tx.Tentative {
		return s.note("tentative")
	}
	return s.note("begin")
}

func (s *speculator) Insert(_ context.Context, c *replication.Change) error {
	s.table = c.Table.Name
	if s.rows++; s.afterRow != nil {
		s.afterRow()
	}
	return nil
}

func (s *speculator) Commit(_ context.Context, tx *replication.Transaction) error {
	if tx.Tentative || tx.CommitLSN == 0 || tx.CommitTime.IsZero() || tx.End.LSN <= tx.CommitLSN {
		return fmt.Errorf("committed as %+v", tx)
	}
	return s.note("commit")
}

// speculating has a table t, and one that is not published, and sends blocks of 64 kB.
func speculating(t *testing.T) (*upstream, *speculator) {
	t.Helper()
	u := streaming(t, "CREATE TABLE t (id int); CREATE TABLE hidden (id int); CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert, truncate')")
	s := &speculator{}
	u.url += "&logical_decoding_work_mem=64"
	u.opts.Withdraw = func(context.Context, *replication.Transaction) error { return s.note("withdraw") }
	return u, s
}

const (
	manyRows   = "INSERT INTO t SELECT generate_series(1, 2000)"
	manyHidden = "INSERT INTO hidden SELECT generate_series(1, 2000)"
	oneRow     = "INSERT INTO t VALUES (0)"
)

func TestTentativeTransactions(t *testing.T) {
	t.Parallel()
	// A step that starts with "other:" runs on a second connection.
	for name, c := range map[string]struct {
		steps []string
		want  string
	}{
		"alone":            {[]string{oneRow, manyRows, manyRows}, "begin, 1 in t, commit, tentative, 2000 in t, commit, tentative, 2000 in t, commit"},
		"a kept savepoint": {[]string{"BEGIN; SAVEPOINT a", manyRows, "RELEASE a", oneRow, "COMMIT"}, "begin, 2001 in t, commit"},
		"among unpublished": {
			[]string{manyHidden, "BEGIN", manyRows, "other:" + manyHidden, "other:BEGIN;" + manyHidden + "; ROLLBACK", manyRows, "COMMIT"},
			"tentative, 4000 in t, commit",
		},
		"a rolled-back savepoint": {
			[]string{"BEGIN", manyRows, "SAVEPOINT a", manyRows, "ROLLBACK TO a", oneRow, "COMMIT"},
			"tentative, withdraw, begin, 2001 in t, commit",
		},
		"a message in a rolled-back savepoint": {
			[]string{"BEGIN", manyRows, "SAVEPOINT a; SELECT pg_logical_emit_message(true, 'x', 'y')", manyHidden, "ROLLBACK TO a; COMMIT"},
			"tentative, withdraw, begin, 2000 in t, commit",
		},
		"overtaken": {
			[]string{"BEGIN", manyRows, "other:" + oneRow, manyRows, "COMMIT"},
			"tentative, withdraw, begin, 1 in t, commit, begin, 4000 in t, commit",
		},
		"two at once": {
			[]string{"BEGIN", manyRows, "other:" + manyRows, manyRows, "COMMIT"},
			"tentative, withdraw, begin, 2000 in t, commit, begin, 4000 in t, commit",
		},
	} {
		t.Run(name, func(t *testing.T) {
			u, s := speculating(t)
			other := u.another()
			for _, step := range c.steps {
				if sql, ok := strings.CutPrefix(step, "other:"); ok {
					other.exec(sql)
				} else {
					u.exec(sql)
				}
			}
			if err := u.run(s); err != nil {
				t.Fatal(err)
			}
			expectLines(t, s.lines, strings.Split(c.want, ", ")...)
		})
	}
}

func (u *upstream) another() *upstream { return &upstream{t: u.t, conn: pgtest.Connect(u.t, u.url)} }

func TestTentativeTransactionIsCutShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		interrupt func(*upstream) error
		want      string
	}{
		"by a rollback":  {func(u *upstream) error { u.exec("ROLLBACK", oneRow); return nil }, "begin, 1 in t, commit"},
		"by the handler": {func(u *upstream) error { u.exec("COMMIT"); return replication.ErrAwaitCommit }, "begin, 2000 in t, commit"},
		"by a lost connection": {func(u *upstream) error {
			u.exec(u.slot("pg_terminate_backend(active_pid, 60000)"), "COMMIT")
			return nil
		}, "tentative, 2000 in t, commit"},
	} {
		t.Run(name, func(t *testing.T) {
			u, s := speculating(t)
			u.exec("BEGIN", manyRows)
			u.another().exec("INSERT INTO hidden VALUES (0)") // which flushes the WAL
			s.after = func(line string) error {
				if slices.Equal(s.lines, []string{"tentative"}) {
					return c.interrupt(u)
				}
				return stopAt("commit")(line)
			}
			expectError(t, u.background(u.subscriber(), s)(), errCaughtUp, "")
			expectLines(t, s.lines, strings.Split("tentative, withdraw, "+c.want, ", ")...)
		})
	}
}

// The server forgets having sent a savepoint's rows if it read more than 4096 of its
// changes back from disk, and then says nothing when it rolls back.
func TestSpilledSavepointRollsBack(t *testing.T) {
	t.Parallel()
	u, s := speculating(t)
	u.exec("ALTER TABLE t ADD pad text, ALTER pad SET STORAGE EXTERNAL")
	u.exec("BEGIN", oneRow, "SAVEPOINT a", "INSERT INTO t VALUES (1, repeat('x', 9000000))") // in 4500 chunks
	u.another().exec("INSERT INTO hidden VALUES (0)")                                        // which flushes the WAL
	finish := sync.OnceFunc(func() { u.exec("ROLLBACK TO a", "COMMIT") })
	s.afterRow = func() {
		if s.rows == 2 {
			finish()
		}
	}
	s.after = func(line string) error {
		if line == "withdraw" {
			finish()
		}
		return stopAt("commit")(line)
	}
	expectError(t, u.background(u.subscriber(), s)(), errCaughtUp, "")
	expectLines(t, s.lines, "tentative", "withdraw", "begin", "1 in t", "commit")
}

// Withdraw undoes what the handler did in Relation too.
func TestTablesAreDescribedAgainAfterWithdrawal(t *testing.T) {
	t.Parallel()
	u, s := speculating(t)
	u.exec("BEGIN", manyRows)
	u.another().exec(oneRow)
	u.exec("COMMIT")
	s.after = func(line string) error {
		if line == "withdraw" {
			s.tables = nil
		}
		return nil
	}
	if err := u.run(s); err != nil || !slices.Contains(s.lines, "withdraw") || len(s.tables) != 1 {
		t.Errorf("%d tables described after %q: %v", len(s.tables), s.lines, err)
	}
}

func TestRolledBackRowsCannotEndTheStream(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]string{
		"a partial insert":    "INSERT INTO t VALUES (-5, repeat('x', 9000)); UPDATE t SET id = 5000 WHERE id = -5",
		"a filter that fails": "INSERT INTO t VALUES (-1)",
	} {
		t.Run(name, func(t *testing.T) {
			u, s := speculating(t)
			u.exec(`ALTER TABLE t ADD PRIMARY KEY (id), ADD pad text, ALTER pad SET STORAGE EXTERNAL;
				ALTER PUBLICATION p SET (publish = 'insert, update'); ALTER PUBLICATION p SET TABLE t WHERE (10000 / (id + 1) > 0)`)
			u.exec("BEGIN", manyRows, fault, manyHidden)
			u.another().exec("INSERT INTO hidden VALUES (0)") // which flushes the WAL
			s.after = func(line string) error {
				if line == "withdraw" {
					u.exec("ROLLBACK", oneRow)
				}
				return stopAt("commit")(line)
			}
			expectError(t, u.background(u.subscriber(), s)(), errCaughtUp, "")
			expectLines(t, s.lines, "tentative", "withdraw", "begin", "1 in t", "commit")
		})
	}
}
