package proxy

import (
	"bytes"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/pgshunt/pgshunt/internal/catalog"
	"github.com/pgshunt/pgshunt/router"
)

// shape is what one loop knows about the texts that differ only in their
// literals and comments. The offsets in its analysis are those of the first.
type shape struct {
	*router.Analysis
	// command is that of the first statement that is routed, or else of the first.
	command router.Command
	// begin is the whole text, if that is one BEGIN that can be deferred.
	begin *prefix
	// deferrable says that the transaction may have to wait for its snapshot.
	deferrable bool

	// key and owner confirm a hit in the cache.
	key   string
	owner *connPool

	// safe and inert are the verdicts of the catalog snapshot that was last asked.
	snapshot    *catalog.Snapshot
	safe, inert bool

	// admission is the shape's record in shared pipelines.
	admission
}

// bareShapes stand for single statements that need no more than their command.
// They are shared by all loops, and so never changed.
var bareShapes = func() (shapes [router.NumCommands]shape) {
	for c := range shapes {
		shapes[c] = shape{Analysis: new(router.Analysis), command: router.Command(c)}
	}
	return shapes
}()

func newShape(analysis *router.Analysis) *shape {
	sh := &shape{Analysis: analysis, command: router.Empty}
	for i, st := range analysis.Statements {
		if i == 0 || (sh.command.FollowsClient() && !st.Command.FollowsClient()) {
			sh.command = st.Command
		}
	}
	return sh
}

// inspect returns what the session needs to know about a text.
func (s *session) inspect(sql []byte) *shape {
	if !s.profile.tracked {
		// With one server connection for good, only claimed statements, COPY and
		// the end of a prepared statement's name are of interest.
		command := router.Scan(sql)
		plain := command != router.Copy && command != router.Deallocate && command != router.Discard
		if semicolon := bytes.IndexByte(sql, ';'); plain && (semicolon < 0 || len(bytes.TrimSpace(sql[semicolon:])) == 1) {
			return &bareShapes[command]
		}
	}
	w, owner := s.worker, s.profile.home.primary
	key := router.AppendShape(w.scratch[:0], sql, s.told.Dialect())
	if cap(key) <= maxCachedSize {
		w.scratch = key
	}
	hash := xxhash.Sum64(key) ^ owner.id
	if sh := w.shapes.get(hash); sh != nil && sh.owner == owner && sh.key == string(key) {
		return sh
	}
	sh := newShape(router.Analyze(sql, s.told.Dialect()))
	if len(sh.Statements) == 1 && sh.Effects&router.PlainBegin != 0 {
		text := string(sql[sh.Statements[0].Start:sh.Statements[0].End])
		sh.begin, sh.deferrable = newPrefix(text), strings.Contains(strings.ToLower(text), "deferrable")
	}
	if sh.ByShape && len(key) <= maxCachedSize {
		sh.key, sh.owner = string(key), owner
		w.shapes.put(hash, sh, len(key))
	}
	return sh
}

// plainRead reports whether the text only reads, by its words and by the catalog.
func (sh *shape) plainRead(t *target) bool {
	if !sh.PlainRead() || t.catalog == nil {
		return false
	}
	if snapshot := t.catalog.Snapshot(); snapshot != sh.snapshot {
		sh.snapshot, sh.safe = snapshot, snapshot != nil && snapshot.Safe(sh.Names)
		sh.inert = sh.safe && snapshot.Inert(sh.Names)
	}
	return sh.safe
}

// takesSnapshot reports whether the text is sure to begin by fixing its transaction's snapshot.
func (sh *shape) takesSnapshot() bool {
	if len(sh.Statements) == 0 {
		return false
	}
	switch sh.Statements[0].Command {
	case router.Select, router.Insert, router.Update, router.Delete, router.Merge:
		return true
	}
	return false
}

// mayWrite reports whether the text could change data or draw from a sequence.
func (sh *shape) mayWrite(t *target) bool {
	if sh.Effects&router.Writes != 0 {
		return true
	}
	switch sh.command {
	case router.Select:
		return !sh.plainRead(t)
	case router.Show:
		return len(sh.Statements) > 1
	}
	return !sh.command.FollowsClient()
}
