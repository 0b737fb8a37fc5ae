package replication

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// These tests feed the dispatcher stand-in messages, for what a server does not send on demand.

var (
	oneValue        = pgoutput.NewTuple(nil, Value{Kind: Text, Data: []byte("1")})
	relationMessage = pgoutput.AppendRelation(nil, pgoutput.Relation{OID: 1, Columns: []pgoutput.Column{{Name: []byte("id")}}})
	beginMessage    = pgoutput.AppendBegin(nil, pgoutput.Begin{CommitLSN: 1})
	insertMessage   = pgoutput.AppendInsert(nil, pgoutput.Insert{RelationOID: 1, New: oneValue})
	commitMessage   = pgoutput.AppendCommit(nil, pgoutput.Commit{CommitLSN: 1, EndLSN: 2})
)

func newFeed(t *testing.T) func(...[]byte) error {
	t.Helper()
	events := &newSession(NewSubscriber(nil, Options{Format: FormatText}), NopHandler{}).events
	return func(messages ...[]byte) error {
		for _, m := range messages {
			if err := events.dispatch(t.Context(), m); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestUnsolicitedStreamAbortIsIgnored(t *testing.T) {
	abort := pgoutput.AppendStreamAbort(nil, pgoutput.StreamAbort{XID: 1, SubXID: 2})
	if err := newFeed(t)(abort, beginMessage, relationMessage, abort, insertMessage, commitMessage); err != nil {
		t.Error(err)
	}
}

func TestQuietStreams(t *testing.T) {
	withdrawn := 0
	d := &newSession(NewSubscriber(nil, Options{Format: FormatText, Withdraw: func(context.Context, *Transaction) error {
		withdrawn++
		return nil
	}}), NopHandler{}).events
	feed := func(messages ...[]byte) {
		t.Helper()
		for _, m := range messages {
			if err := d.dispatch(t.Context(), m); err != nil {
				t.Fatal(err)
			}
		}
	}
	now := time.Unix(1, 0)
	after := func(pause time.Duration, want error) {
		t.Helper()
		now = now.Add(pause)
		if err := d.checkQuiet(now); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	block := [][]byte{
		pgoutput.AppendStreamStart(nil, pgoutput.StreamStart{XID: 7}),
		pgoutput.AppendInsert(nil, pgoutput.Insert{XID: 7, RelationOID: 1, New: oneValue}),
		pgoutput.AppendStreamStop(nil),
	}
	feed(relationMessage)
	for round, rest := range []time.Duration{firstRest, 2 * firstRest} {
		feed(block...)
		after(0, nil)
		feed(block...)
		after(2*longestStall, nil)
		after(longestStall+1, ErrAwaitCommit)
		if err := d.endStream(t.Context(), ErrAwaitCommit); !errors.Is(err, errRestart) || withdrawn != round+1 || d.blocks.wanted {
			t.Fatalf("%v, with %d withdrawn", err, withdrawn)
		}
		after(0, nil)
		after(rest, nil)
		after(1, errRestart)
	}
}

func TestInconsistentStreams(t *testing.T) {
	for name, messages := range map[string][][]byte{
		"an empty message":     {beginMessage, nil},
		"a row before a begin": {relationMessage, insertMessage},
		"an unknown relation":  {beginMessage, insertMessage},
		"too few values":       {beginMessage, relationMessage, pgoutput.AppendInsert(nil, pgoutput.Insert{RelationOID: 1})},
	} {
		if err := newFeed(t)(messages...); !errors.Is(err, codec.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
	another := pgoutput.AppendBegin(nil, pgoutput.Begin{CommitLSN: 9})
	if err := newFeed(t)(beginMessage, relationMessage, insertMessage, another); !errors.Is(err, ErrDiverged) {
		t.Errorf("a transaction that is not resumed: %v", err)
	}
}

func TestTransactionsAllocateNothing(t *testing.T) {
	feed := newFeed(t)
	messages := [][]byte{
		relationMessage, beginMessage, insertMessage,
		pgoutput.AppendUpdate(nil, pgoutput.Update{RelationOID: 1, OldKind: pgoutput.OldKey, Old: oneValue, New: oneValue}),
		pgoutput.AppendDelete(nil, pgoutput.Delete{RelationOID: 1, OldKind: pgoutput.OldFull, Old: oneValue}),
		commitMessage,
	}
	err := feed(messages...)
	if allocs := testing.AllocsPerRun(10, func() { err = errors.Join(err, feed(messages[1:]...)) }); allocs != 0 || err != nil {
		t.Errorf("%v allocations, %v", allocs, err)
	}
}
