package state

import (
	"iter"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// Pins is a set of reasons why a client cannot leave its server connection.
type Pins uint8

// The kinds of state that cannot move to another connection.
const (
	Listening Pins = 1 << iota
	TempObjects
	AdvisoryLocks
	HeldCursors
	SQLPrepared
	// Sequences is for a client that calls currval or lastval outside the
	// transaction that drew the value.
	Sequences
	// Untracked is state that cannot be seen, and so is never known to be gone.
	Untracked
)

var pinKinds = [...]struct {
	pin    Pins
	name   string
	effect router.Effects
	// check is a condition that holds while the state exists.
	check string
}{
	{Listening, "listen", router.Listens, "EXISTS (SELECT FROM pg_catalog.pg_listening_channels())"},
	{TempObjects, "temp_objects", router.CreatesTemp, "EXISTS (SELECT FROM pg_catalog.pg_depend" +
		" WHERE refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass" +
		" AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema())"},
	{AdvisoryLocks, "advisory_lock", router.TakesAdvisoryLock, "EXISTS (SELECT FROM pg_catalog.pg_locks" +
		" WHERE locktype OPERATOR(pg_catalog.=) 'advisory' AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid())"},
	{HeldCursors, "held_cursor", router.HoldsCursor, "EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)"},
	{SQLPrepared, "sql_prepare", router.Prepares, "EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)"},
	{Sequences, "sequence", 0, ""},
	{Untracked, "untracked", router.Taints, ""},
}

// PinsOf returns the state that a statement with these effects may leave.
func PinsOf(effects router.Effects) (pins Pins) {
	for _, kind := range pinKinds {
		if effects&kind.effect != 0 {
			pins |= kind.pin
		}
	}
	return pins
}

// Names yields the name of each reason.
func (p Pins) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, kind := range pinKinds {
			if p&kind.pin != 0 && !yield(kind.name) {
				return
			}
		}
	}
}

func (p Pins) String() string { return strings.Join(slices.Collect(p.Names()), ",") }
