package plan

import (
	"context"
	"errors"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
)

// clientError returns a copy of err that the client may see.
func (p *part) clientError(err error) *pgconn.PgError {
	var e pgconn.PgError
	if mistake, ok := errors.AsType[*rewrite.Error](err); ok {
		e = *pgerr.New(mistake.Code, mistake.Message, mistake.Hint)
		if mistake.Position > 0 {
			e.Position = p.charactersBefore(p.Start+mistake.Position-1) + 1
		}
	} else if errors.Is(err, context.Canceled) && pgerr.Code(err) == "" {
		e = *pgerr.New(pgerr.QueryCanceled, "canceling statement due to user request", "")
	} else {
		e = *pgerr.From(err, pgerr.InternalError)
	}
	p.handler.redact(&e)
	return &e
}

// charactersBefore converts an offset, since a position counts characters.
func (p *part) charactersBefore(offset int) int32 {
	return int32(utf8.RuneCountInString(p.request.SQL[:offset]))
}

// relocate makes the position in a server's error about sql point into the
// client's text, or clears it if sql is not what the client wrote.
func (p *part) relocate(err error, sql string) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.Position == 0 {
		return err
	}
	moved := *e
	if moved.Position += p.charactersBefore(p.Start); sql != p.sql() {
		moved.Position = 0
	}
	return &moved
}

func (h *Handler) redact(e *pgconn.PgError) {
	for _, field := range []*string{
		&e.Message, &e.Detail, &e.Hint, &e.InternalQuery, &e.Where,
		&e.SchemaName, &e.TableName, &e.ColumnName, &e.DataTypeName, &e.ConstraintName,
	} {
		*field = h.rewriter.Redact(*field)
	}
}

// addLine appends a line to a field of an error.
func addLine(field *string, line string) {
	if *field != "" {
		*field += "\n"
	}
	*field += line
}
