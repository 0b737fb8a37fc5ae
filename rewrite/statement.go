package rewrite

import (
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A statement is a text whose head has been read: the command, its qualifiers
// and the names after it. The cursor stands at the body, which is the rest.
type statement struct {
	cursor
	command router.Command
	names   []objectName
	// table is the one after ON, for an index, trigger or policy.
	table *objectName
	// nameAt and bodyAt are the indexes of the first name and of the body.
	nameAt, bodyAt int

	temporary, unlogged, orReplace, concurrently bool
	// conditional marks IF EXISTS and IF NOT EXISTS.
	conditional bool
}

// unnamedCommands are followed by something other than their object's name.
var unnamedCommands = []router.Command{
	router.CreateCast, router.DropCast, router.CreateOperator, router.AlterOperator, router.DropOperator,
	router.CreateTransform, router.DropTransform, router.CreateUserMapping, router.AlterUserMapping,
	router.DropUserMapping, router.AlterDefaultPrivileges, router.AlterLargeObject, router.AlterSystem,
	router.DropOwned,
}

// droppedByName are the commands that DROP and a name take back.
var droppedByName = []router.Command{
	router.CreateConnection, router.CreateDatabase, router.CreateDomain, router.CreateExtension,
	router.CreateForeignTable, router.CreateIndex, router.CreateMaterializedView, router.CreatePublication,
	router.CreateRole, router.CreateSchema, router.CreateSecret, router.CreateSequence, router.CreateServer,
	router.CreateSink, router.CreateSource, router.CreateStatistics, router.CreateSubscription,
	router.CreateTable, router.CreateTablespace, router.CreateType, router.CreateView,
}

// headSize returns how much of a text is sure to hold its command, its
// qualifiers, its names and its table.
func headSize(command router.Command, sql []byte, d router.Dialect) int {
	if verb := verbOf(command); verb == "DROP" || verb == "TRUNCATE" {
		return len(sql) // a list of names
	}
	var previous router.Token
	for t := range router.Tokens(sql, d) {
		if t.Is("(") && !previous.Is("only") || t.Is("[") || t.Is("as") && !previous.Is(".") {
			return t.Start
		}
		previous = t
	}
	return len(sql)
}

// tooLong reports whether the text was refused for its length.
func (s *statement) tooLong() bool { return s.err != nil && s.err.Code == programLimitExceeded }

// parseStatement fails only for a text that is too long, or that no server
// would accept.
func parseStatement(sql string, d router.Dialect, forRisingWave bool) *statement {
	s := &statement{cursor: newCursor(sql, d), command: router.Scan([]byte(sql))}
	s.foldsUnicode = forRisingWave
	if s.err != nil {
		return s
	}
	s.readCommand()
	s.concurrently = s.accept("concurrently")
	s.conditional = s.accept("if", "not", "exists") || s.accept("if", "exists")
	s.nameAt = s.pos
	if s.hasName() {
		s.readNames()
	}
	s.bodyAt = s.pos
	s.readTable()
	names := s.names
	if s.table != nil {
		names = []objectName{*s.table}
	}
	s.temporary = s.temporary || len(names) > 0 && !slices.ContainsFunc(names, mayBePermanent)
	return s
}

func mayBePermanent(n objectName) bool { return !strings.HasPrefix(string(n.schema), "pg_temp") }

func verbOf(command router.Command) string {
	verb, _, _ := strings.Cut(command.String(), " ")
	return verb
}

func (s *statement) readCommand() {
	s.next()
	for _, word := range strings.Fields(strings.ToLower(s.command.String()))[1:] {
		for !s.done() {
			t := s.next()
			if t.Is(word) || word == "role" {
				break // CREATE USER and CREATE GROUP are CREATE ROLE
			}
			s.temporary = s.temporary || isAny(t, "temp", "temporary")
			s.unlogged = s.unlogged || t.Is("unlogged")
			s.orReplace = s.orReplace || t.Is("replace")
		}
	}
	if s.command == router.Truncate {
		s.accept("table")
	}
}

func (s *statement) hasName() bool {
	return slices.Contains([]string{"CREATE", "ALTER", "DROP", "TRUNCATE", "REFRESH"}, verbOf(s.command)) &&
		!slices.Contains(unnamedCommands, s.command)
}

func (s *statement) readNames() {
	c := s.from(s.pos)
	for more := true; more; more = c.accept(",") {
		bracketed := c.accept("only") && c.accept("(")
		var name objectName
		if !c.token(c.pos+1).Is(".") && strings.HasSuffix(s.command.String(), " FUNCTION") {
			name.object = c.label() // a function may be called left or like
		} else {
			name = c.name()
		}
		if bracketed {
			c.expect(")")
		}
		if c.err != nil {
			return
		}
		s.names, s.pos = append(s.names, name), c.pos
		c.accept("*") // the table's descendants too, as by default
		if verbOf(s.command) == "DROP" && c.at("(") {
			c.skip() // a function's arguments
		}
	}
}

func (s *statement) readTable() {
	switch s.command {
	case router.CreateIndex, router.CreateTrigger, router.CreatePolicy,
		router.AlterTrigger, router.AlterPolicy, router.DropTrigger, router.DropPolicy:
	default:
		return
	}
	c := s.from(s.find("on") + 1)
	c.accept("only")
	if table := c.name(); c.err == nil && s.has("on") {
		s.table = &table
		if s.command == router.CreateIndex && len(s.names) > 0 {
			s.names[0] = table.withObject(s.names[0].object) // an index lives beside its table
		}
	}
}

// readTableDef reads the list after the name, if there is one.
func (s *statement) readTableDef() (tableDef, error) {
	c := s.body()
	if !c.at("(") {
		return tableDef{}, nil
	}
	table := c.tableDef()
	if c.err != nil {
		return tableDef{}, c.err
	}
	return table, nil
}

// body returns a cursor at the start of the body.
func (s *statement) body() *cursor { return s.from(s.bodyAt) }

// has reports whether the words stand in the body, outside any parentheses.
func (s *statement) has(words ...string) bool { return s.body().find(words...) >= 0 }

// text returns the statement without the comments and semicolons around it.
func (s *statement) text() fragment { return s.verbatim(0, len(s.tokens)) }

// undo returns the DROP of what the statement creates, if a name is enough.
func (s *statement) undo() string {
	if len(s.names) != 1 || s.orReplace || !slices.Contains(droppedByName, s.command) {
		return ""
	}
	return "DROP" + strings.TrimPrefix(s.command.String(), "CREATE") + " " + s.names[0].String()
}

// standalone reports whether PostgreSQL refuses the statement, or its usual
// form, in a transaction.
func (s *statement) standalone() bool {
	switch s.command {
	case router.CreateDatabase, router.DropDatabase, router.CreateTablespace, router.DropTablespace,
		router.CreateSubscription, router.DropSubscription, router.AlterSystem, router.Vacuum:
		return true
	case router.CreateIndex, router.DropIndex:
		return s.concurrently
	case router.AlterSubscription:
		return s.has("publication")
	case router.AlterDatabase:
		return s.has("tablespace")
	case router.AlterTable:
		return s.has("detach", "partition") && s.has("concurrently")
	case router.Reindex:
		return !s.has("index") && !s.has("table") ||
			slices.ContainsFunc(s.tokens, func(t token) bool { return t.Is("concurrently") })
	case router.Cluster:
		return len(s.tokens) == 1 || len(s.tokens) == 2 && s.has("verbose")
	}
	return false
}

// step returns the step that runs the statement on a server.
func (s *statement) step(server string, mode Mode) Step {
	if mode == Transactional && s.standalone() {
		mode = Standalone
	}
	return Step{
		Server: server, SQL: string(s.text()), Mode: mode, Undo: s.undo(),
		Conditional: s.conditional || s.has("if", "not", "exists") || s.has("if", "exists"),
	}
}
