package replication

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Failures that trying again will not cure. Test for them with [errors.Is]; the
// error's text says what to do. Whenever the server reported a failure,
// [errors.As] finds its *[pgconn.PgError].
var (
	ErrWALLevel           = errors.New("wal_level is too low")
	ErrPrivilege          = errors.New("missing privilege")
	ErrPublicationMissing = errors.New("publication does not exist")
	ErrNotPublished       = errors.New("table is not published")
	ErrSlotMissing        = errors.New("replication slot does not exist")
	ErrSlotInUse          = errors.New("replication slot is in use")
	ErrSlotLost           = errors.New("replication slot is lost")
	ErrSlotUnsuitable     = errors.New("replication slot is unsuitable")
	ErrDiverged           = errors.New("the server's history does not contain our position")
	ErrSnapshotIncomplete = errors.New("the snapshot was interrupted")
	ErrPartialInsert      = errors.New("an insert lacks an out-of-line value")
)

// ErrNoValue is returned by [Row.Scan] for a column that is Unchanged or Absent.
var ErrNoValue = errors.New("the server did not send this value")

// Error is a failure with a known remedy.
type Error struct {
	// Kind is one of this package's Err values.
	Kind error
	// Detail says what happened, and Hint how to fix it.
	Detail, Hint string
	// Cause is the underlying error, if there is one.
	Cause error
}

// Error returns the kind, the detail and the hint.
func (e *Error) Error() string { return fmt.Sprintf("%v: %s; %s", e.Kind, e.Detail, e.Hint) }

// Unwrap returns Kind and Cause.
func (e *Error) Unwrap() []error {
	if e.Cause == nil {
		return []error{e.Kind}
	}
	return []error{e.Kind, e.Cause}
}

func causedBy(kind, cause error, hint string) *Error {
	return &Error{Kind: kind, Detail: cause.Error(), Hint: hint, Cause: cause}
}

const (
	stateInsufficientPrivilege = "42501"
	stateUndefinedObject       = "42704"
	stateNotInPrerequisite     = "55000"
	stateObjectInUse           = "55006"

	hintStartOver = "changes have been missed, so start again from a snapshot with a new slot"
	hintSlotInUse = "stop the other subscriber (pg_replication_slots.active_pid is its server process), or use another slot"
	hintNameSlot  = "a temporary slot ends with its connection, so name a slot to be able to resume"
	hintLatePub   = "a publication must exist before its slot is created and for as long as it is read, so create it and then a new slot"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// transient reports whether a new connection might succeed where this one failed.
func transient(err error) bool {
	if _, known := errors.AsType[*Error](err); known {
		return false
	}
	if state := sqlState(err); state != "" {
		switch state {
		case "57P01", "57P02", "57P03", // shut down, crashed, starting up
			"57014", // cancelled
			"53300", // too many connections
			"40001": // recovery conflict on a standby
			return true
		}
		return strings.HasPrefix(state, "08") && state != "08P01" // connection failures, but not protocol violations
	}
	_, network := errors.AsType[net.Error](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return network || connecting || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, pgconn.ErrConnClosed)
}
