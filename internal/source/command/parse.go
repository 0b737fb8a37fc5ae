package command

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

const defaultPort = 5432

var sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// Parse returns the command in a query's text, or nil, nil if the text holds
// none. A command that is malformed, or shares the text with another statement,
// gives a *pgconn.PgError, which quotes nothing from the text.
func Parse(sql string, dialect router.Dialect) (Command, error) {
	p := newParser(sql, dialect)
	for first := true; ; first = false {
		p.skipSemicolons()
		if p.atEnd() {
			return nil, nil
		}
		if command := p.command(); command != nil {
			if !p.atEnd() && !p.token.Is(";") {
				p.expected("the end of the statement")
			}
			p.skipSemicolons()
			if p.err != nil {
				return nil, p.err
			}
			if !first || !p.atEnd() {
				return nil, pgerr.New(pgerr.ActiveTransaction, command.Tag()+" cannot share a query with other statements",
					"Send it by itself; with psql, give each statement its own -c.")
			}
			return command, nil
		}
		for !p.atEnd() && !p.token.Is(";") {
			p.advance()
		}
	}
}

func (p *parser) skipSemicolons() {
	for p.token.Is(";") {
		p.advance()
	}
}

// command returns nil for a statement of any other kind.
func (p *parser) command() Command {
	switch {
	case p.accept("CREATE CONNECTION"):
		return p.createConnection(false)
	case p.accept("CREATE OR REPLACE CONNECTION"):
		return p.createConnection(true)
	case p.accept("CREATE SOURCE"):
		return p.createSource()
	case p.accept("ALTER SOURCE"):
		return p.alterSource()
	case p.accept("DROP CONNECTION"):
		c := DropConnection{IfExists: p.accept("IF EXISTS"), Name: p.ident("a connection's name")}
		p.accept("RESTRICT")
		return c
	case p.accept("DROP SOURCE"):
		return DropSource{IfExists: p.accept("IF EXISTS"), Name: p.ident("a source's name"), Cascade: p.cascade()}
	case p.accept("SHOW SOURCES"):
		if p.token.Is(".") { // a custom setting
			return nil
		}
		return ShowSources{}
	case p.accept("SHOW SUBSOURCES"):
		if p.token.Is(".") {
			return nil
		}
		p.expect("ON")
		return ShowSubsources{Source: p.ident("a source's name")}
	}
	return nil
}

func (p *parser) cascade() bool { return !p.accept("RESTRICT") && p.accept("CASCADE") }

// mentions reports whether the rest of the statement holds the given words.
// They tell these commands from a streaming engine's of the same name, even
// when what comes before them is malformed.
func (p *parser) mentions(words string) bool {
	for ahead := *p; !ahead.atEnd() && !ahead.token.Is(";"); ahead.advance() {
		if ahead.accept(words) {
			return true
		}
	}
	return false
}

func (p *parser) createConnection(orReplace bool) Command {
	if !p.mentions("TO POSTGRES") {
		return nil
	}
	c := CreateConnection{OrReplace: orReplace, IfNotExists: p.accept("IF NOT EXISTS"), Name: p.ident("a connection's name")}
	c.Port, c.SSLMode = defaultPort, "prefer"
	p.expect("TO POSTGRES")
	var given []string
	option := func(name string) bool {
		if !p.accept(name) {
			return false
		}
		if slices.Contains(given, name) {
			p.fail(pgerr.SyntaxError, name+" is given twice")
		}
		given = append(given, name)
		return true
	}
	p.parenthesized(func() {
		switch {
		case option("HOST"):
			c.Host = p.optionValue("a host")
		case option("PORT"):
			c.Port = p.port()
		case option("USER"):
			c.User = p.optionValue("a user")
		case option("PASSWORD"):
			p.accept("=")
			c.Password = p.literal("a password")
		case option("DATABASE"):
			c.Database = p.optionValue("a database")
		case option("SSL MODE"), option("SSLMODE"):
			c.SSLMode = strings.ReplaceAll(strings.ToLower(p.optionValue("an SSL mode")), "_", "-")
			if !slices.Contains(sslModes, c.SSLMode) {
				p.fail(pgerr.InvalidParameterValue, "SSL MODE must be one of "+strings.Join(sslModes, ", "))
			}
		default:
			p.expected("HOST, PORT, USER, PASSWORD, DATABASE or SSL MODE")
		}
	})
	if c.Host == "" || c.User == "" || c.Database == "" {
		p.fail(pgerr.SyntaxError, "a connection needs HOST, USER and DATABASE")
	}
	return c
}

func (p *parser) port() uint16 {
	p.accept("=")
	port, err := strconv.ParseUint(p.token.Value(), 10, 16)
	p.take(err == nil && port > 0, "", "a port from 1 to 65535")
	return uint16(port)
}

func (p *parser) createSource() Command {
	if !p.mentions("FROM POSTGRES") {
		return nil
	}
	c := CreateSource{IfNotExists: p.accept("IF NOT EXISTS"), Name: p.ident("a source's name")}
	p.expect("FROM POSTGRES")
	p.expect("CONNECTION")
	c.Connection = p.ident("a connection's name")
	option := func() {
		if c.Publication == "" && p.accept("PUBLICATION") {
			c.Publication = p.optionValue("a publication")
		} else if !p.columnList(&c.ColumnRules) {
			p.expected("PUBLICATION, TEXT COLUMNS or EXCLUDE COLUMNS")
		}
	}
	if p.token.Is("(") {
		p.parenthesized(option)
	} else {
		option()
	}
	if c.Publication == "" {
		p.expected("PUBLICATION and its name")
	}
	p.columnRules(&c.ColumnRules)
	switch {
	case p.accept("FOR ALL TABLES"):
		c.All = true
	case p.accept("FOR SCHEMAS"):
		p.parenthesized(func() { c.Schemas = append(c.Schemas, p.ident("a schema")) })
	case p.accept("FOR TABLES"):
		p.parenthesized(func() { c.Tables = append(c.Tables, p.table()) })
	default:
		p.expected("FOR ALL TABLES, FOR SCHEMAS (…) or FOR TABLES (…)")
	}
	p.columnRules(&c.ColumnRules)
	return c
}

func (p *parser) alterSource() Command {
	source := p.ident("a source's name")
	switch {
	case p.accept("ADD TABLE"), p.accept("ADD SUBSOURCE"):
		c := AddTables{Source: source}
		p.list(func() { c.Tables = append(c.Tables, p.table()) })
		p.columnRules(&c.ColumnRules)
		return c
	case p.accept("DROP TABLE"), p.accept("DROP SUBSOURCE"):
		return DropTables{Source: source, Tables: p.names(), Cascade: p.cascade()}
	case p.accept("REFRESH TABLE"):
		c := RefreshTables{Source: source, Tables: p.names()}
		p.columnRules(&c.ColumnRules)
		return c
	}
	p.expected("ADD TABLE, DROP TABLE or REFRESH TABLE")
	return AddTables{}
}

func (p *parser) table() Table {
	t := Table{Name: p.name()}
	if p.accept("AS") {
		t.As = p.name()
	}
	return t
}

func (p *parser) name() Name {
	first := p.ident("a table")
	if p.accept(".") {
		return Name{Schema: first, Table: p.ident("a table")}
	}
	return Name{Table: first}
}

func (p *parser) names() (names []Name) {
	p.list(func() { names = append(names, p.name()) })
	return names
}

func (p *parser) column() Column {
	name := p.name()
	if name.Schema == "" {
		p.expected("a column as table.column")
	}
	if p.accept(".") {
		return Column{Table: name, Name: p.ident("a column")}
	}
	return Column{Table: Name{Table: name.Schema}, Name: name.Table}
}

// columnRules reads any number of CAST, TEXT COLUMNS and EXCLUDE COLUMNS clauses.
func (p *parser) columnRules(rules *ColumnRules) {
	for {
		switch {
		case p.accept("CAST"):
			p.list(func() { p.cast(rules) })
		case p.accept("WITH"):
			p.parenthesized(func() {
				if !p.columnList(rules) {
					p.expected("TEXT COLUMNS or EXCLUDE COLUMNS")
				}
			})
		case !p.columnList(rules):
			return
		}
	}
}

func (p *parser) cast(rules *ColumnRules) {
	column := p.column()
	p.expect("AS")
	if !p.accept("text") && !p.accept("string") {
		p.fail(pgerr.FeatureNotSupported, "a column can only be cast to text")
	}
	rules.Text = append(rules.Text, column)
}

// columnList reads TEXT COLUMNS (…) or EXCLUDE COLUMNS (…), if one comes next.
func (p *parser) columnList(rules *ColumnRules) bool {
	var list *[]Column
	switch {
	case p.accept("TEXT COLUMNS"):
		list = &rules.Text
	case p.accept("EXCLUDE COLUMNS"):
		list = &rules.Exclude
	default:
		return false
	}
	p.accept("=")
	p.parenthesized(func() { *list = append(*list, p.column()) })
	return true
}
