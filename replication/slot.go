package replication

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// Slot is a replication slot that has just been created.
type Slot struct {
	// ConsistentLSN divides the transactions in the snapshot from those in the stream.
	ConsistentLSN LSN
	// SnapshotName lets other connections see the database as of ConsistentLSN, with
	// SET TRANSACTION SNAPSHOT, until the next command on the creating Conn.
	SnapshotName string
}

var slotNamePattern = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

func checkSlotName(name string) error {
	if !slotNamePattern.MatchString(name) {
		return fmt.Errorf("invalid slot name %q: expected 1 to 63 lower-case letters, digits and underscores", name)
	}
	return nil
}

func temporarySlotName() string { return "pgshunt_" + strings.ToLower(rand.Text()) }

// CreateSlot creates a pgoutput slot and exports its snapshot. It waits for the
// transactions that are writing to end. A temporary slot goes with the connection.
func (c *Conn) CreateSlot(ctx context.Context, name string, temporary bool) (Slot, error) {
	return c.createSlot(ctx, name, temporary, "export")
}

func (c *Conn) createSlot(ctx context.Context, name string, temporary bool, snapshot string) (Slot, error) {
	if err := checkSlotName(name); err != nil {
		return Slot{}, err
	}
	command := "CREATE_REPLICATION_SLOT " + quoteIdentifier(name)
	if temporary {
		command += " TEMPORARY"
	}
	row, err := queryRow(ctx, c.pg, 3, command+" LOGICAL pgoutput (SNAPSHOT "+quoteOption(snapshot)+")")
	if err != nil {
		return Slot{}, err
	}
	lsn, err := pgoutput.ParseLSN(row[1])
	return Slot{ConsistentLSN: lsn, SnapshotName: row[2]}, err
}

// DropSlot drops a slot. It fails with [ErrSlotMissing] or [ErrSlotInUse].
func (c *Conn) DropSlot(ctx context.Context, name string) error {
	if err := checkSlotName(name); err != nil {
		return err
	}
	_, err := query(ctx, c.pg, "DROP_REPLICATION_SLOT "+quoteIdentifier(name))
	switch sqlState(err) {
	case stateUndefinedObject:
		return causedBy(ErrSlotMissing, err, "pg_replication_slots lists those that do")
	case stateObjectInUse:
		return causedBy(ErrSlotInUse, err, hintSlotInUse)
	}
	return err
}

func (c *Conn) copySlot(ctx context.Context, from, to string, temporary bool) error {
	_, err := query(ctx, c.pg, fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, %t)",
		quoteLiteral(from), quoteLiteral(to), temporary))
	return err
}

// SlotPosition returns the position that a slot has confirmed. It fails with
// [ErrSlotMissing], [ErrSlotLost] or [ErrSlotUnsuitable] if the slot cannot be read.
func (c *Conn) SlotPosition(ctx context.Context, name string) (LSN, error) {
	rows, err := query(ctx, c.pg, `
		SELECT plugin = 'pgoutput' AND database = current_database() AND NOT two_phase, wal_status, confirmed_flush_lsn
		FROM pg_replication_slots WHERE slot_name = `+quoteLiteral(name))
	if err != nil {
		return 0, err
	}
	if len(rows) == 0 {
		return 0, &Error{Kind: ErrSlotMissing, Detail: quoteIdentifier(name), Hint: hintStartOver}
	}
	switch suitable, status, confirmed := rows[0][0], rows[0][1], rows[0][2]; {
	case suitable != "t":
		return 0, &Error{
			Kind: ErrSlotUnsuitable, Detail: quoteIdentifier(name) + " is not a pgoutput slot of this database with two_phase off",
			Hint: "choose another name",
		}
	case status == "lost":
		return 0, &Error{
			Kind: ErrSlotLost, Detail: "the server has removed WAL that " + quoteIdentifier(name) + " needs",
			Hint: "drop it with pg_drop_replication_slot, consider a larger max_slot_wal_keep_size, and start again from a snapshot",
		}
	case confirmed == "":
		return 0, &Error{Kind: ErrSlotInUse, Detail: quoteIdentifier(name) + " is still being created", Hint: hintSlotInUse}
	default:
		return pgoutput.ParseLSN(confirmed)
	}
}
