package replication_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

func TestWALLevelTooLow(t *testing.T) {
	t.Parallel()
	u := newUpstreamOn(t, pgtest.New(t, pgtest.Options{}), "postgres", oneTable)
	expectError(t, u.run(&recorder{}), replication.ErrWALLevel, "wal_level = logical")
}

func TestMissingPublicationOrTableLeavesNoSlot(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF t DEFAULT")
	u.opts.Filter.Tables = []string{"t"}
	expectError(t, u.run(&recorder{}), replication.ErrNotPublished, "publish_via_partition_root")
	u.opts.Publication = `P'; \`
	expectError(t, u.run(&recorder{}), replication.ErrPublicationMissing, "CREATE PUBLICATION")
	if got := u.text(u.slot("slot_name")); got != "" {
		t.Errorf("slot %s is left", got)
	}
}

func TestPublicationWithAnOddName(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable+`; CREATE PUBLICATION "P', ""q\" FOR TABLE t`)
	u.opts.Publication = `P', "q\`
	u.exec("INSERT INTO t VALUES (1)")
	u.expect("insert t (id=1)")
}

func TestPublicationYoungerThanItsSlot(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.exec("INSERT INTO t VALUES (1)", "CREATE PUBLICATION late FOR TABLE t")
	u.opts.Publication = "late"
	expectError(t, u.run(&recorder{}), replication.ErrPublicationMissing, "before its slot")
	u.opts.Publication = "p"
	u.expect("insert t (id=1)")
}

// as returns a new role's name, and makes it the subscriber's user.
func (u *upstream) as(attributes string) string {
	u.t.Helper()
	role := fmt.Sprint("role_", slotCount.Add(1))
	u.exec("CREATE ROLE " + role + " LOGIN PASSWORD 'pw' " + attributes)
	u.url = u.server.URLAs(role, "pw", u.db)
	return role
}

func TestMissingPrivileges(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, oneTable+"; INSERT INTO t VALUES (1)")
	u.opts.Snapshot = true
	role := u.as("")
	expectError(t, u.run(&recorder{}), replication.ErrPrivilege, "REPLICATION")
	u.exec("ALTER ROLE " + role + " REPLICATION")
	expectError(t, u.run(&recorder{}), replication.ErrPrivilege, "SELECT")
	u.exec("GRANT SELECT ON t TO " + role + "; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
	expectError(t, u.run(&recorder{}), replication.ErrPrivilege, "BYPASSRLS")
	u.exec("ALTER ROLE " + role + " BYPASSRLS")
	u.expect("insert t (id=1)")
}

func TestSlotInUse(t *testing.T) {
	t.Parallel()
	u := streaming(t, oneTable)
	u.background(u.subscriber(), replication.NopHandler{})
	u.awaitStreaming()
	expectError(t, u.run(&recorder{}), replication.ErrSlotInUse, "stop the other subscriber")
}

func TestSlotOfAnotherKind(t *testing.T) {
	t.Parallel()
	u := newUpstream(t, oneTable)
	u.exec("SELECT pg_create_physical_replication_slot('" + u.opts.Slot + "')")
	expectError(t, u.run(&recorder{}), replication.ErrSlotUnsuitable, "another name")
}

func TestSlotLost(t *testing.T) {
	t.Parallel()
	s := pgtest.New(t, pgtest.Options{Logical: true, Settings: map[string]string{"max_slot_wal_keep_size": "0", "wal_keep_size": "0"}})
	u := newUpstreamOn(t, s, "postgres", oneTable).withSlot()
	for i := range 2 {
		u.exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", i), "SELECT pg_switch_wal()", "CHECKPOINT")
	}
	expectError(t, u.run(&recorder{}), replication.ErrSlotLost, "max_slot_wal_keep_size")
}

func TestInvalidOptions(t *testing.T) {
	start := replication.Position{LSN: 1}
	for want, opts := range map[string]replication.Options{
		"publication is required": {},
		"invalid slot name":       {Publication: "p", Slot: "My-Slot"},
		"exclude each other":      {Publication: "p", Slot: "s", Start: start, Snapshot: true},
		"existing slot":           {Publication: "p", Start: start},
	} {
		err := replication.Subscribe(t.Context(), server(t).URL("postgres"), opts, replication.NopHandler{})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
