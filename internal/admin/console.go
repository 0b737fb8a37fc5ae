package admin

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/proxy"
	"github.com/pgshunt/pgshunt/router"
)

const helpHint = "SHOW HELP lists the console's commands."

// Console is the intercept.Handler for the console's clients. It claims or
// refuses every statement.
type Console struct {
	Proxy   *proxy.Proxy
	Log     *slog.Logger
	Version string
	// Reload reads the configuration again and puts it into effect.
	Reload func() error

	averages averages
}

// call is one run of a command.
type call struct {
	ctx     context.Context
	session intercept.Session
	// argument is "" if none was given.
	argument string
}

// action is a command that changes something.
type action struct {
	// argument is as SHOW HELP has it: none, required, or [optional].
	argument, help string
	run            func(*Console, call) error
}

var actions = map[string]action{
	"PAUSE":       {"[database]", "Hold new transactions and logins, and wait until no server connection is left", (*Console).pause},
	"RESUME":      {"[database]", "End a PAUSE or KILL", func(c *Console, in call) error { return c.Proxy.Resume(in.argument) }},
	"KILL":        {"[database]", "End every client and server connection at once, and pause", (*Console).kill},
	"KILL_CLIENT": {"id", "End one client of SHOW CLIENTS", (*Console).killClient},
	"RECONNECT":   {"[database]", "Replace the pooled server connections, each once it is free", (*Console).reconnect},
	"RELOAD":      {"", "Read the configuration again", (*Console).reload},
}

// courtesies are what drivers send of their own accord, and their tags. They do nothing.
var courtesies = map[string]string{"": "PING", "SET": "SET", "BEGIN": "BEGIN", "COMMIT": "COMMIT", "ROLLBACK": "ROLLBACK"}

// driverSettings is the first words of what a courtesy SET may name. Any other
// is refused, as in PgBouncer it would have changed the configuration.
var driverSettings = []string{
	"application_name", "bytea_output", "characteristics", "client_encoding", "client_min_messages", "datestyle",
	"default_transaction_isolation", "default_transaction_read_only", "extra_float_digits", "intervalstyle", "lock_timeout",
	"names", "search_path", "standard_conforming_strings", "statement_timeout", "time", "timezone", "transaction",
}

func setsDriverSetting(words []string) bool {
	if len(words) > 1 && (strings.EqualFold(words[0], "SESSION") || strings.EqualFold(words[0], "LOCAL")) {
		words = words[1:]
	}
	return len(words) > 0 && slices.Contains(driverSettings, strings.ToLower(words[0]))
}

// Wants implements intercept.Handler.
func (*Console) Wants(router.Command) bool { return true }

// Match implements intercept.Handler.
func (c *Console) Match(request intercept.Request) (intercept.Statement, error) {
	words, err := split(request.SQL)
	if err != nil {
		return nil, err
	}
	st := &statement{console: c, user: request.User}
	if len(words) > 0 {
		st.tag, words = strings.ToUpper(words[0]), words[1:]
	}
	if st.tag == "SET" && !setsDriverSetting(words) {
		return nil, pgerr.New(pgerr.FeatureNotSupported, "the console cannot change a setting", "Edit the configuration file, and then RELOAD.")
	}
	if tag, ok := courtesies[st.tag]; ok {
		st.tag = tag
		return st, nil
	}
	if len(words) > 0 {
		st.argument = words[0]
	}
	if st.tag == "SHOW" {
		if st.report = reports[strings.ToUpper(st.argument)]; st.report == nil || len(words) > 1 {
			return nil, pgerr.New(pgerr.SyntaxError, fmt.Sprintf("the console cannot show %q", strings.Join(words, " ")), helpHint)
		}
		return st, nil
	}
	a, ok := actions[st.tag]
	if !ok {
		return nil, pgerr.New(pgerr.SyntaxError, fmt.Sprintf("the console has no command %q", st.tag), helpHint)
	}
	fits := (len(words) == 1 && a.argument != "" && st.argument != "") || (len(words) == 0 && (a.argument == "" || a.argument[0] == '['))
	if !fits {
		return nil, pgerr.New(pgerr.SyntaxError, strings.TrimSpace("expected "+st.tag+" "+a.argument),
			"Put double quotes around a name that is not a plain word.")
	}
	st.action = a.run
	return st, nil
}

// split returns the tokens of one statement. As in PgBouncer, a name keeps its case.
func split(sql string) (words []string, err error) {
	ended := false
	for t := range router.Tokens([]byte(sql), router.Dialect{}) {
		switch {
		case t.Is(";"):
			ended = len(words) > 0
		case ended:
			return nil, pgerr.New(pgerr.FeatureNotSupported, "the console takes one command at a time", "")
		case t.Kind == router.Unterminated:
			return nil, pgerr.New(pgerr.SyntaxError, "a quote or comment is not closed", "")
		case t.Kind == router.QuotedIdent || t.Kind == router.String:
			words = append(words, t.Value())
		default:
			words = append(words, sql[t.Start:t.End])
		}
	}
	return words, nil
}

// statement is a report, an action, or neither for a courtesy.
type statement struct {
	console             *Console
	user, tag, argument string
	report              report
	action              func(*Console, call) error
}

// Columns implements intercept.Statement.
func (st *statement) Columns() []string {
	if st.report == nil {
		return nil
	}
	return st.report.names()
}

// Types implements intercept.Typed.
func (st *statement) Types() []intercept.Type { return st.report.types() }

// Run implements intercept.Statement.
func (st *statement) Run(ctx context.Context, session intercept.Session) (result intercept.Result, err error) {
	c := st.console
	result.Tag = st.tag
	switch admin := &c.Proxy.Config().Admin; {
	case !admin.MayWatch(st.user), st.action != nil && !slices.Contains(admin.Users, st.user):
		err = pgerr.New(pgerr.InsufficientPrivilege, fmt.Sprintf("user %q is not in admin.users", st.user), "")
	case st.report != nil:
		result.Rows = st.report.rows(c)
	case st.action != nil:
		c.Log.Info("console command", "user", st.user, "command", st.tag, "argument", st.argument)
		err = st.action(c, call{ctx, session, st.argument})
	}
	return result, err
}

func (c *Console) pause(in call) error {
	c.checkDatabase(in)
	return c.Proxy.Pause(in.ctx, in.argument, func(open int) {
		in.session.Notice(&pgconn.Notice{
			Message: fmt.Sprintf("server connections still in use: %d", open),
			Hint:    "A client that is pinned, or in session mode, keeps its own until it leaves. See SHOW CLIENTS and KILL_CLIENT.",
		})
	})
}

func (c *Console) kill(in call) error {
	c.checkDatabase(in)
	c.Proxy.Kill(in.argument)
	return nil
}

func (c *Console) reconnect(in call) error {
	c.checkDatabase(in)
	c.Proxy.Reconnect(in.argument)
	return nil
}

// checkDatabase points out a name that may be mistyped. It is no error, as a
// database can be paused before its first client comes.
func (c *Console) checkDatabase(in call) {
	known := func(pool *proxy.PoolStatus) bool { return pool.Database == in.argument }
	if in.argument != proxy.AllDatabases && !slices.ContainsFunc(c.Proxy.Snapshot().Pools, known) {
		in.session.Notice(&pgconn.Notice{Severity: "WARNING", Code: "01000", Message: fmt.Sprintf("no client has used database %q", in.argument)})
	}
}

func (c *Console) killClient(in call) error {
	if id, err := strconv.ParseUint(in.argument, 10, 64); err != nil || !c.Proxy.KillClient(id) {
		return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("no client has the id %q", in.argument), "SHOW CLIENTS lists them.")
	}
	return nil
}

func (c *Console) reload(call) error {
	if err := c.Reload(); err != nil {
		return pgerr.New(pgerr.ConfigFileError, err.Error(), "The old configuration stays in effect.")
	}
	return nil
}
