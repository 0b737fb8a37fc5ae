package rewrite

import (
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A TopicCommand is the work of a step that goes to Kafka.
type TopicCommand struct {
	// Command is CreateTopic, AlterTopic, DropTopic, Show or Describe.
	Command router.Command
	// Topics holds Kafka's names: none for Show, and one but for DropTopic.
	Topics []string

	// Partitions and Replicas are zero to leave them to the broker.
	Partitions, Replicas int
	Configs              map[string]string
	// KeySchema and ValueSchema are Avro records. KeySchema is empty for a
	// topic with no key or a raw one.
	KeySchema, ValueSchema string

	// Field is the Avro field that AlterTopic adds to the value. If it defines
	// [VariableDecimal] and so does the value already, add FieldByReference.
	Field, FieldByReference string
}

// Columns names the columns of the command's rows, if it has any.
func (t *TopicCommand) Columns() []string {
	switch t.Command {
	case router.Show:
		return []string{"name", "partitions", "replicas"}
	case router.Describe:
		return []string{"name", "type", "nullable", "key"}
	}
	return nil
}

var topicCommands = router.NewCommandSet(router.CreateTopic, router.AlterTopic, router.DropTopic, router.Show, router.Describe)

// isTopicCommand tells SHOW TOPICS and DESCRIBE TOPIC from any other SHOW, and
// from the DESCRIBE of a table called topic.
func isTopicCommand(command router.Command, sql []byte, d router.Dialect) bool {
	if command != router.Show && command != router.Describe {
		return topicCommands.Has(command)
	}
	c := newCursor(string(sql), d)
	c.next()
	if command == router.Show {
		return c.accept("topics") && !c.at(".")
	}
	return c.accept("topic") && !c.done() && !c.at(".")
}

// parse reads a topic command.
func (p *topicPlanner) parse(req Request) (Step, error) {
	req.Schema = "" // a topic command has no search path
	c := new(newCursor(req.SQL, req.Dialect))
	command := router.Scan([]byte(req.SQL))
	c.next()
	var step Step
	switch {
	case command == router.Show && c.accept("topics"):
		step = topicStep("SHOW TOPICS", &TopicCommand{Command: command})
	case !topicCommands.Has(command) || !c.accept("topic"):
		c.expected("a topic command")
	case command == router.CreateTopic:
		step = p.parseCreate(c, req)
	case command == router.AlterTopic:
		step = p.parseAlter(c, req)
	case command == router.DropTopic:
		step = p.parseDrop(c, req)
	default:
		topic, reference := p.parseName(c, req)
		step = topicStep("DESCRIBE TOPIC "+reference, &TopicCommand{Command: command, Topics: []string{topic}})
	}
	if c.expectEnd(); c.err != nil {
		return Step{}, c.err
	}
	return step, nil
}

func topicStep(sql string, command *TopicCommand) Step {
	step := Step{SQL: sql, Topic: command, Mode: Immediate, UsesKafka: true}
	if command.Columns() != nil {
		step.Mode = ReadOnly
	}
	return step
}

// parseName reads a SQL name, or a string constant with Kafka's own name.
func (p *topicPlanner) parseName(c *cursor, req Request) (topic, reference string) {
	position := c.position()
	var err *Error
	if c.peek().Kind == router.String {
		topic = c.next().Value()
		reference, err = router.QuoteLiteral(topic), checkTopicName(topic, position)
	} else {
		name := c.name()
		reference = name.String()
		topic, err = p.topicOf(name, req, position)
	}
	if err != nil {
		c.fail(err)
	}
	return topic, reference
}

func (p *topicPlanner) parseCreate(c *cursor, req Request) Step {
	def := topicDef{ifNotExists: c.accept("if", "not", "exists")}
	def.topic, def.reference = p.parseName(c, req)
	position := c.position()
	table := c.tableDef()
	if c.accept("with") {
		def.configs = c.options()
	}
	c.expectEnd()
	p.takeOptions(c, &def, &def.configs)
	def.rawKey = c.takeKeyFormat(&def.configs, false)
	for _, config := range def.configs {
		// Every topic config of Kafka's but one has a dot.
		if !strings.Contains(config.key, ".") && config.key != "preallocate" {
			c.fail(errorAt(config.position, invalidParameterValue, "unrecognized option %q", config.key).withHint(
				"Use partitions, replicas, key_format, numeric_scale, or a topic config such as retention.ms."))
		}
	}
	def.stated = append(def.stated, def.configs...)

	def.key, def.fields = table.key, fieldsOf(c.checkTable(table), table.key)
	for _, other := range table.others {
		c.refuseClause(other.from)
	}
	if len(def.fields) == 0 {
		c.fail(errorAt(position, invalidDefinition, "a topic needs at least one column"))
	}
	if c.err == nil && def.rawKey && !def.mayHaveRawKey() {
		c.fail(errorAt(max(table.keyAt, position), invalidDefinition,
			"key_format='raw' needs a key of one VARCHAR or BYTEA column, and another column for the value"))
	}
	return def.step(c)
}

func (p *topicPlanner) parseAlter(c *cursor, req Request) Step {
	topic, reference := p.parseName(c, req)
	c.expect("add")
	c.accept("column")
	conditional := c.accept("if", "not", "exists")
	col := c.checkColumn(new(c.columnDef()))
	if col.notNull || col.primaryKey {
		c.fail(errorAt(col.position, featureNotSupported, "a column added to a topic cannot be NOT NULL or a key").
			withHint("The records that are already in the topic have no value for it."))
	}
	return p.addColumn(c, topic, reference, col, conditional)
}

// addColumn returns the ALTER TOPIC step, unless c has failed or now fails.
func (p *topicPlanner) addColumn(c *cursor, topic, reference string, col column, conditional bool) Step {
	if c.err != nil {
		return Step{}
	}
	f := field{name: col.name, dataType: col.dataType, position: col.position}
	w := avroWriter{scale: anyScale}
	if w.field(avroNamespace(topic), f); w.err != nil {
		c.fail(w.err)
	}
	command := &TopicCommand{Command: router.AlterTopic, Topics: []string{topic}, Field: w.take()}
	command.FieldByReference = strings.Replace(command.Field, variableDecimalSchema, variableDecimalReference, 1)
	step := topicStep("ALTER TOPIC "+reference+" ADD COLUMN "+ifNotExists(conditional)+f.String(), command)
	step.Conditional = conditional
	return step
}

func (p *topicPlanner) parseDrop(c *cursor, req Request) Step {
	sql, command := "DROP TOPIC ", &TopicCommand{Command: router.DropTopic}
	conditional := c.accept("if", "exists")
	if conditional {
		sql += "IF EXISTS "
	}
	var references []string
	for more := true; more; more = c.accept(",") {
		topic, reference := p.parseName(c, req)
		command.Topics, references = append(command.Topics, topic), append(references, reference)
	}
	step := topicStep(sql+strings.Join(references, ", "), command)
	step.Conditional = conditional
	return step
}
