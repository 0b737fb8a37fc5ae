package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pgshunt/pgshunt/router"
)

func (r *rule) plan(rewriter *Rewriter, s *statement, req Request) (*Plan, error) {
	if s.command == router.CreateTable {
		if i := slices.IndexFunc(s.tokens, func(t token) bool { return t.Kind == router.Param }); i >= 0 {
			return nil, errorAt(s.tokens[i].Start+1, featureNotSupported, "a statement that %s matches cannot have parameters", r.origin).
				withHint("Write the value into the statement.")
		}
	}
	plan := &Plan{Origin: r.origin, Command: s.command}
	tableDef := sync.OnceValues(s.readTableDef)
	for i := range r.steps {
		data := templateData{rewriter: rewriter, rule: r, statement: s, tableDef: tableDef, req: req, step: i}
		step, err := data.render()
		if errors.Is(err, errNeedsRows) {
			step, err = data.outline(), nil
		}
		if err != nil {
			return nil, err
		}
		plan.Steps = append(plan.Steps, step)
	}
	return plan, nil
}

// target returns the step with all that is known before its text is.
func (d templateData) target() Step {
	source := d.rule.steps[d.step]
	step := Step{Name: source.Name, Server: cmp.Or(source.Server, d.req.Server)}
	switch {
	case source.Kafka != "":
		step.Server, step.Mode, step.UsesKafka = "", Immediate, true
	case d.rewriter.isRisingWave(step.Server):
		step.Mode = Immediate
	case source.Standalone:
		step.Mode = Standalone
	}
	return step
}

// outline returns the step to be resolved once the earlier ones have run.
func (d templateData) outline() Step {
	source, step := d.rule.steps[d.step], d.target()
	step.SQL, step.Undo = strings.TrimSpace(cmp.Or(source.SQL, source.Kafka)), strings.TrimSpace(source.Undo)
	step.Resolve = func(progress Progress) (Step, error) {
		running := d
		running.progress = progress
		return running.render()
	}
	return step
}

func (d templateData) render() (Step, error) {
	source, target := d.rule.steps[d.step], d.target()
	sql, statementErr := source.statement.render(&d)
	undo, undoErr := source.undo.render(&d)
	if err := cmp.Or(statementErr, undoErr); err != nil {
		return Step{}, d.explain(err)
	}
	if router.Scan([]byte(sql)) == router.Empty {
		return Step{Name: target.Name, Server: d.req.Server, Mode: ReadOnly}, nil
	}
	if source.Kafka != "" {
		return d.topicStep(sql)
	}

	s := d.statement
	if forRisingWave := d.rewriter.isRisingWave(target.Server); sql != string(s.text()) || forRisingWave != s.foldsUnicode {
		s = parseStatement(sql, d.req.Dialect, forRisingWave)
	}
	if s.err != nil {
		return Step{}, d.explain(s.err)
	}
	step := s.step(target.Server, target.Mode)
	step.Name, step.UsesKafka = target.Name, d.usesKafka
	step.Undo = cmp.Or(strings.TrimSpace(undo), step.Undo)
	step.Own = step.Server == d.req.Server && s.command == d.statement.command && slices.Equal(s.names, d.statement.names)
	return step, nil
}

func (d templateData) topicStep(sql string) (Step, error) {
	req := d.req
	req.SQL = sql
	step, err := d.rewriter.topics.parse(req)
	if err != nil {
		return Step{}, d.explain(err)
	}
	step.Name = d.rule.steps[d.step].Name
	return step, nil
}

// explain says which step an error came from.
func (d templateData) explain(err error) error {
	if errors.Is(err, errNeedsRows) {
		return err
	}
	e, ok := errors.AsType[*Error](err)
	if !ok {
		e = errorAt(0, configFileError, "%v", err)
	}
	return &Error{Code: e.Code, Message: fmt.Sprintf("step %d of %s: %s", d.step+1, d.rule.origin, e.Message), Hint: e.Hint}
}
