package rewrite

import (
	"errors"
	"fmt"
	"strings"
)

var (
	errNeedsRows = errors.New("the step needs an earlier step's rows")
	errNoKafka   = errors.New("no Kafka is configured")
)

// templateData is the dot of a rule's templates, which reach its exported
// methods. Whatever the client or a server chose has a type that keeps it an
// identifier, a literal or whole tokens; only the configuration gives strings.
type templateData struct {
	rewriter  *Rewriter
	rule      *rule
	step      int
	statement *statement
	// tableDef reads the columns once, however often a template asks.
	tableDef func() (tableDef, error)
	req      Request
	progress Progress // nil until the plan runs

	// holes are the values that the template has printed so far.
	holes     []fmt.Stringer
	usesKafka bool
}

func (d *templateData) Statement() fragment { return d.statement.text() }
func (d *templateData) Command() string     { return d.statement.command.String() }
func (d *templateData) User() ident         { return ident(d.req.User) }
func (d *templateData) Database() ident     { return ident(d.req.Database) }
func (d *templateData) Conditional() bool   { return d.statement.conditional }
func (d *templateData) Unlogged() bool      { return d.statement.unlogged }
func (d *templateData) Table() *objectName  { return d.statement.table }
func (d *templateData) Names() nameList     { return d.statement.names }

func (d *templateData) Vars() map[string]string    { return d.rewriter.config.Vars }
func (d *templateData) Secrets() map[string]string { return d.rewriter.config.Secrets }

type nameList []objectName

func (l nameList) String() string { return commaList(l) }

// Name is nil if the statement has none. It refuses to pick one of several.
func (d *templateData) Name() (*objectName, error) {
	switch len(d.statement.names) {
	case 0:
		return nil, nil
	case 1:
		return &d.statement.names[0], nil
	}
	return nil, errorAt(0, featureNotSupported, "the rule is written for one object at a time").
		withHint("Send one statement for each.")
}

var errNoName = errorAt(0, featureNotSupported, "the rule needs a name that the statement does not give").
	withHint("Give the object a name, in double quotes if it is a keyword.")

func (d *templateData) onlyName() (objectName, error) {
	name, err := d.Name()
	if name != nil {
		return *name, nil
	}
	if err == nil {
		err = errNoName
	}
	return objectName{}, err
}

// Object is the name without its schema.
func (d *templateData) Object() (ident, error) {
	name, err := d.onlyName()
	return name.object, err
}

// Schema is empty if the client wrote none.
func (d *templateData) Schema() (ident, error) {
	name, err := d.onlyName()
	return name.schema, err
}

// Body is all that follows the name.
func (d *templateData) Body() fragment {
	return d.statement.verbatim(d.statement.bodyAt, len(d.statement.tokens))
}

// Has reports whether keywords stand in the body, outside any parentheses.
func (d *templateData) Has(keywords string) bool { return d.split(keywords) < len(d.statement.tokens) }

// Before is the statement up to some keywords, or all of it.
func (d *templateData) Before(keywords string) fragment {
	return d.statement.verbatim(0, d.split(keywords))
}

// From is what Before leaves out.
func (d *templateData) From(keywords string) fragment {
	return d.statement.verbatim(d.split(keywords), len(d.statement.tokens))
}

func (d *templateData) split(keywords string) int {
	if at := d.statement.body().find(strings.Fields(strings.ToLower(keywords))...); at >= 0 {
		return at
	}
	return len(d.statement.tokens)
}

// A templateColumn prints as CREATE TOPIC wants it: name, type and NOT NULL.
type templateColumn struct {
	Name             ident
	Type, Definition fragment
	NotNull          bool
}

func (c templateColumn) String() string {
	text := joinFragments(fragment(c.Name.String()), c.Type)
	if c.NotNull {
		text += " NOT NULL"
	}
	return text
}

type columnList []templateColumn

func (l columnList) String() string { return commaList(l) }

func (d *templateData) Columns() (columnList, error) {
	table, err := d.tableDef()
	var list columnList
	for _, c := range table.columns {
		list = append(list, templateColumn{
			Name: c.name, NotNull: c.notNull,
			Type:       d.statement.tidy(c.typ.from, c.typ.to),
			Definition: d.statement.tidy(c.whole.from, c.whole.to),
		})
	}
	return list, err
}

func (d *templateData) Key() (identList, error) {
	table, err := d.tableDef()
	return table.key, err
}

// Options is the statement's WITH list.
func (d *templateData) Options() (options, error) {
	c := d.statement.body()
	list, _, _ := c.withClause()
	if c.err != nil {
		return nil, c.err
	}
	return list, nil
}

// Option is the value of one item of the WITH list, or empty.
func (d *templateData) Option(key string) (literal, error) {
	list, err := d.Options()
	return literal(list.get(strings.ToLower(key))), err
}

// A templateRow maps column names to literals, or to nil for NULL.
type templateRow map[string]fmt.Stringer

// Steps holds the rows of the earlier steps that have names.
func (d *templateData) Steps() (map[string][]templateRow, error) {
	if d.progress == nil {
		return nil, errNeedsRows
	}
	steps := make(map[string][]templateRow)
	for i, step := range d.rule.steps[:d.step] {
		if step.Name == "" {
			continue
		}
		result := d.progress.Result(i)
		rows := make([]templateRow, len(result.Rows))
		for j, values := range result.Rows {
			rows[j] = make(templateRow, len(values))
			for k, column := range result.Columns {
				if rows[j][column] = nil; values[k] != nil {
					rows[j][column] = literal(values[k])
				}
			}
		}
		steps[step.Name] = rows
	}
	return steps, nil
}

// Topic is the name of the object's topic.
func (d *templateData) Topic() (literal, error) {
	name, err := d.onlyName()
	if err != nil {
		return "", err
	}
	if d.rewriter.topics == nil {
		return "", errNoKafka
	}
	topic, nameErr := d.rewriter.topics.topicOf(name, d.req, 0)
	if nameErr != nil {
		return "", nameErr
	}
	return literal(topic), nil
}

// Kafka is the brokers' address and credentials, as RisingWave's options.
func (d *templateData) Kafka() (options, error) { return d.inject((*Kafka).brokerOptions) }

// Registry is the same for the schema registry.
func (d *templateData) Registry() (options, error) { return d.inject((*Kafka).registryOptions) }

func (d *templateData) inject(list func(*Kafka) options) (options, error) {
	if d.rewriter.topics == nil {
		return nil, errNoKafka
	}
	d.usesKafka = true
	return list(d.rewriter.config.Kafka), nil
}
