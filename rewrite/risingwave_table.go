package rewrite

import (
	"fmt"
	"slices"
	"strings"
)

// tableClauses is what follows the columns in CREATE TABLE.
type tableClauses struct {
	// behaviour is APPEND ONLY, ON CONFLICT and WITH VERSION COLUMN.
	behaviour  fragment
	appendOnly bool
	includes   []string
	with       options
	engine     fragment
}

func (p *preset) tableClauses() tableClauses {
	start := p.pos
	t := tableClauses{appendOnly: p.accept("append", "only")}
	if p.accept("on", "conflict") {
		for p.atAny("ignore", "overwrite", "do", "nothing", "update", "full", "if", "not", "null") {
			p.next()
		}
	}
	if p.accept("with", "version", "column") {
		p.list(func() { p.ident() })
	}
	t.behaviour = p.tidy(start, p.pos)
	t.includes = p.includes()
	if p.accept("with") {
		t.with = p.options()
	}
	if start = p.pos; p.accept("engine", "=") {
		p.label()
		t.engine = p.tidy(start, p.pos)
	}
	if p.at("format") {
		p.fail(errorAt(p.position(), featureNotSupported, "FORMAT needs a connector").
			withHint("Remove the clause, or give the table's own connector in WITH."))
	}
	p.expectEnd()
	return t
}

// takesRowsElsewhere reports whether a table is filled by a query or by change
// data capture.
func (p *preset) takesRowsElsewhere() bool {
	as, include := p.find("as"), p.find("include")
	return p.has("from") || as >= 0 && (include < 0 || as < include)
}

func (p *preset) createTable() []Step {
	if p.namesConnector() || p.takesRowsElsewhere() {
		return nil
	}
	position := p.position()
	table := p.tableDef()
	clauses := p.tableClauses()
	columns := p.checkTable(table, "default", "as")
	for _, col := range columns {
		p.checkReadable(col)
	}
	for _, other := range table.others {
		if !p.token(other.from).Is("watermark") {
			p.refuseClause(other.from)
		}
	}
	if o, chosen := clauses.with.withPrefix(slices.Concat(brokerPrefixes, registryPrefixes)...); chosen {
		p.fail(errorAt(o.position, featureNotSupported, "option %q needs a connector", o.key).
			withHint("Topics are created only in the deployment's own Kafka. Give the table's whole connector in WITH."))
	}

	def := p.newTopic(&clauses.with)
	def.fields, def.key = fieldsOf(columns, table.key), table.key
	if len(def.fields) == 0 {
		p.fail(errorAt(position, invalidDefinition, "a table needs at least one column for its topic"))
	}
	if p.err != nil {
		return nil
	}
	if len(def.keyFields()) < len(def.key) {
		def.key = nil // a producer cannot know a generated key
	}
	def.rawKey = p.chooseRawKey(&def, columns, &clauses)

	lines := []string{joinFragments(p.tableHead(table, columns, def.rawKey), clauses.behaviour)}
	format := "PLAIN"
	var notices []Notice
	if def.rawKey {
		format, lines = "UPSERT", append(lines, "INCLUDE KEY AS "+def.key.String())
		notices = []Notice{{
			Message: fmt.Sprintf("column %q is read from the Kafka key, so it is BYTEA and comes last", string(def.key[0])),
			Hint:    "To keep its type and place, say WITH (key_format = 'avro'); tombstones then do not delete rows.",
		}}
	}
	lines = append(lines, clauses.includes...)
	lines = append(lines, "WITH ("+p.readerOptions(def.topic, clauses.with).String()+")",
		joinFragments(fragment(formatClause(format, "AVRO", p.topics.registryOptions())), clauses.engine))

	own := p.ownStep(strings.Join(lines, "\n"))
	own.UsesKafka, own.Notices = true, notices
	return []Step{def.step(&p.cursor), own}
}

// chooseRawKey reports whether the table takes its key from the Kafka key.
func (p *preset) chooseRawKey(def *topicDef, columns []column, clauses *tableClauses) bool {
	// Such a table has upserts, and includes the key itself.
	possible := def.mayHaveRawKey() && !clauses.appendOnly && !p.has("include", "key") &&
		!slices.ContainsFunc(columns, func(c column) bool { return c.name == def.key[0] && c.hasDefault })
	stated, _ := clauses.with.withPrefix("key_format")
	raw := p.takeKeyFormat(&clauses.with, possible && !p.config.AvroKeys)
	if raw && !possible {
		p.fail(errorAt(stated.position, invalidDefinition, "this table cannot have key_format='raw'").withHint(
			"It needs a key of one VARCHAR or BYTEA column with no DEFAULT, another column, and no APPEND ONLY or INCLUDE KEY."))
	}
	return raw && possible
}

// tableHead returns the statement up to the end of its list of columns.
func (p *preset) tableHead(table tableDef, columns []column, rawKey bool) fragment {
	var b textBuilder
	b.Grow(typicalColumn * len(columns))
	b.write(p.head(), " (")
	included := func(col column) bool { return rawKey && col.name == table.key[0] }
	hasClause := func(col column) bool { return !included(col) && (col.notNull || col.hasDefault || col.generated) }
	if rawKey && !slices.ContainsFunc(columns, hasClause) {
		b.item("*")
	} else {
		for _, col := range columns {
			if !included(col) {
				p.writeColumn(&b, col)
			}
		}
	}
	for _, watermark := range table.others {
		b.item(string(p.tidy(watermark.from, watermark.to)))
	}
	b.key(table.key)
	b.write(")")
	return fragment(b.String())
}

// writeColumn writes a column's definition without its PRIMARY KEY.
func (p *preset) writeColumn(b *textBuilder, col column) {
	b.item(col.name.String())
	if col.dataType != nil {
		b.write(" ", col.dataType.String())
	} else if typed := p.tidy(col.typ.from, col.typ.to); typed != "" {
		b.write(" ", string(typed))
	}
	for _, clause := range col.clauses {
		switch first := p.token(clause.from); {
		case first.Is("not"):
			b.write(" NOT NULL")
		case isAny(first, "default", "as"):
			b.write(" ", strings.ToUpper(first.Text), " ", string(p.tidy(clause.from+1, clause.to)))
		}
	}
}

// checkReadable refuses a type that a table could not read back from Avro.
func (p *preset) checkReadable(col column) {
	t := col.dataType.find(func(t *dataType) bool { return t.kind == kindSmallint || t.kind == kindJSONB || t.size != nil })
	if t == nil {
		return
	}
	err := errorAt(t.position, featureNotSupported, "column %q cannot come back from Avro as %s", string(col.name), t)
	switch t.kind {
	case kindSmallint:
		err.Hint = "Use INT."
	case kindJSONB:
		err.Hint = "Use VARCHAR, and cast it to JSONB in a generated column or a view."
	case kindNumeric:
		err.Hint = fmt.Sprintf("Use NUMERIC. To give the topic that scale, say WITH (numeric_scale = %d).", t.size[1])
	default:
		err.Hint = fmt.Sprintf("Use %s with no size.", t.kind)
	}
	p.fail(err)
}

func (p *preset) alterTable() []Step {
	if !p.accept("add") || p.atAny("constraint", "primary", "unique", "foreign", "check") {
		return nil
	}
	p.accept("column")
	p.accept("if", "not", "exists")
	d := p.columnDef()
	position := p.token(d.whole.from).Start + 1
	switch {
	case p.at(","):
		p.fail(errorAt(p.position(), featureNotSupported, "ALTER TABLE can add only one column at a time"))
	case d.generated:
		p.fail(errorAt(position, featureNotSupported, "ALTER TABLE cannot add a generated column"))
	case d.primaryKey:
		p.fail(errorAt(position, featureNotSupported, "ALTER TABLE cannot add a PRIMARY KEY"))
	case d.notNull && !d.hasDefault:
		p.fail(errorAt(position, featureNotSupported, "ALTER TABLE cannot add a NOT NULL column without a DEFAULT"))
	}
	p.expectEnd()

	// Only the server knows whether the table has a topic.
	topic := Step{
		SQL: "ALTER TOPIC " + p.names[0].String() + " ADD COLUMN IF NOT EXISTS " +
			joinFragments(fragment(d.name.String()), p.tidy(d.typ.from, d.typ.to)) + " -- if the table has a topic",
		Mode:    Immediate,
		Resolve: func(progress Progress) (Step, error) { return p.alterTopic(progress, d) },
	}
	return []Step{topic, p.ownStep(string(p.text()))}
}

func (p *preset) alterTopic(progress Progress, d columnDef) (Step, error) {
	definition, err := lookUp(progress, "TABLE", p.names[0])
	topic := p.topicIn(definition)
	if topic == "" {
		return Step{}, err
	}
	p = p.fork()
	col := p.checkColumn(&d, "default")
	p.checkReadable(col)
	step := p.topics.addColumn(&p.cursor, topic, p.topics.reference(topic, p.names[0], p.req), col, true)
	if p.err != nil {
		return Step{}, p.err
	}
	return step, nil
}

// fork returns a copy with a cursor of its own. A running plan must use one,
// since the plan itself is shared.
func (p *preset) fork() *preset {
	copied, s := *p, *p.statement
	copied.statement = &s
	return &copied
}

func (p *preset) dropTable() []Step {
	outline := p.ownStep(string(p.text()))
	step := outline
	outline.Resolve = func(progress Progress) (Step, error) {
		// If the look-up fails, so will the drop, and in better words.
		definition, _ := lookUp(progress, "TABLE", p.names[0])
		resolved := step
		resolved.Notices = p.keptNotice(p.topicIn(definition))
		return resolved, nil
	}
	return []Step{outline}
}
