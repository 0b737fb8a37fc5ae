// Package intercept is the seam between the proxy and the statements that it
// answers itself: rewrites, topic commands, sources and the admin console.
//
// The proxy owns the wire. It gives a claimed statement its place in the
// client's pipeline, speaks the simple or the extended protocol for it, and
// sends the one completion and the one ready. A Handler only says which
// statements it claims and what they do.
//
// An error that is or wraps a *pgconn.PgError reaches the client with its
// fields. Any other is reported as XX000.
package intercept

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/router"
)

// Request is the text of one Query or Parse message, and who sent it. Only a
// Query can hold several statements.
type Request struct {
	SQL     string
	Dialect router.Dialect
	// User and Database are the names that the client logged in with.
	User, Database string
	// Server names the configured server that the text routes to.
	Server string
}

// Handler claims statements. It is called from event loops, several at once,
// so it does no I/O.
type Handler interface {
	// Wants reports whether Match could ever claim a text that holds this
	// command. It is asked once per configuration, not per statement.
	Wants(router.Command) bool
	// Match returns nil, nil to let the text through untouched. An error
	// fails the statement before anything runs.
	Match(Request) (Statement, error)
}

// Statement is a claimed text. A prepared one is run many times.
type Statement interface {
	// Columns names the result's columns, which are of type text unless the
	// Statement is Typed. It is empty for a statement that returns no rows.
	Columns() []string
	// Run executes the statement in a goroutine of its own. The context ends
	// when the client cancels or leaves; the Session stays usable until Run
	// returns, so that Run can still undo its work under another context.
	//
	// What Run leaves unsynced on the Request's server joins the client's
	// batch and commits with it; on any other server it is rolled back. If Run
	// fails, the proxy fails the client's open transaction.
	Run(context.Context, Session) (Result, error)
}

// Typed is a Statement that has columns of other types than text.
type Typed interface {
	Statement
	// Types has one entry for each of Columns.
	Types() []Type
}

// Type is the OID of a column's type.
type Type uint32

// The types that the proxy can also send in binary format.
const (
	Int8 Type = 20
	Int4 Type = 23
	Text Type = 25
)

// Result is the outcome of one statement.
type Result struct {
	// Tag is the completion tag. Run leaves it empty when it has already sent
	// every completion through Forward and Complete.
	Tag string
	// Columns is set by Conn.Exec, and ignored when Run returns it.
	Columns []string
	// Rows holds values in text format; nil is NULL.
	Rows [][][]byte
}

// Scope says what a statement's work would be a part of.
type Scope uint8

// The scopes of a statement. A failed transaction block is not among them,
// since the proxy refuses a statement there without running it.
const (
	// Alone is outside any transaction.
	Alone Scope = iota
	// Batch is after other statements that the client has not yet synced.
	Batch
	// Block is inside the client's BEGIN, on the Request's server.
	Block
)

// Session is the client, as a running Statement sees it. It is not safe for
// concurrent use.
type Session interface {
	// Scope is the statement's scope when Run began.
	Scope() Scope
	// Conn returns a connection to the named server, as the client's own user
	// and with its settings. It is the same one until Run returns.
	Conn(ctx context.Context, server string) (Conn, error)
	// Notice sends the client a notice.
	Notice(*pgconn.Notice)
	// Complete sends the client a completion. It is for a Query of several
	// statements, which owes the client one for each.
	Complete(tag string)
}

// Conn runs single statements over the extended protocol with no Sync, so
// they add up to one implicit transaction unless one of them is BEGIN. After
// an error the server ignores everything until Sync. When the context ends,
// the running statement is cancelled and its outcome still awaited.
type Conn interface {
	// Exec runs a statement and keeps its rows and completion from the client.
	// The server's notices are returned, not forwarded, as they may quote what
	// the proxy injected.
	Exec(ctx context.Context, sql string) (Result, []*pgconn.Notice, error)
	// Forward runs one statement of the client's own Query, and streams its
	// rows, notices and completion to the client. An error is returned, not
	// sent. It cannot run COPY FROM STDIN.
	Forward(ctx context.Context, sql string) error
	// Sync ends the implicit transaction, which commits unless a statement
	// failed, and returns the transaction status: 'I', 'T' or 'E'.
	Sync(ctx context.Context) (status byte, err error)
}
