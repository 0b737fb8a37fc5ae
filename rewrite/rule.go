package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/pgshunt/pgshunt/router"
)

// A Rule replaces the statements that it matches with its steps. A condition
// other than Commands matches everything if it is left empty, but no rule
// matches a temporary object.
type Rule struct {
	// Name is for messages. It defaults to the rule's number.
	Name string
	// Commands must all be [Rewritable].
	Commands router.CommandSet
	// Names holds patterns as for [path.Match]. One with a dot is matched
	// against schema.name, where a name without a schema counts as in public.
	Names                     []string
	Users, Databases, Servers []string
	Steps                     []RuleStep
}

// A RuleStep is the template of a [Step]. Exactly one of SQL and Kafka is set.
// The templates are text/template, and the manual lists what they can use.
type RuleStep struct {
	// Name lets later steps read this one's rows, as .Steps.name.
	Name string
	// Server defaults to the server that the statement routes to.
	Server string
	SQL    string
	// Kafka is a topic command.
	Kafka string
	// Undo defaults to the DROP of what a plain CREATE made.
	Undo string
	// Standalone commits the earlier steps first, and this one by itself.
	Standalone bool
}

// Rewritable reports whether a rule may match c. These are the commands that
// return no rows and leave the session as it was.
func Rewritable(c router.Command) bool {
	switch c {
	case router.Truncate, router.RefreshMaterializedView, router.Reindex, router.Vacuum, router.Analyse, router.Cluster:
		return true
	}
	return c.IsDDL() && c != router.Do
}

// A RuleError is a mistake in one of [Config.Rules].
type RuleError struct {
	// Rule and Step are indexes. Step is -1 if the mistake is in no one step.
	Rule, Step int
	Err        error
}

func (e *RuleError) Error() string {
	if e.Step < 0 {
		return fmt.Sprintf("rule %d: %v", e.Rule+1, e.Err)
	}
	return fmt.Sprintf("rule %d, step %d: %v", e.Rule+1, e.Step+1, e.Err)
}

// Unwrap returns e.Err.
func (e *RuleError) Unwrap() error { return e.Err }

type rule struct {
	Rule
	origin   string
	patterns []namePattern
	steps    []ruleStep
}

type ruleStep struct {
	RuleStep
	statement, undo *sqlTemplate
}

func compileRule(config *Config, index int) (*rule, error) {
	r := &rule{Rule: config.Rules[index]}
	r.origin = "rewrite rule " + cmp.Or(r.Name, strconv.Itoa(index+1))
	if err := r.compileConditions(); err != nil {
		return nil, &RuleError{Rule: index, Step: -1, Err: err}
	}
	if len(r.Steps) == 0 {
		return nil, &RuleError{Rule: index, Step: -1, Err: errors.New("expected at least one step")}
	}
	known := knownKeys{"Vars": config.Vars, "Secrets": config.Secrets, "Steps": {}}
	for i, source := range r.Steps {
		step, err := compileStep(source, known)
		if err == nil && source.Kafka != "" && config.Kafka == nil {
			err = errNoKafka
		}
		if err != nil {
			return nil, &RuleError{Rule: index, Step: i, Err: err}
		}
		r.steps = append(r.steps, step)
		if source.Name != "" {
			known["Steps"][source.Name] = ""
		}
	}
	return r, nil
}

func (r *rule) compileConditions() error {
	for c := range router.Command(router.NumCommands) {
		if r.Commands.Has(c) && !Rewritable(c) {
			return fmt.Errorf("expected only DDL commands, not %s", c)
		}
	}
	for _, text := range r.Names {
		pattern, err := compilePattern(text)
		if err != nil {
			return fmt.Errorf("name %q: %w", text, err)
		}
		r.patterns = append(r.patterns, pattern)
	}
	return nil
}

func compileStep(source RuleStep, known knownKeys) (ruleStep, error) {
	s := ruleStep{RuleStep: source}
	if (s.SQL == "") == (s.Kafka == "") {
		return s, errors.New("expected either sql or kafka")
	}
	if s.Kafka != "" && (s.Server != "" || s.Undo != "") {
		return s, errors.New("expected no server or undo in a kafka step, which undoes itself")
	}
	if _, taken := known["Steps"][s.Name]; taken {
		return s, fmt.Errorf("expected a name that no earlier step has, not %q", s.Name)
	}
	var statementErr, undoErr error
	s.statement, statementErr = parseTemplate("step", cmp.Or(s.SQL, s.Kafka), known)
	s.undo, undoErr = parseTemplate("undo", s.Undo, known)
	return s, cmp.Or(statementErr, undoErr)
}
