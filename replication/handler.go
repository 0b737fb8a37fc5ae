package replication

import "context"

// Handler receives a subscription's events, one at a time, on the goroutine that
// called [Subscribe]. An error from any method ends the subscription, and is
// returned as it is.
//
// Arguments and the bytes in them are reused once the method returns. The
// exceptions are a *Table, which never changes and may be kept, and a
// *Transaction, which lasts until its Commit returns.
type Handler interface {
	// Begin opens a transaction. One with nothing to deliver is left out altogether.
	Begin(context.Context, *Transaction) error
	// Origin follows Begin if the transaction was replayed from another server.
	Origin(context.Context, *Transaction) error
	// Type precedes Relation, once for each column whose type is not built in.
	Type(context.Context, *Type) error
	// Relation precedes a table's first change, and its first under a new definition
	// or after [Options.Withdraw].
	Relation(context.Context, *Table) error

	Insert(context.Context, *Change) error
	Update(context.Context, *Change) error
	Delete(context.Context, *Change) error
	Truncate(context.Context, *Truncate) error
	Message(context.Context, *Message) error
	// SchemaChange reports DDL, once [InstallCapture] has been run on the database.
	SchemaChange(context.Context, *SchemaChange) error

	// Commit closes a transaction. Unless [Options.ManualConfirm] is set, returning
	// nil confirms it, and the server need never send it again.
	Commit(context.Context, *Transaction) error

	// Keepalive says, between transactions, that everything before a position has
	// been delivered.
	Keepalive(context.Context, LSN) error
	// Idle says that the subscriber is about to wait for the server: the moment to
	// flush a batch. It is repeated about ten times a second while nothing comes,
	// is not called while a backlog is flowing, and can fall inside a transaction.
	Idle(context.Context) error
}

// NopHandler is a [Handler] that does nothing, to embed in your own.
type NopHandler struct{}

// Begin does nothing.
func (NopHandler) Begin(context.Context, *Transaction) error { return nil }

// Origin does nothing.
func (NopHandler) Origin(context.Context, *Transaction) error { return nil }

// Type does nothing.
func (NopHandler) Type(context.Context, *Type) error { return nil }

// Relation does nothing.
func (NopHandler) Relation(context.Context, *Table) error { return nil }

// Insert does nothing.
func (NopHandler) Insert(context.Context, *Change) error { return nil }

// Update does nothing.
func (NopHandler) Update(context.Context, *Change) error { return nil }

// Delete does nothing.
func (NopHandler) Delete(context.Context, *Change) error { return nil }

// Truncate does nothing.
func (NopHandler) Truncate(context.Context, *Truncate) error { return nil }

// Message does nothing.
func (NopHandler) Message(context.Context, *Message) error { return nil }

// SchemaChange does nothing.
func (NopHandler) SchemaChange(context.Context, *SchemaChange) error { return nil }

// Commit does nothing.
func (NopHandler) Commit(context.Context, *Transaction) error { return nil }

// Keepalive does nothing.
func (NopHandler) Keepalive(context.Context, LSN) error { return nil }

// Idle does nothing.
func (NopHandler) Idle(context.Context) error { return nil }

// A Wrapper runs around each call of a [Handler]. method is the name of the
// Handler method, and next calls it.
type Wrapper func(ctx context.Context, method string, next func(context.Context) error) error

// Wrap returns a Handler that passes every call through around, for set-up and
// tear-down such as locking, timing, tracing or recovering from a panic.
func Wrap(h Handler, around Wrapper) Handler { return wrapped{h, around} }

type wrapped struct {
	inner  Handler
	around Wrapper
}

func callWrapped[E any](ctx context.Context, around Wrapper, name string, method func(context.Context, E) error, event E) error {
	return around(ctx, name, func(ctx context.Context) error { return method(ctx, event) })
}

func (w wrapped) Begin(ctx context.Context, tx *Transaction) error {
	return callWrapped(ctx, w.around, "Begin", w.inner.Begin, tx)
}

func (w wrapped) Origin(ctx context.Context, tx *Transaction) error {
	return callWrapped(ctx, w.around, "Origin", w.inner.Origin, tx)
}

func (w wrapped) Type(ctx context.Context, t *Type) error {
	return callWrapped(ctx, w.around, "Type", w.inner.Type, t)
}

func (w wrapped) Relation(ctx context.Context, t *Table) error {
	return callWrapped(ctx, w.around, "Relation", w.inner.Relation, t)
}

func (w wrapped) Insert(ctx context.Context, c *Change) error {
	return callWrapped(ctx, w.around, "Insert", w.inner.Insert, c)
}

func (w wrapped) Update(ctx context.Context, c *Change) error {
	return callWrapped(ctx, w.around, "Update", w.inner.Update, c)
}

func (w wrapped) Delete(ctx context.Context, c *Change) error {
	return callWrapped(ctx, w.around, "Delete", w.inner.Delete, c)
}

func (w wrapped) Truncate(ctx context.Context, t *Truncate) error {
	return callWrapped(ctx, w.around, "Truncate", w.inner.Truncate, t)
}

func (w wrapped) Message(ctx context.Context, m *Message) error {
	return callWrapped(ctx, w.around, "Message", w.inner.Message, m)
}

func (w wrapped) SchemaChange(ctx context.Context, c *SchemaChange) error {
	return callWrapped(ctx, w.around, "SchemaChange", w.inner.SchemaChange, c)
}

func (w wrapped) Commit(ctx context.Context, tx *Transaction) error {
	return callWrapped(ctx, w.around, "Commit", w.inner.Commit, tx)
}

func (w wrapped) Keepalive(ctx context.Context, end LSN) error {
	return callWrapped(ctx, w.around, "Keepalive", w.inner.Keepalive, end)
}

func (w wrapped) Idle(ctx context.Context) error { return w.around(ctx, "Idle", w.inner.Idle) }
