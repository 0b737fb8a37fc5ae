package table

import (
	"errors"
	"slices"

	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// ErrDiverged is wrapped by the errors that find a copy not as it was left.
var ErrDiverged = errors.New("the copy no longer matches the upstream")

// Error is a failure that one table causes, and would cause again. The source
// can go on without that table.
type Error struct {
	// ID is the table's in the stored catalog.
	ID  int64
	Err error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// passingClasses are the SQLSTATE classes that say nothing about a table:
// connection, transaction state, rollback, resources, operator and system.
var passingClasses = []string{"08", "25", "40", "53", "57", "58"}

// Blame makes an Error of a failure in working on a table, unless trying again
// may cure it. It returns nil for nil.
func Blame(id int64, err error) error {
	code := pgerr.Code(err)
	lasting := len(code) == 5 && code != pgerr.LockNotAvailable && !slices.Contains(passingClasses, code[:2])
	if lasting || errors.Is(err, ErrDiverged) {
		return &Error{ID: id, Err: err}
	}
	return err
}
