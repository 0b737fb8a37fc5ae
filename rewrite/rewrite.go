// Package rewrite turns a DDL statement into an ordered plan of steps. It does
// no I/O: running a [Plan] is the caller's job.
//
// Plans come from three places, tried in this order:
//
//   - the topic commands, such as CREATE TOPIC, when [Config.Kafka] is set;
//   - the first [Rule] that matches;
//   - the [RisingWave] preset, on the servers that have it.
//
// There is no SQL parser. A rule sees the parts of a statement that its tokens
// show, and only the topic commands and the preset check what they read.
package rewrite

import (
	"slices"

	"github.com/pgshunt/pgshunt/router"
)

// Config is everything that plans are made from.
type Config struct {
	Rules []Rule
	// Vars and Secrets are given to the rules' templates. Secrets are kept out
	// of [Rewriter.Explain] and [Rewriter.Redact].
	Vars, Secrets map[string]string
	// Kafka is nil if there is none.
	Kafka      *Kafka
	RisingWave RisingWave
}

// Request is one statement, and who sent it where.
type Request struct {
	SQL            string
	Dialect        router.Dialect
	User, Database string
	// Server names the server that the statement routes to.
	Server string
	// Schema is where a name without a schema is created. Empty means public.
	Schema string
}

// A Rewriter makes plans. It is safe for concurrent use.
type Rewriter struct {
	config   Config
	rules    ruleSet
	topics   *topicPlanner // nil without Kafka
	commands router.CommandSet
	secrets  []string
	// masked is the same Rewriter with every secret replaced.
	masked *Rewriter
}

// New compiles a configuration, which must not change afterwards. A mistake in
// a rule is a [*RuleError].
func New(config Config) (*Rewriter, error) {
	r, err := compile(config)
	if err != nil {
		return nil, err
	}
	var m masker
	r.masked, err = compile(m.config(config))
	r.secrets = m.spellings()
	return r, err
}

func compile(config Config) (*Rewriter, error) {
	r := &Rewriter{config: config}
	for i := range config.Rules {
		compiled, err := compileRule(&config, i)
		if err != nil {
			return nil, err
		}
		r.rules.add(compiled)
		r.commands.AddAll(compiled.Commands)
	}
	if config.Kafka != nil {
		var err error
		if r.topics, err = newTopicPlanner(config.Kafka); err != nil {
			return nil, err
		}
		r.commands.AddAll(topicCommands)
	}
	if len(config.RisingWave.Servers) > 0 {
		for c := range presetRules {
			r.commands.Add(c)
		}
	}
	return r, nil
}

// Commands returns the commands for which Plan can ever return a plan.
func (r *Rewriter) Commands() router.CommandSet { return r.commands }

// Plan returns the plan for one statement, or nil if it is to run as it is.
// An error is an [*Error].
func (r *Rewriter) Plan(req Request) (*Plan, error) {
	sql := []byte(req.SQL)
	command := router.Scan(sql)
	if !r.commands.Has(command) {
		return nil, nil
	}
	if r.topics != nil && isTopicCommand(command, sql, req.Dialect) {
		step, err := r.topics.parse(req)
		if err != nil {
			return nil, err
		}
		step.Own = true
		return &Plan{Origin: "the topic commands", Command: command, Columns: step.Topic.Columns(), Steps: []Step{step}}, nil
	}

	forRisingWave := r.isRisingWave(req.Server)
	// Most statements match nothing, which their head shows however long they are.
	head := parseStatement(req.SQL[:headSize(command, sql, req.Dialect)], req.Dialect, forRisingWave)
	if head.tooLong() {
		return nil, head.err
	}
	matched := r.rules.match(head, &req)
	if matched == nil && (!forRisingWave || presetRules[command] == nil) || !r.mayRewrite(head, req) {
		return nil, nil
	}
	switch s := parseStatement(req.SQL, req.Dialect, forRisingWave); {
	case s.tooLong():
		return nil, s.err
	case s.err != nil:
		return nil, nil // the server has the best words for a text that it will refuse
	case matched != nil:
		return matched.plan(r, s, req)
	default:
		return planPreset(presetRules[command], r, s, req)
	}
}

func (r *Rewriter) mayRewrite(s *statement, req Request) bool {
	switch s.command {
	case router.CreateSource, router.AlterSource, router.DropSource,
		router.CreateConnection, router.AlterConnection, router.DropConnection:
		// PostgreSQL has no such commands, so there they are the proxy's own.
		return r.isRisingWave(req.Server)
	}
	// A temporary object belongs to one session, which no other step can share.
	return !s.temporary
}

func (r *Rewriter) isRisingWave(server string) bool {
	return slices.Contains(r.config.RisingWave.Servers, server)
}

// Explain is like Plan, but the plan is only for show: it holds no secret.
func (r *Rewriter) Explain(req Request) (*Plan, error) { return r.masked.Plan(req) }
