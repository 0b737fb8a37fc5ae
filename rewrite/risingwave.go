package rewrite

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// RisingWave configures the preset of that name, which backs tables, sources
// and materialized views with Kafka topics. Without [Config.Kafka] it rewrites
// only DESCRIBE and CREATE FUNCTION.
type RisingWave struct {
	// Servers names the servers that have the preset.
	Servers []string
	// Startup holds the options that say where in a topic reading starts. If
	// it is nil, a topic is read from its start.
	Startup map[string]string
	// AvroKeys gives every keyed table an Avro key, unless its statement says
	// key_format = 'raw'.
	AvroKeys bool
	// FunctionLinks maps "java" and "python" to their function servers.
	FunctionLinks map[string]string
}

// The timestamp wins over the mode, and is older than any record.
var defaultStartup = map[string]string{"scan.startup.mode": "latest", "scan.startup.timestamp.millis": "140000000"}

// These prefixes cover each option, aliases included, by which a client can
// send a connection elsewhere or weaken it.
var (
	brokerPrefixes = []string{
		"properties.bootstrap.", "kafka.brokers", "connection", "privatelink.", "broker.",
		"properties.security.", "properties.sasl.", "properties.ssl.", "properties.enable.ssl.",
	}
	registryPrefixes = []string{"schema.registry", "schema.location", "aws.glue.", "connection"}
	startupPrefixes  = []string{"scan.startup.", "kafka.scan.startup.", "kafka.time.offset"}
)

// A preset plans one statement. Its rules return no steps to let the statement
// through, and report a mistake through the cursor.
type preset struct {
	*statement
	config *RisingWave
	topics *topicPlanner
	req    Request
	plan   Plan
}

type presetRule func(*preset) []Step

var presetRules = map[router.Command]presetRule{
	router.Describe:               (*preset).describe,
	router.CreateFunction:         (*preset).createFunction,
	router.CreateSource:           withKafka((*preset).createSource),
	router.CreateTable:            withKafka((*preset).createTable),
	router.AlterTable:             withKafka((*preset).alterTable),
	router.DropTable:              withKafka((*preset).dropTable),
	router.CreateMaterializedView: withKafka((*preset).createView),
	router.DropMaterializedView:   withKafka((*preset).dropView),
}

// withKafka limits a rule to a deployment with Kafka, and to a statement with
// one name. RisingWave itself refuses any other.
func withKafka(rule presetRule) presetRule {
	return func(p *preset) []Step {
		if p.topics == nil || len(p.names) != 1 {
			return nil
		}
		return rule(p)
	}
}

func planPreset(rule presetRule, r *Rewriter, s *statement, req Request) (*Plan, error) {
	p := &preset{
		statement: s, config: &r.config.RisingWave, topics: r.topics, req: req,
		plan: Plan{Origin: "the risingwave preset", Command: s.command},
	}
	plan := &p.plan
	plan.Steps = rule(p)
	switch {
	case s.err != nil:
		return nil, s.err
	case plan.Steps == nil:
		return nil, nil
	}
	return plan, nil
}

// ownStep returns the step that runs sql in place of the client's statement.
func (p *preset) ownStep(sql string) Step {
	step := p.step(p.req.Server, Immediate)
	step.SQL, step.Own = sql, true
	return step
}

// head returns the command and the name, as one clean text.
func (p *preset) head() string {
	replace := ""
	if p.orReplace {
		replace = " OR REPLACE"
	}
	kind := strings.TrimPrefix(p.command.String(), "CREATE")
	return "CREATE" + replace + kind + " " + ifNotExists(p.conditional) + p.names[0].String()
}

// takeTopic removes the option that names a topic. Without one, the topic is
// the object's own.
func (p *preset) takeTopic(list *options) string {
	o, ok := list.take("topic")
	if !ok {
		o, ok = list.take("kafka.topic")
	}
	topic, err := o.value, checkTopicName(o.value, o.position)
	if !ok {
		topic, err = p.topics.topicOf(p.names[0], p.req, p.token(p.nameAt).Start+1)
		p.plan.AssumesSchema = p.names[0].schema == ""
	}
	if err != nil {
		p.fail(err)
	}
	return topic
}

// newTopic starts the definition of the object's topic.
func (p *preset) newTopic(list *options) topicDef {
	def := topicDef{topic: p.takeTopic(list), ifNotExists: true}
	def.reference = p.topics.reference(def.topic, p.names[0], p.req)
	p.topics.takeOptions(&p.cursor, &def, list)
	return def
}

// namesConnector reports whether the statement has a connector of its own.
func (p *preset) namesConnector() bool {
	list, _, _ := p.body().withClause()
	return list.has("connector") || list.has("connection")
}

// readerOptions returns the WITH list of a table or source: the deployment's
// options, and then the client's, which win.
func (p *preset) readerOptions(topic string, client options) options {
	brokers := p.topics.brokerOptions()
	if _, chosen := client.withPrefix(brokerPrefixes...); chosen {
		// The credentials go nowhere but to the deployment's own connection.
		brokers = brokers[:1]
		if _, addressed := client.withPrefix("properties.bootstrap.", "kafka.brokers"); addressed {
			brokers = nil
		}
	}
	list := append(connectorOptions(topic), brokers...)
	if _, chosen := client.withPrefix(startupPrefixes...); !chosen {
		startup := p.config.Startup
		if startup == nil {
			startup = defaultStartup
		}
		for _, key := range slices.Sorted(maps.Keys(startup)) {
			list = append(list, setting(key, startup[key]))
		}
	}
	return append(list, client...)
}

func connectorOptions(topic string) options {
	return options{setting("connector", "kafka"), setting("topic", topic)}
}

// registryOptions returns the list after ENCODE AVRO. RisingWave reads the
// registry's options from the WITH list too.
func (p *preset) registryOptions(with, client options) options {
	all := slices.Concat(with, client)
	list := p.topics.registryOptions()
	if _, chosen := all.withPrefix(registryPrefixes...); chosen {
		list = list[:1]
		if _, addressed := all.withPrefix(registryPrefixes[1:]...); addressed || all.has(registryKey) {
			list = nil
		}
	}
	return append(list, client...)
}

// includes reads any INCLUDE clauses, and returns them as lines.
func (p *preset) includes() (lines []string) {
	for p.at("include") {
		start := p.pos
		p.next()
		p.label()
		if p.peek().Kind == router.String {
			p.next()
			if p.atAny("varchar", "bytea", "text", "string") {
				p.next()
			}
		}
		if p.accept("as") {
			p.label()
		}
		lines = append(lines, string(p.tidy(start, p.pos)))
		p.accept(",")
	}
	return lines
}

func (p *preset) createSource() []Step {
	if p.at("from") || p.namesConnector() {
		return nil
	}
	lines := []string{p.head()}
	if start := p.pos; p.at("(") {
		p.skip()
		lines[0] += " " + string(p.tidy(start, p.pos))
	}
	lines = append(lines, p.includes()...)
	var with, encodeOptions options
	if p.accept("with") {
		with = p.options()
	}
	format, encode := "PLAIN", "AVRO"
	if p.accept("format") {
		format = p.keyword()
		p.expect("encode")
		encode = p.keyword()
		if p.at("(") {
			encodeOptions = p.options()
		}
	}
	p.expectEnd()

	topic := p.takeTopic(&with)
	if encode == "AVRO" || encode == "PROTOBUF" {
		encodeOptions = p.registryOptions(with, encodeOptions)
	}
	lines = append(lines, "WITH ("+p.readerOptions(topic, with).String()+")", formatClause(format, encode, encodeOptions))
	step := p.ownStep(strings.Join(lines, "\n"))
	step.UsesKafka = true
	return []Step{step}
}

func formatClause(format, encode string, list options) string {
	clause := "FORMAT " + format + " ENCODE " + encode
	if len(list) > 0 {
		clause += " (" + list.String() + ")"
	}
	return clause
}

func (p *preset) describe() []Step {
	if !p.accept("materialized", "view") {
		return nil
	}
	step := p.ownStep("DESCRIBE " + p.name().String())
	p.expectEnd()
	step.Mode = ReadOnly
	p.plan.Columns = []string{"Name", "Type", "Is Hidden", "Description"}
	return []Step{step}
}

// functionName tells the name of a function on a server from a body.
var functionName = regexp.MustCompile(`^[\pL_][\pL\pN_.$-]*$`)

func (p *preset) createFunction() []Step {
	languageAt, asAt := p.find("language"), p.find("as")
	if languageAt < 0 || asAt < 0 || p.has("using") {
		return nil
	}
	language, name := strings.ToLower(p.token(languageAt+1).Value()), p.token(asAt+1)
	link := p.config.FunctionLinks[language]
	if link == "" || name.Kind == 0 || name.Text[0] == '$' || !functionName.MatchString(name.Value()) {
		return nil
	}
	withAt := p.find("with", "(")
	if withAt < 0 {
		withAt = len(p.tokens)
	}
	if withAt <= max(languageAt, asAt)+1 {
		return nil
	}
	parts := []fragment{p.tidy(0, withAt)}
	if language == "python" { // RisingWave takes it for an embedded function
		parts = []fragment{p.tidy(0, languageAt), p.tidy(languageAt+2, withAt)}
	}
	parts = append(parts, fragment("USING LINK "+router.QuoteLiteral(link)), p.tidy(withAt, len(p.tokens)))
	return []Step{p.ownStep(joinFragments(parts...))}
}

func joinFragments(parts ...fragment) string {
	texts := make([]string, 0, len(parts))
	for _, part := range parts {
		if part != "" {
			texts = append(texts, string(part))
		}
	}
	return strings.Join(texts, " ")
}

// lookUp returns the definition of an object, or nil if there is none.
func lookUp(progress Progress, kind string, name objectName) (*statement, error) {
	result, err := progress.Lookup("SHOW CREATE " + kind + " " + name.String())
	if hasState(err, undefinedObject) {
		return nil, nil
	}
	if err != nil || len(result.Rows) == 0 || len(result.Rows[0]) < 2 {
		return nil, err
	}
	return parseStatement(string(result.Rows[0][1]), router.Dialect{}, true), nil
}

// topicIn returns the topic that a table reads or a sink writes, if it is Avro
// in the deployment's own Kafka and registry, or else "".
func (p *preset) topicIn(definition *statement) string {
	if definition == nil {
		return ""
	}
	c := definition.body()
	with, _, _ := c.withClause()
	encodeAt := c.find("encode", "avro", "(")
	if encodeAt < 0 || !strings.EqualFold(with.get("connector"), "kafka") ||
		with.get(brokersKey) != p.topics.brokerOptions()[0].value ||
		c.from(encodeAt+2).options().get(registryKey) != p.topics.Registry ||
		checkTopicName(with.get("topic"), 0) != nil {
		return ""
	}
	return with.get("topic")
}

// keptNotice tells the client that a drop has left a topic.
func (p *preset) keptNotice(topic string) []Notice {
	if topic == "" {
		return nil
	}
	return []Notice{{Message: `topic "` + topic + `" was kept; to delete it and its data, run DROP TOPIC ` +
		p.topics.reference(topic, p.names[0], p.req)}}
}
