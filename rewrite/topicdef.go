package rewrite

import (
	"math"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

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
