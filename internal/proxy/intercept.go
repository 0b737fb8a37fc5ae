package proxy

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/clock"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/loop"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// match asks the handlers about a text, which is copied only if one wants its
// command. It reports false if it has refused the message.
func (s *session) match(sh *shape, sql []byte) (claimed intercept.Statement, ok bool) {
	if s.profile.console {
		return s.matchConsole(sql)
	}
	g := s.worker.proxy.current.Load()
	if !g.wants(sh) || s.profile.replication {
		return nil, true
	}
	t, refusal := s.route(sh)
	if t == nil {
		t = s.profile.home
	}
	request := intercept.Request{
		SQL: string(sql), Dialect: s.told.Dialect(),
		User: s.profile.user, Database: s.profile.database, Server: t.server.name,
	}
	for _, handler := range g.rules.Handlers {
		claimed, err := handler.Match(request)
		switch {
		case claimed == nil && err == nil:
		case refusal != nil:
			return nil, s.refuse(refusal)
		case err != nil:
			return nil, s.refuse(pgerr.From(err, pgerr.InternalError))
		default:
			return claimed, true
		}
	}
	return nil, true
}

func (s *session) describeLocally(claimed intercept.Statement, formats []codec.Format, kind codec.ObjectKind) bool {
	if !s.drained() {
		return false
	}
	out := s.conn.Out()
	if kind == codec.KindStatement {
		out.B = codec.AppendParameterDescription(out.B, nil)
	}
	if claimed == nil || len(claimed.Columns()) == 0 {
		out.B = codec.AppendNoData(out.B)
	} else {
		out.B = codec.AppendRowDescription(out.B, describeColumns(claimed, formats)...)
	}
	return true
}

// executeClaimed handles an Execute of the given size, and reports whether it is done with it.
func (s *session) executeClaimed(p *portal, maxRows int32, size int) bool {
	switch {
	case p.result == nil:
		s.startJob(p.shape, p.claimed, &codec.Execute{Portal: []byte(p.name), MaxRows: maxRows}, size)
	case len(p.claimed.Columns()) == 0:
		s.refuse(pgerr.New(objectNotInState, fmt.Sprintf(`portal "%s" cannot be run`, p.name), ""))
	case s.drained():
		s.sendResult(p.result, maxRows)
		return true
	}
	return false
}

// sendResult sends up to maxRows rows, or all if that is not positive, and leaves the rest.
func (s *session) sendResult(result *intercept.Result, maxRows int32) {
	out, rows := s.conn.Out(), result.Rows
	suspended := maxRows > 0 && int(maxRows) <= len(rows)
	if suspended {
		rows = rows[:maxRows]
	}
	for _, row := range rows {
		out.B = codec.AppendDataRow(out.B, row...)
	}
	result.Rows = result.Rows[len(rows):]
	if suspended {
		out.B = codec.AppendPortalSuspended(out.B)
	} else if result.Tag != "" {
		out.B = codec.AppendCommandComplete(out.B, result.Tag)
	}
}

// startJob runs a claimed statement for the Query, or else the Execute, of the
// given size. The message is consumed when the job ends.
func (s *session) startJob(sh *shape, claimed intercept.Statement, execute *codec.Execute, size int) {
	if !s.drained() {
		return
	}
	t := s.routeHere(sh)
	if t == nil {
		return
	}
	b, scope := s.active, intercept.Alone
	switch executed := b != nil && b.batch.executed; {
	case s.status == codec.TxFailed && !executed:
		s.refuse(errAborted)
		return
	case s.status == codec.TxOpen || (executed && b.batch.began):
		scope = intercept.Block
	case executed:
		scope = intercept.Batch
	}

	g, started := s.worker.proxy.current.Load(), clock.Now()
	ctx, cancel := context.WithCancel(s.worker.proxy.ctx)
	j := &job{session: s, target: t, scope: scope, cancel: cancel, conns: make(map[string]*jobConn)}
	s.job, s.phase = j, intercepting
	var formats []codec.Format
	if execute != nil {
		formats = s.findPortal(execute.Portal).formats
	}
	g.users.Add(1)
	go func() {
		defer g.users.Add(-1)
		defer cancel()
		result, err := j.run(ctx, claimed, execute == nil)
		if err == nil && len(claimed.Columns()) > 0 {
			j.sendRows(&result, describeColumns(claimed, formats), execute)
		}
		s.worker.loop.Post(loop.Func(func() {
			t.primary.observe(s.worker, sh.command, clock.Now()-started)
			t.primary.counters(s.worker).Add(stats.Intercepts, 1)
			if !j.end() {
				return
			}
			s.answerJob(execute, &result, err)
			s.conn.Skip(size)
			s.settle()
		}))
	}()
}

// answerJob sends the one outcome of a claimed statement.
func (s *session) answerJob(execute *codec.Execute, result *intercept.Result, err error) {
	s.inspected = nil
	s.resume()
	switch {
	case errors.Is(err, context.Canceled) && pgerr.Code(err) == "":
		s.fail(errCanceled)
	case err != nil:
		s.fail(pgerr.WithSeverity(pgerr.From(err, pgerr.InternalError), "ERROR"))
	case execute != nil:
		if p := s.findPortal(execute.Portal); p != nil {
			p.result = result
		}
		s.sendResult(result, execute.MaxRows)
	default:
		s.sendResult(result, 0)
	}
	if execute == nil {
		s.dropUnnamed()
		s.sync()
	}
}
