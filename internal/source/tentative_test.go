package source_test

import "testing"

// smallBlocks makes a transaction of some hundreds of rows a large one.
var smallBlocks = map[string]string{"logical_decoding_work_mem": "64kB"}

// TestUncommittedTransactions has a transaction reach the target, and only then go on.
func TestUncommittedTransactions(t *testing.T) {
	t.Parallel()
	const (
		// The first rows are more than a batch, so that some are written.
		open = "BEGIN; INSERT INTO t SELECT generate_series(1, 1000), repeat('x', 1900)"
		more = "INSERT INTO t SELECT generate_series(3001, 4000), 'more'"
		// The target has a constraint against these.
		refused = "INSERT INTO t SELECT generate_series(-3000, -1), repeat('x', 1900)"
		writing = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
	)
	r := newRig(t, options{upstream: privateServer(t, smallBlocks)})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, pad text)", "")
	r.target.run("ALTER TABLE t ADD CHECK (id >= 0)")
	writer := r.up.another()
	for name, carryOn := range map[string]func(){
		"commit":    func() { writer.run(more, "COMMIT") },
		"rollback":  func() { writer.run("ROLLBACK") },
		"savepoint": func() { writer.run("SAVEPOINT a", more, "ROLLBACK TO a", "COMMIT") },
		"overtaken": func() {
			r.up.run("INSERT INTO t VALUES (0, 'first')")
			r.target.await("SELECT id FROM t", "0")
			writer.run("UPDATE t SET pad = 'second' WHERE id = 0", "COMMIT")
		},
		"restart": func() {
			r.stop()
			r.start()
			writer.run(more, "COMMIT")
		},
		"altered": func() {
			writer.run("ALTER TABLE t ADD extra int", more)
			r.target.await(writing, "0")
			writer.run("ROLLBACK")
		},
		"refused": func() {
			writer.run(refused)
			r.target.await(writing, "0")
			writer.run("ROLLBACK")
		},
	} {
		t.Log(name)
		writer.run(open)
		r.target.await(writing, "1")
		r.target.expect("SELECT count(*) FROM t", "0")
		carryOn()
		r.up.run("INSERT INTO t VALUES (5000, 'last')")
		r.converge("t")
		r.up.run("DELETE FROM t")
		r.converge("t")
		r.expectStreamed()
		r.stop() // a new session asks for blocks again
		r.start()
	}
}
