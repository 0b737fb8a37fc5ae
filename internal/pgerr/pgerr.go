// Package pgerr makes the errors that clients see, and converts between
// [pgconn.PgError] and the ErrorResponse and NoticeResponse messages.
package pgerr

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// SQLSTATEs, under the names that PostgreSQL gives them.
const (
	ConnectionFailure          = "08006"
	ProtocolViolation          = "08P01"
	FeatureNotSupported        = "0A000"
	InvalidParameterValue      = "22023"
	UniqueViolation            = "23505"
	ActiveTransaction          = "25001"
	InvalidAuthorization       = "28000"
	InvalidPassword            = "28P01"
	DependentObjects           = "2BP01"
	InvalidCatalogName         = "3D000"
	InvalidSchemaName          = "3F000"
	InsufficientPrivilege      = "42501"
	SyntaxError                = "42601"
	UndefinedColumn            = "42703"
	UndefinedObject            = "42704"
	DuplicateObject            = "42710"
	UndefinedTable             = "42P01"
	DuplicateTable             = "42P07"
	AmbiguousAlias             = "42P09"
	TooManyConnections         = "53300"
	ConfigurationLimitExceeded = "53400"
	ProgramLimitExceeded       = "54000"
	NotInPrerequisiteState     = "55000"
	ObjectInUse                = "55006"
	LockNotAvailable           = "55P03"
	QueryCanceled              = "57014"
	AdminShutdown              = "57P01"
	CannotConnectNow           = "57P03"
	ConfigFileError            = "F0000"
	InternalError              = "XX000"
)

// New returns an error of severity ERROR. The hint may be empty.
func New(sqlstate, message, hint string) *pgconn.PgError {
	return &pgconn.PgError{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: sqlstate, Message: message, Hint: hint}
}

// From returns the PgError that err is or wraps, or else a new one with the
// given SQLSTATE and err's text.
func From(err error, sqlstate string) *pgconn.PgError {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e
	}
	return New(sqlstate, err.Error(), "")
}

// Code returns the SQLSTATE of the PgError that err is or wraps, or "".
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// WithSeverity returns a copy of e with another severity, such as FATAL.
func WithSeverity(e *pgconn.PgError, severity string) *pgconn.PgError {
	c := *e
	c.Severity, c.SeverityUnlocalized = severity, severity
	return &c
}

// Append appends e as a whole ErrorResponse. An empty severity means ERROR.
func Append(dst []byte, e *pgconn.PgError) []byte {
	return appendMessage(dst, response(e, "ERROR", InternalError))
}

// AppendNotice appends n as a whole NoticeResponse. An empty severity means
// NOTICE.
func AppendNotice(dst []byte, n *pgconn.Notice) []byte {
	return appendMessage(dst, (*pgproto3.NoticeResponse)(response((*pgconn.PgError)(n), "NOTICE", "00000")))
}

// Parse decodes the body of an ErrorResponse: what follows its type and
// length. A malformed body gives a protocol violation.
func Parse(body []byte) *pgconn.PgError {
	var m pgproto3.ErrorResponse
	if err := m.Decode(body); err != nil {
		return New(ProtocolViolation, fmt.Sprintf("the server sent a malformed error or notice: %v", err), "")
	}
	return pgconn.ErrorResponseToPgError(&m)
}

// ParseNotice decodes the body of a NoticeResponse, as Parse does.
func ParseNotice(body []byte) *pgconn.Notice {
	return (*pgconn.Notice)(Parse(body))
}

func appendMessage(dst []byte, m pgproto3.BackendMessage) []byte {
	out, err := m.Encode(dst)
	if err != nil { // over the protocol's limit of 1 GiB
		return Append(dst, New(ProgramLimitExceeded, err.Error(), ""))
	}
	return out
}

func response(e *pgconn.PgError, severity, sqlstate string) *pgproto3.ErrorResponse {
	r := &pgproto3.ErrorResponse{
		Severity:            cmp.Or(e.Severity, e.SeverityUnlocalized, severity),
		SeverityUnlocalized: cmp.Or(e.SeverityUnlocalized, e.Severity, severity),
		Code:                cmp.Or(e.Code, sqlstate),
		Message:             e.Message,
		Detail:              e.Detail,
		Hint:                e.Hint,
		Position:            e.Position,
		InternalPosition:    e.InternalPosition,
		InternalQuery:       e.InternalQuery,
		Where:               e.Where,
		SchemaName:          e.SchemaName,
		TableName:           e.TableName,
		ColumnName:          e.ColumnName,
		DataTypeName:        e.DataTypeName,
		ConstraintName:      e.ConstraintName,
		File:                e.File,
		Line:                e.Line,
		Routine:             e.Routine,
	}
	// A NUL in quoted text would end its field and begin a forged one.
	for _, field := range []*string{
		&r.Severity, &r.SeverityUnlocalized, &r.Code, &r.Message, &r.Detail, &r.Hint, &r.InternalQuery, &r.Where,
		&r.SchemaName, &r.TableName, &r.ColumnName, &r.DataTypeName, &r.ConstraintName, &r.File, &r.Routine,
	} {
		*field = strings.ReplaceAll(*field, "\x00", `\0`)
	}
	return r
}
