package rewrite

import (
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

const (
	// maxColumns is PostgreSQL's own limit for a table.
	maxColumns = 1600
	// maxKeyColumns is four times PostgreSQL's limit for a key.
	maxKeyColumns = 128
)

// A span is the tokens from one index up to another.
type span struct{ from, to int }

// A columnDef is a column's definition, split into parts but not yet checked.
type columnDef struct {
	name       ident
	whole, typ span
	// clauses are what follows the type, such as NOT NULL or DEFAULT 0.
	clauses []span

	notNull, null, primaryKey, hasDefault, generated bool
}

// A tableDef is the list in parentheses after a table's name.
type tableDef struct {
	columns []columnDef
	key     identList
	// keyAt is the position of PRIMARY KEY.
	keyAt int
	// others are the items that are neither a column nor the key.
	others []span
}

// clauseWords begin a clause of a column's definition, and so end its type.
var clauseWords = []string{
	"not", "null", "primary", "default", "as", "generated", "unique", "check", "references", "constraint",
	"collate", "compression", "storage", "options",
}

func (c *cursor) tableDef() tableDef {
	items := 1 // at most
	for _, t := range c.tokens[c.pos:][:c.peek().encloses] {
		if t.Text == "," {
			items++
		}
	}
	t := tableDef{columns: make([]columnDef, 0, min(items, maxColumns))}
	c.list(func() {
		start := c.pos
		if c.accept("constraint") {
			c.label()
		}
		switch {
		case c.at("primary"):
			t.startKey(c, c.position())
			c.expect("primary", "key")
			c.list(func() { t.key = append(t.key, c.ident()) })
			if !c.atItemEnd() {
				t.others = append(t.others, c.rest(c.pos))
			}
		case c.pos > start || c.atAny("unique", "check", "foreign", "like", "*") ||
			c.at("exclude", "using") || c.at("exclude", "(") || c.at("watermark", "for"):
			t.others = append(t.others, c.rest(start))
		case len(t.columns) == maxColumns:
			c.fail(errorAt(c.position(), programLimitExceeded, "a table or topic can have at most %d columns", maxColumns))
		default:
			column := c.columnDef()
			if column.primaryKey {
				t.startKey(c, c.token(start).Start+1)
				t.key = identList{column.name}
			}
			t.columns = append(t.columns, column)
		}
	})
	return t
}

func (t *tableDef) startKey(c *cursor, position int) {
	if t.keyAt != 0 {
		c.fail(errorAt(position, invalidDefinition, "multiple primary keys are not allowed"))
	}
	t.keyAt = position
}

// rest passes the rest of an item that began at an index.
func (c *cursor) rest(start int) span {
	c.skipItem()
	return span{start, c.pos}
}

func (c *cursor) columnDef() columnDef {
	d := columnDef{whole: span{from: c.pos}}
	d.name = c.ident()
	d.typ.from = c.pos
	if c.atAny("compression", "storage", "options") {
		c.next() // these may also be a type's name
	}
	c.skipToClause()
	d.typ.to = c.pos
	for !c.atItemEnd() {
		start := c.pos
		switch {
		case c.accept("not", "null"):
			d.notNull = true
		case c.accept("null"):
			d.null = true
		case c.accept("primary", "key"):
			d.primaryKey = true
		case c.accept("constraint"):
			c.label()
			continue
		case c.atAny("default", "as"):
			isDefault := c.next().Is("default")
			d.hasDefault, d.generated = d.hasDefault || isDefault, d.generated || !isDefault
			c.skipExpression()
		default:
			c.next()
			c.skipToClause()
		}
		d.clauses = append(d.clauses, span{start, c.pos})
	}
	d.whole.to = c.pos
	return d
}

func (c *cursor) skipToClause() {
	for !c.atItemEnd() && !c.atClause() {
		c.skip()
	}
}

// atClause reports whether a clause of a column's definition comes next. A word
// after a dot is a name, and ON DELETE SET DEFAULT is all one clause.
func (c *cursor) atClause() bool {
	if !c.atAny(clauseWords...) {
		return false
	}
	previous := c.token(c.pos - 1)
	return !previous.Is(".") && (!previous.Is("set") || !isAny(c.token(c.pos-2), "delete", "update"))
}

// skipExpression passes the expression after DEFAULT or AS.
func (c *cursor) skipExpression() {
	if c.atItemEnd() {
		c.expected("an expression")
	}
	for start, cases := c.pos, 0; !c.atItemEnd(); c.skip() {
		switch {
		case c.at("case"):
			cases++
		case c.at("end"):
			cases--
		case c.pos == start || cases > 0:
		case c.at("not"):
			if !isAny(c.token(c.pos-1), "is", "and", "or", "not") &&
				!isAny(c.token(c.pos+1), "in", "like", "ilike", "between", "similar") {
				return
			}
		case c.atAny("primary", "default", "generated", "unique", "check", "references", "constraint", "collate"):
			return
		case c.peek().Kind == router.Word && c.token(c.pos+1).Is("key") && !c.atAny("and", "or", "like", "ilike"):
			return // a misspelt PRIMARY
		}
	}
}

// A column is a checked definition, with a type that Avro may be able to hold.
type column struct {
	*columnDef
	dataType *dataType // nil for a generated column
	position int
}

// checkColumn reads a definition's type, and refuses any clause that is not
// NULL, NOT NULL, PRIMARY KEY or one of those allowed.
func (c *cursor) checkColumn(d *columnDef, allowed ...string) column {
	col := column{columnDef: d, position: c.token(d.whole.from).Start + 1}
	if c.token(d.typ.from).Is("key") {
		c.fail(unexpected(c.token(d.whole.from)).withHint("Did you mean PRIMARY KEY?"))
	}
	if !d.generated {
		inner := c.from(d.typ.from)
		col.dataType = inner.dataType(0)
		if inner.err != nil {
			c.fail(inner.err)
		} else if inner.pos != d.typ.to {
			c.refuseClause(inner.pos)
		}
	}
	for _, clause := range d.clauses {
		inner := c.from(clause.from)
		if !inner.at("not", "null") && !inner.at("null") && !inner.at("primary", "key") && !inner.atAny(allowed...) {
			c.refuseClause(clause.from)
		}
	}
	if d.null && d.notNull {
		c.fail(errorAt(col.position, syntaxError, "conflicting NULL and NOT NULL declarations for column %q", string(d.name)))
	}
	return col
}

// refuseClause fails at a clause: by name if it is one, or else as a typo.
func (c *cursor) refuseClause(at int) {
	if c.token(at).Is("constraint") {
		at += 2
	}
	switch t := c.token(at); {
	case isAny(t, "not", "primary"):
		c.fail(unexpected(c.token(at + 1)))
	case t.Is("generated"):
		c.fail(errorAt(t.Start+1, featureNotSupported, "GENERATED is not supported here").
			withHint("In a RisingWave table, write the column as: name type AS expression."))
	case isAny(t, clauseWords...) || isAny(t, "foreign", "like", "exclude", "watermark", "deferrable", "include", "*"):
		c.fail(errorAt(t.Start+1, featureNotSupported, "%s cannot be carried over to a topic", strings.ToUpper(t.Text)).
			withHint("Remove the clause."))
	case c.token(at + 1).Is("key"):
		c.fail(unexpected(t).withHint("Did you mean PRIMARY KEY?"))
	default:
		c.fail(unexpected(t))
	}
}

// checkTable checks every column, and that the key names some of them.
func (c *cursor) checkTable(t tableDef, allowed ...string) []column {
	columns := make([]column, len(t.columns))
	seen := make(map[ident]bool, len(t.columns))
	for i := range t.columns {
		d := &t.columns[i]
		columns[i] = c.checkColumn(d, allowed...)
		if seen[d.name] {
			c.fail(errorAt(columns[i].position, duplicateColumn, "column %q specified more than once", string(d.name)))
		}
		seen[d.name] = true
	}
	if t.keyAt != 0 && len(t.key) == 0 {
		c.fail(errorAt(t.keyAt, syntaxError, "the key names no column"))
	}
	if len(t.key) > maxKeyColumns {
		c.fail(errorAt(t.keyAt, programLimitExceeded, "a key can have at most %d columns", maxKeyColumns))
		return nil
	}
	for i, name := range t.key {
		if !seen[name] {
			c.fail(errorAt(t.keyAt, undefinedColumn, "column %q named in key does not exist", string(name)))
			break
		}
		if slices.Contains(t.key[:i], name) {
			c.fail(errorAt(t.keyAt, duplicateColumn, "column %q appears twice in the key", string(name)))
			break
		}
	}
	return columns
}
