package source_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/source/store"
)

// privateServer is for a test that stops a server, or holds up its new slots.
func privateServer(t *testing.T, settings map[string]string) *pgtest.Server {
	return pgtest.New(t, pgtest.Options{Logical: true, Settings: settings})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const oneTable = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY); INSERT INTO t VALUES (0); CREATE PUBLICATION p FOR TABLE t"

func confirmedPast(lsn string) string {
	return "SELECT confirmed_flush_lsn >= '" + lsn + "' FROM pg_replication_slots WHERE database = current_database()"
}

func TestUnpublishedWritesAreConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(oneTable, "")
	r.up.await(confirmedPast(r.up.run("INSERT INTO other VALUES (1)", "SELECT pg_current_wal_lsn()")), "t")
	r.drop()
}

func TestStalledTargetNeitherConfirmsNorTimesOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, map[string]string{"wal_sender_timeout": "2s"})})
	r.follow("CREATE TABLE t (id int PRIMARY KEY, pad text)", "")
	r.target.run("BEGIN; LOCK t")
	end := r.up.run("INSERT INTO t SELECT generate_series(1, 2000), repeat('x', 10000)", "SELECT pg_current_wal_lsn()") // more than is buffered
	sender := r.up.run("SELECT pid FROM pg_stat_replication")
	r.up.await(fmt.Sprintf("SELECT pid FROM pg_stat_replication WHERE reply_time > '%s'::timestamptz + '3s'", r.up.run("SELECT now()")), sender)
	r.up.expect(confirmedPast(end), "f")
	r.target.run("COMMIT")
	r.up.await(confirmedPast(end), "t")
	r.target.expect("SELECT count(*) FROM t", "2000")
	r.expectStreamed()
}

func TestRestartsNeitherRepeatNorSkip(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL", "") // a repeat would show as a twin
	for range 3 {
		r.up.run("INSERT INTO t VALUES (1)")
		r.converge("t")
		r.stop()
		r.up.run("INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)")
		r.start()
	}
	r.converge("t")
	r.expectStreamed()
	r.drop()
}

func TestLostSlotFailsTheSource(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, map[string]string{"wal_keep_size": "0"})})
	r.follow(oneTable, "")
	r.stop()
	r.up.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
	eventually(t, func() error {
		r.up.run("INSERT INTO t SELECT count(*) FROM t", "SELECT pg_switch_wal()", "CHECKPOINT")
		if status := r.up.run("SELECT wal_status FROM pg_replication_slots"); status != "lost" {
			return fmt.Errorf("the slot is %s", status)
		}
		return nil
	})
	r.start()
	r.client.awaitMention("SHOW SOURCES", "|failed|")
	r.client.awaitMention("SHOW SOURCES", "slot is lost")
	r.drop()
}

func TestSlotMovedByAnotherReaderFailsTheSource(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(oneTable, "")
	r.stop()
	r.up.run("INSERT INTO t VALUES (1)")
	r.up.await("SELECT count(pg_replication_slot_advance(slot_name, pg_current_wal_lsn())) FROM pg_replication_slots WHERE database = current_database()", "1")
	r.start()
	r.client.awaitMention("SHOW SOURCES", "something else moved")
	r.drop()
}

func TestRestoredUpstreamFailsTheSource(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	r.up.run(oneTable)
	connect := func() {
		r.client.run(strings.Replace(r.createConnection("c", pgtest.User, pgtest.Password), "CREATE", "CREATE OR REPLACE", 1))
	}
	connect()
	r.client.run("CREATE SOURCE s FROM POSTGRES CONNECTION c PUBLICATION 'p' FOR ALL TABLES")
	r.converge("t")
	original, past := r.up, r.up.server.NewReplica(t)
	must(t, past.Promote(t.Context()))
	r.up.run("INSERT INTO t VALUES (1)")
	r.converge("t")

	// The copy has the same identity, a slot of the same name, and more WAL.
	r.up = newSite(t, past, original.database)
	r.up.run("SELECT pg_create_logical_replication_slot('"+original.run("SELECT slot_name FROM pg_replication_slots WHERE active AND slot_type = 'logical'")+"', 'pgoutput')",
		"INSERT INTO t SELECT generate_series(2, 2000)")
	connect()
	must(t, original.server.Kill())
	r.client.awaitMention("SHOW SOURCES", "history does not contain our position")
	r.target.expect("SELECT count(*) FROM t", "2")
	r.drop()
}

func TestDropWithUpstreamDownSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	r.follow(oneTable, "")
	must(t, r.up.server.Stop())
	r.client.awaitMention("SHOW SOURCES", "|retrying|")
	r.client.run("DROP SOURCE s CASCADE")
	r.expectNoSource()
	if len(r.client.notices) != 1 || !strings.Contains(r.client.notices[0].Message, "is left on the upstream") {
		t.Fatalf("got notices %v", r.client.notices)
	}
	must(t, r.up.server.Restart(t.Context()))
	r.up.await(ownSlots, "1")
	_, cure, _ := strings.Cut(r.client.notices[0].Hint, ": ")
	r.up.run(cure)
	r.up.expect(ownSlots, "0")
}

func TestWALLevelTooLow(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: pgtest.New(t, pgtest.Options{})})
	r.client.refuses(createSource+"FOR ALL TABLES", "55000", "wal_level = logical")
}

// churn keeps inserting and updating rows of a table until it is stopped.
func churn(t *testing.T, s *site, table string) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for i := 1; err == nil; i++ {
			select {
			case <-stopping:
				stopped <- nil
				return
			default:
				_, err = s.try(fmt.Sprintf("INSERT INTO %[1]s VALUES (-%[2]d, 0); UPDATE %[1]s SET n = n + 1 WHERE id = %[2]d; SELECT pg_sleep(0.001)", table, i))
			}
		}
		stopped <- err
	}()
	return func() {
		t.Helper()
		close(stopping)
		must(t, <-stopped)
	}
}

func TestSnapshotUnderWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	// The low fill factor makes the table span several workers' chunks.
	r.up.run("CREATE TABLE t (id int PRIMARY KEY, n int, pad char(500) DEFAULT '') WITH (fillfactor = 10); INSERT INTO t SELECT generate_series(1, 5000), 0")
	stop := churn(t, r.up.another(), "t")
	r.follow("SELECT", "")
	stop()
	r.converge("t")
	r.expectStreamed()
}

func TestAddingATableDoesNotStallTheOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	// The target's domain lets the test hold the copy for as long as it likes.
	r.target.run("CREATE FUNCTION gate() RETURNS bool LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT true'; CREATE DOMAIN gated AS int CHECK (gate())")
	r.installCapture()
	r.follow(`CREATE DOMAIN gated AS int; CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE late (id int PRIMARY KEY, n gated);
		INSERT INTO late SELECT generate_series(1, 1000), 0`, "FOR TABLES (t)")
	r.target.run("SELECT pg_advisory_lock(1)")
	r.client.run("ALTER SOURCE s ADD TABLE late")
	r.target.await("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())", "1")
	stop := churn(t, r.up.another(), "late")
	r.up.run("DELETE FROM late WHERE id = 1000; INSERT INTO t VALUES (1)")
	r.converge("t")
	r.client.awaitMention("SHOW SUBSOURCES ON s", "late|adding|0")
	r.target.expect("SELECT count(*) FROM late", "0")

	altered := make(chan error)
	go func() {
		altered <- r.up.server.Exec(t.Context(), r.up.database, "ALTER TABLE late ADD extra int DEFAULT 3")
	}()
	r.up.await("SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted", "1")
	r.target.run("SELECT pg_advisory_unlock(1)")
	must(t, <-altered)
	r.client.awaitMention("SHOW SUBSOURCES ON s", "late|live")
	stop()
	r.converge("late")
	r.expectStreamed()
	r.up.await(ownSlots, "1")
}

func TestWriterOpenAcrossPublishing(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil)})
	r.follow(oneTable, "FOR TABLES (t)")
	writer := r.up.another()
	writer.run("BEGIN; INSERT INTO other VALUES (1)")
	r.up.run("ALTER PUBLICATION p ADD TABLE other")
	r.client.run("ALTER SOURCE s ADD TABLE other")
	r.up.await(ownSlots, "2")
	writer.run("INSERT INTO other VALUES (2); COMMIT")
	r.converge("other")
}

func TestChangesCarryTheOrigin(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{target: privateServer(t, nil)})
	r.target.run("CREATE PUBLICATION onward FOR ALL TABLES", "SELECT pg_create_logical_replication_slot('onward', 'test_decoding')")
	r.follow(oneTable, "")
	r.up.run("INSERT INTO t VALUES (1)")
	r.converge("t")
	const changes = "SELECT count(*) FROM pg_logical_slot_peek_changes('onward', NULL, NULL, 'only-local', '%t') WHERE data LIKE 'table public.t: INSERT%%'"
	r.target.await(fmt.Sprintf(changes, false), "2") // decoding waits for the flush, which a source does not
	r.target.expect(fmt.Sprintf(changes, true), "0")
}

func TestOneOfSeveralProxiesRunsASource(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(oneTable, "")
	standby := proxytest.Start(t, r.config())
	client := &site{t: t, url: standby.URL(r.target.database)}
	client.run("ALTER SOURCE s ADD TABLE t AS u")
	client.await("SELECT * FROM u", "0")
	const running = "running a source"
	if strings.Contains(standby.Log(), running) {
		t.Fatal("both proxies ran the source")
	}
	r.stop()
	r.up.run("INSERT INTO t VALUES (1)")
	r.converge("t")
	r.start() // and this one drops it from under the other
	r.drop()
	if strings.Contains(r.proxy.Log(), running) {
		t.Fatal("both proxies ran the source")
	}
}

func TestAbandonedCreationIsRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.follow(oneTable, "")
	r.stop()
	r.target.run("DROP TABLE t; DELETE FROM pgshunt_source.tables; DELETE FROM pgshunt_source.checkpoints") // the last transaction's work
	r.start()
	r.client.await("SHOW SOURCES", "")
	r.up.expect(ownSlots, "0")
	r.expectNoSource()
}

// TestFormatVersion1 opens a dump made by the first release. The dump must never
// be edited or made again: later releases have to read it as it is.
func TestFormatVersion1(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{upstream: privateServer(t, nil), target: privateServer(t, nil)})
	dump, err := os.ReadFile(filepath.Join("testdata", "v1.sql"))
	must(t, err)
	r.target.another().run("CREATE ROLE pgshunt_source LOGIN PASSWORD 'of another secret'", string(dump))
	r.client.awaitMention("SHOW SOURCES", "s|up|p|waiting|2|1|")
	r.client.awaitMention("SHOW SOURCES", "taken for a copy")
	r.client.awaitMention("SHOW SUBSOURCES ON s", "public|gone|public|gone|stopped||the upstream table was dropped, or is no longer published\nshop|orders|public|orders|live||")
	r.target.refuses("DELETE FROM shop.orders", "42809")
	requireFixturePassword(t, r)

	// The dump's upstream is long gone, so point it at one with the same table.
	r.up.run(`CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE orders (id int PRIMARY KEY, m mood, private text, twice int GENERATED ALWAYS AS (id * 2) STORED);
		INSERT INTO orders VALUES (7, 'ok', 'x'); CREATE PUBLICATION p FOR TABLE orders`)
	lsn := r.up.run("SELECT lsn FROM pg_create_logical_replication_slot('" + r.target.run("SELECT slot FROM pgshunt_source.sources") + "', 'pgoutput')")
	r.target.run(fmt.Sprintf(`UPDATE pgshunt_source.sources SET system_id = '%s'; UPDATE pgshunt_source.checkpoints SET lsn = '%s';
		SELECT pg_replication_origin_create('pgshunt_' || oid || '_1') FROM pg_database WHERE datname = current_database()`,
		r.up.run("SELECT system_identifier FROM pg_control_system()"), lsn))
	r.target.await("SELECT * FROM shop.orders", "7|ok|14")

	r.target.run("UPDATE pgshunt_source.format SET version = 1000")
	r.client.refuses("SHOW SOURCES", "0A000", "Upgrade pgshunt")
}

func requireFixturePassword(t *testing.T, r *rig) {
	keys, err := store.DeriveKeys(secret)
	must(t, err)
	catalog := store.Store{Conn: r.target.conn}
	if c, err := catalog.Connection(t.Context(), keys, "stored"); err != nil || c.Password != pgtest.Password {
		t.Fatalf("got password %q, %v", c.Password, err)
	}
	r.target.run("UPDATE pgshunt_source.connections SET host = 'elsewhere.invalid'")
	if _, err := catalog.Connection(t.Context(), keys, "stored"); err == nil {
		t.Fatal("the password was unsealed for another host")
	}
}
