package rewrite

import (
	"slices"

	"github.com/pgshunt/pgshunt/router"
)

// A Plan is what runs in place of one statement. It holds no state, so it can
// be run any number of times.
type Plan struct {
	// Origin names the rule or preset that made the plan.
	Origin string
	// Command is the client's command. It gives the completion tag unless one
	// of the steps is [Step.Own].
	Command router.Command
	// Columns names the columns of the rows that the client gets, if any.
	Columns []string
	Steps   []Step
	// AssumesSchema reports that a topic's name rests on [Request.Schema]. A
	// runner that had only guessed it finds it out, and plans again.
	AssumesSchema bool
}

// A Mode says how a step's work becomes permanent.
type Mode uint8

const (
	// Transactional work commits with the other steps on its server.
	Transactional Mode = iota
	// Standalone work runs on PostgreSQL outside any transaction, after all
	// earlier steps have committed.
	Standalone
	// Immediate work is permanent at once: Kafka and RisingWave have no
	// transactions for it.
	Immediate
	// ReadOnly work changes nothing.
	ReadOnly
)

// A Step is one statement for a server, or one topic command.
type Step struct {
	// Name is the name that the rule gave the step, if any.
	Name string
	// Server is where the step runs. It is empty for Kafka.
	Server string
	// SQL is the statement. For Kafka it is only for show, and Topic says
	// what to do. A step with no SQL is skipped.
	SQL   string
	Topic *TopicCommand
	Mode  Mode
	// Undo is the statement that takes the step back once it is permanent. It
	// must not run if the step found nothing to do.
	Undo string
	// Conditional marks IF EXISTS and IF NOT EXISTS, with which a step can
	// succeed and do nothing.
	Conditional bool
	// Own marks the step that stands for the client's statement. Its tag, rows
	// and notices are the client's.
	Own bool
	// UsesKafka marks a step that touches Kafka or holds its credentials.
	UsesKafka bool
	// Notices are for the client, once the whole plan has succeeded.
	Notices []Notice

	// Resolve, if set, returns the step to run in place of this one, which is
	// then only an outline.
	Resolve func(Progress) (Step, error)
	// Resumes, if set, is asked when the step fails. It reports whether the
	// cause is an interrupted run of the same plan, which had done the step.
	Resumes func(Progress, error) bool
}

// A Notice tells the client something that it may not expect.
type Notice struct {
	Message, Hint string
}

// Result is the outcome of a statement.
type Result struct {
	Columns []string
	// Rows holds values in text format; nil is NULL.
	Rows [][][]byte
	// Skipped reports that there was nothing to do.
	Skipped bool
}

// Progress is a running plan, as a step that depends on it sees it.
type Progress interface {
	// Result returns the outcome of an earlier step, by its index.
	Result(step int) Result
	// Lookup runs a query that changes nothing on [Request.Server], which is
	// RisingWave. A server's error has a method SQLState() string.
	Lookup(sql string) (Result, error)
}

// StaysOn reports whether every step runs on the named server.
func (p *Plan) StaysOn(server string) bool {
	return !slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Server != server })
}

// RollsBackOn reports whether rolling back a transaction on the named server
// would take back the whole plan.
func (p *Plan) RollsBackOn(server string) bool {
	return !slices.ContainsFunc(p.Steps, func(s Step) bool {
		return s.Mode != ReadOnly && (s.Server != server || s.Mode != Transactional)
	})
}
