package replication

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// LSN is a position in the write-ahead log.
type LSN = pgoutput.LSN

// Position is an LSN together with the history it belongs to. Stored whole, it
// lets a subscriber notice a server that was replaced or restored from a backup.
// A zero SystemID or Timeline is not checked.
type Position struct {
	SystemID uint64
	Timeline uint32
	LSN      LSN
}

// Transaction is an upstream transaction, or the initial snapshot.
type Transaction struct {
	XID uint32
	// CommitLSN identifies the transaction, and rises from each to the next.
	CommitLSN  LSN
	CommitTime time.Time
	// End is the position to store, to confirm and to start from. Its LSN is known
	// only in Commit.
	End Position
	// Origin names the replication origin that the transaction was replayed
	// under, and OriginLSN is its position there. Origin is empty for a local one.
	Origin    string
	OriginLSN LSN
	// Snapshot marks the stand-in transaction whose inserts are the rows that
	// existed at the start. It has no XID, and its time is when it was taken.
	Snapshot bool
	// Tentative marks a transaction that may not commit: see [Options.Withdraw].
	// It has no CommitLSN or CommitTime until Commit, when it is no longer tentative.
	Tentative bool
}

// Operation is a kind of event that a [Filter] can select.
type Operation uint8

// The operations.
const (
	OpInsert Operation = iota
	OpUpdate
	OpDelete
	OpTruncate
	OpMessage
	OpSchema
)

var operationNames = []string{"insert", "update", "delete", "truncate", "message", "schema"}

// String returns the operation's name in lower case.
func (op Operation) String() string {
	if int(op) >= len(operationNames) {
		return fmt.Sprintf("Operation(%d)", uint8(op))
	}
	return operationNames[op]
}

// ParseOperation is the inverse of [Operation.String], in any letter case.
func ParseOperation(name string) (Operation, error) {
	i := slices.Index(operationNames, strings.ToLower(strings.TrimSpace(name)))
	if i < 0 {
		return 0, fmt.Errorf("unknown operation %q: expected one of %s", name, strings.Join(operationNames, ", "))
	}
	return Operation(i), nil
}

// Table is a table's definition as it is published.
type Table struct {
	OID          uint32
	Schema, Name string
	Identity     pgoutput.Identity
	Columns      []Column
}

// String returns schema.name, unquoted.
func (t *Table) String() string { return t.Schema + "." + t.Name }

func (t *Table) equal(u *Table) bool {
	return t.Schema == u.Schema && t.Name == u.Name && t.Identity == u.Identity && slices.Equal(t.Columns, u.Columns)
}

// Column is a published column.
type Column struct {
	Name         string `json:"name"`
	TypeOID      uint32 `json:"type_oid"`
	TypeModifier int32  `json:"type_modifier"`
	// Key marks the columns of the replica identity, which need not be the
	// primary key. Under REPLICA IDENTITY FULL it marks them all.
	Key bool `json:"key"`
}

// Type names a type that is not built in. A domain has the name of its base type.
type Type struct {
	OID          uint32
	Schema, Name string
}

// Change is an inserted, updated or deleted row.
type Change struct {
	Tx *Transaction
	// Seq numbers a transaction's events from 1. Filters leave gaps, so that
	// Tx.CommitLSN and Seq identify an event whatever the filter.
	Seq   uint64
	Table *Table
	Op    Operation
	// Old is the row as it was, with the columns outside the replica identity
	// Absent. It is empty for an insert, and for an update that kept its key
	// unless the identity is FULL.
	Old Row
	// New is empty for a delete. An out-of-line value that an update left alone is
	// Unchanged, unless Old has it.
	New Row
}

// Key returns the row whose key columns find the changed row: Old if the server
// sent it, and otherwise New.
func (c *Change) Key() Row {
	if len(c.Old.Values) > 0 {
		return c.Old
	}
	return c.New
}

// Truncate empties exactly the listed tables, together.
type Truncate struct {
	Tx                       *Transaction
	Seq                      uint64
	Tables                   []*Table
	Cascade, RestartIdentity bool
}

// Message comes from pg_logical_emit_message. Any role may call that, so Prefix
// proves nothing about the sender.
type Message struct {
	// Tx is nil for a non-transactional message. It arrives between transactions,
	// and counts as confirmed when the handler returns.
	Tx      *Transaction
	Seq     uint64
	LSN     LSN
	Prefix  string
	Content []byte
}

// SchemaChange is a table's whole definition after a DDL statement. Compare
// tables by OID and columns by Number to tell a rename from a drop and an add.
type SchemaChange struct {
	Tx  *Transaction `json:"-"`
	Seq uint64       `json:"-"`
	// Command is the statement's tag, such as "ALTER TABLE".
	Command string `json:"command"`
	OID     uint32 `json:"oid"`
	Schema  string `json:"schema"`
	Name    string `json:"table"`
	// Published says whether the table is now in the subscription's publication.
	// It cannot be known for a dropped table, so every drop is delivered.
	Published bool `json:"published"`
	// Dropped tables have no columns.
	Dropped bool `json:"dropped"`
	// Rewritten means that rows may have changed without being sent: copy the table
	// again. The statement's ordinary event follows this one.
	Rewritten bool `json:"rewritten"`
	// Columns has every column, published or not.
	Columns []SchemaColumn `json:"columns"`
}

// SchemaColumn is a column in a [SchemaChange].
type SchemaColumn struct {
	Column
	// Number is pg_attribute.attnum, which a column keeps for life.
	Number int16 `json:"number"`
	// TypeName is the type as SQL writes it, qualified unless it is built in.
	TypeName  string `json:"type"`
	NotNull   bool   `json:"not_null"`
	Generated bool   `json:"generated"`
	// Missing is the value, in text form, of this column in the rows that existed
	// when it was added. It is nil for NULL, and after a rewrite.
	Missing []byte `json:"missing"`
}
