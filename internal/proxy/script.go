package proxy

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/router"
)

// script follows a request statement by statement, for the few whose
// completions change the session or that have statements spliced into them.
type script struct {
	// steps has one entry for each completion to come: nil for the proxy's own.
	steps   []*router.Statement
	splices []splice
	// followUp is a Query of the proxy's to run, if all goes well, before the
	// client is told that the server is ready.
	followUp string
	// refusal replaces the error of a Query that the proxy has made invalid.
	refusal *pgconn.PgError
}

// splice is text added to a Query, in characters as errors count them.
type splice struct{ at, length int32 }

// scripted reports whether a statement must be followed to its completion.
func (s *session) scripted(st router.Statement) bool {
	switch {
	case st.Command == router.Deallocate || st.Command == router.Discard:
		return true
	case !s.profile.tracked:
		return false
	}
	return st.Effects&router.ListsPrepared != 0 || s.handles[st.Prepared] != nil || len(s.startup.AfterReset(&st)) > 0
}

func (s *session) needsScript(sh *shape) bool {
	const possible = router.Releases | router.ChangesSettings | router.ListsPrepared | router.Writes
	return sh.Effects&possible != 0 && slices.ContainsFunc(sh.Statements, s.scripted)
}

// newScript returns the text to send for a Query, and the script to follow it by.
// A reset is followed in the same text by what puts back the client's start-up
// values, as the next statement may depend on them.
func (s *session) newScript(sql []byte, analysis *router.Analysis) (string, *script) {
	var text strings.Builder
	sc, copied := &script{}, 0
	for i := range analysis.Statements {
		st := &analysis.Statements[i]
		sc.steps = append(sc.steps, st)
		if st.Command == router.Discard {
			continue // DISCARD ALL is refused unless it is alone
		}
		for _, fix := range s.startup.AfterReset(st) {
			text.Write(sql[copied:st.End])
			text.WriteString(";" + fix)
			copied = st.End
			sc.steps = append(sc.steps, nil)
			sc.splices = append(sc.splices, splice{int32(utf8.RuneCount(sql[:st.End])), int32(1 + len(fix))})
		}
	}
	text.Write(sql[copied:])
	return text.String(), sc
}

// followExecute is newScript for the Execute of st that has just been sent.
func (s *session) followExecute(b *backend, st *router.Statement, to audience) {
	b.requests.last().script = &script{steps: []*router.Statement{st}}
	fixes := s.startup.AfterReset(st)
	if st.Command == router.Discard && len(fixes) > 0 {
		// DISCARD ALL commits at once, so no later error in the batch may undo these.
		fixes = slices.Concat([]string{"BEGIN"}, fixes, []string{"COMMIT"})
	}
	for _, fix := range fixes {
		b.sendStatement(fix, request{audience: to})
	}
}

// injected reports whether the statement now running is the proxy's own.
func (sc *script) injected() bool { return len(sc.steps) > 0 && sc.steps[0] == nil }

// advance returns the statement that has just completed.
func (sc *script) advance() (st *router.Statement) {
	if len(sc.steps) > 0 {
		st, sc.steps = sc.steps[0], sc.steps[1:]
	}
	return st
}

// fail ends the script, makes the error one about the client's own text, and
// reports whether that changed it.
func (sc *script) fail(err *pgconn.PgError) bool {
	sc.steps, sc.followUp = nil, ""
	if sc.refusal != nil {
		*err = *sc.refusal
		return true
	}
	before := err.Position
	for _, sp := range sc.splices {
		if err.Position > sp.at {
			err.Position = max(err.Position-sp.length, sp.at)
		}
	}
	return err.Position != before
}

// emptyBody is the body of a Parse of no text, which even a failed transaction accepts.
var emptyBody = []byte{0, 0, 0}

// expose makes the client's prepared statements that a text refers to exist
// under their own names, so that the server deals with EXECUTE, DEALLOCATE and
// pg_prepared_statements as it would directly.
func (s *session) expose(b *backend, sh *shape, to audience) {
	if !s.profile.tracked {
		return
	}
	if sh.Effects&router.ListsPrepared != 0 {
		b.statements.retireAll()
		b.closeStale()
		for _, h := range s.handlesInOrder() {
			b.show(h, h.exposedBody(), to)
		}
	}
	for _, st := range sh.Statements {
		if h := s.handles[st.Prepared]; h != nil && executes(&st) {
			b.show(h, h.exposedBody(), to)
		} else if h != nil {
			b.show(h, emptyBody, to)
		}
	}
}

// executes reports whether the statement runs the prepared one that it names.
func executes(st *router.Statement) bool {
	return st.Prepared != "" && st.Command != router.Deallocate && st.Command != router.Prepare
}

// show exposes one statement.
func (b *backend) show(h *handle, body []byte, to audience) {
	if !slices.Contains(b.lease.exposed, h) {
		b.lease.exposed = append(b.lease.exposed, h)
		b.sendParse(h.name, body, request{audience: to})
		b.batch.unsettled = true
	}
}

// conceal undoes expose, between batches. It reports whether it sent anything.
func (b *backend) conceal(s *session) bool {
	if len(b.lease.exposed) == 0 {
		return false
	}
	for _, h := range b.lease.exposed {
		// A name that has been deallocated may since have gone to PREPARE.
		if s.handles[h.name] == h || h.closed {
			b.statements.stale = append(b.statements.stale, &prepared{name: h.name})
		}
	}
	b.lease.exposed = nil
	b.closeStale()
	b.sendSync(request{audience: hidden})
	return true
}
