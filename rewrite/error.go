package rewrite

import (
	"errors"
	"fmt"
)

// SQLSTATEs, under the names that PostgreSQL gives them.
const (
	featureNotSupported   = "0A000"
	invalidParameterValue = "22023"
	syntaxError           = "42601"
	invalidName           = "42602"
	nameTooLong           = "42622"
	duplicateColumn       = "42701"
	undefinedColumn       = "42703"
	undefinedObject       = "42704"
	duplicateObject       = "42710"
	invalidDefinition     = "42P16"
	programLimitExceeded  = "54000"
	configFileError       = "F0000"
)

// An Error says why a statement has no plan, in the terms of a PostgreSQL
// error.
type Error struct {
	Code, Message, Hint string
	// Position is one more than the byte offset in [Request.SQL] of what is
	// wrong, or 0 if that is in no one place.
	Position int
}

func (e *Error) Error() string { return e.Message }

// SQLState returns e.Code.
func (e *Error) SQLState() string { return e.Code }

// errorAt returns an error at a position, which counts from 1.
func errorAt(position int, code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), Position: position}
}

func (e *Error) withHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// elsewhere clears the position of an error found in text that the client did
// not write.
func elsewhere(err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		e.Position = 0
	}
	return err
}

type stateError interface {
	error
	SQLState() string
}

// hasState reports whether err is a server's error with the given SQLSTATE.
func hasState(err error, code string) bool {
	e, ok := errors.AsType[stateError](err)
	return ok && e.SQLState() == code
}
