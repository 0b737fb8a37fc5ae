package rewrite

import (
	"math"
	"slices"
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

var topicCommands = []router.Command{router.CreateTopic, router.AlterTopic, router.DropTopic, router.Show, router.Describe}

// isTopicCommand tells SHOW TOPICS and DESCRIBE TOPIC from any other SHOW, and
// from the DESCRIBE of a table called topic.
func isTopicCommand(command router.Command, sql []byte, d router.Dialect) bool {
	if command != router.Show && command != router.Describe {
		return slices.Contains(topicCommands, command)
	}
	c := newCursor(string(sql), d)
	c.next()
	if command == router.Show {
		return c.accept("topics") && !c.at(".")
	}
	return c.accept("topic") && !c.done() && !c.at(".")
}

// A topicDef is a topic to be created.
type topicDef struct {
	topic string
	// reference is how SQL names the topic.
	reference   string
	ifNotExists bool
	fields      []field
	key         identList
	rawKey      bool

	partitions, replicas, scale int
	configs                     options
	// stated holds the options that the client gave, for showing the step.
	stated options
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
	case !slices.Contains(topicCommands, command) || !c.accept("topic"):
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

// takeOptions removes the options that shape a topic, from any statement that
// creates one.
func (p *topicPlanner) takeOptions(c *cursor, def *topicDef, list *options) {
	for _, o := range *list {
		if o.key == "partitions" || o.key == "replicas" || o.key == "numeric_scale" {
			def.stated = append(def.stated, o)
		}
	}
	def.partitions = c.takeInt(list, "partitions", 1, math.MaxInt32, p.Partitions)
	def.replicas = c.takeInt(list, "replicas", 1, math.MaxInt16, p.Replicas)
	def.scale = c.takeInt(list, "numeric_scale", 0, maxDecimalDigits, anyScale)
}

// takeKeyFormat removes the option key_format, and reports whether it is raw.
func (c *cursor) takeKeyFormat(list *options, fallback bool) (raw bool) {
	o, ok := list.take("key_format")
	if !ok {
		return fallback
	}
	raw = strings.EqualFold(o.value, "raw")
	if !raw && !strings.EqualFold(o.value, "avro") {
		c.fail(errorAt(o.position, invalidParameterValue, "key_format must be 'avro' or 'raw'"))
	}
	return raw
}

// fieldsOf returns the columns that a topic holds: all but the generated ones.
// A key is not null unless it says NULL.
func fieldsOf(columns []column, key identList) []field {
	fields := make([]field, 0, len(columns))
	for _, col := range columns {
		if !col.generated {
			notNull := col.notNull || !col.null && slices.Contains(key, col.name)
			fields = append(fields, field{name: col.name, dataType: col.dataType, notNull: notNull, position: col.position})
		}
	}
	return fields
}

// keyFields returns the fields of the key, in its order.
func (d *topicDef) keyFields() []field {
	var fields []field
	for _, name := range d.key {
		if i := slices.IndexFunc(d.fields, func(f field) bool { return f.name == name }); i >= 0 {
			fields = append(fields, d.fields[i])
		}
	}
	return fields
}

func (d *topicDef) mayHaveRawKey() bool {
	key := d.keyFields()
	return len(key) == 1 && len(d.fields) > 1 && (key[0].dataType.kind == kindVarchar || key[0].dataType.kind == kindBytea)
}

// step returns the CREATE TOPIC step, unless c has failed or now fails.
func (d *topicDef) step(c *cursor) Step {
	if c.err != nil {
		return Step{}
	}
	command := &TopicCommand{
		Command: router.CreateTopic, Topics: []string{d.topic},
		Partitions: d.partitions, Replicas: d.replicas, Configs: make(map[string]string),
	}
	if len(d.key) > 0 {
		command.Configs["cleanup.policy"] = "compact"
	}
	for _, config := range d.configs {
		command.Configs[config.key] = config.value
	}

	w, namespace := avroWriter{scale: d.scale}, avroNamespace(d.topic)
	var omitted ident
	if d.rawKey {
		omitted = d.key[0]
	} else if len(d.key) > 0 {
		w.record(namespace, "Key", d.keyFields(), "")
		command.KeySchema = w.take()
	}
	w.record(namespace, "Value", d.fields, omitted)
	command.ValueSchema = w.take()
	if w.err != nil {
		c.fail(w.err)
	}
	step := topicStep(d.String(), command)
	step.Conditional = d.ifNotExists
	return step
}

// String returns the CREATE TOPIC command that has the same effect.
func (d *topicDef) String() string {
	var b textBuilder
	b.Grow(typicalColumn * len(d.fields))
	b.write("CREATE TOPIC ", ifNotExists(d.ifNotExists), d.reference, " (")
	for _, f := range d.fields {
		b.item(f.name.String(), " ", f.dataType.String())
		if inKey := slices.Contains(d.key, f.name); f.notNull && !inKey {
			b.write(" NOT NULL")
		} else if !f.notNull && inKey {
			b.write(" NULL")
		}
	}
	b.key(d.key)
	b.write(")")
	stated := d.stated
	if d.rawKey {
		stated = append(options{setting("key_format", "raw")}, stated...)
	}
	if len(stated) > 0 {
		b.write(" WITH (", stated.String(), ")")
	}
	return b.String()
}

func ifNotExists(conditional bool) string {
	if conditional {
		return "IF NOT EXISTS "
	}
	return ""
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
