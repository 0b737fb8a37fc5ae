package rewrite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// The steps of CREATE MATERIALIZED VIEW that later ones read.
const (
	viewStep = iota
	describeStep
)

// A viewSync is a materialized view that is written back to Kafka.
type viewSync struct {
	*preset
	topic topicDef
	// statedKey is the client's primary_key option, if it has a key.
	statedKey option
}

func sinkOf(view objectName) objectName { return view.withObject(view.object + "_sink") }

func (p *preset) createView() []Step {
	with, from, to := p.withClause()
	stated := len(with)
	v := &viewSync{preset: p, topic: p.newTopic(&with)}
	v.statedKey, _ = with.take("primary_key")

	sql := string(p.text())
	if len(with) < stated {
		var clause fragment
		if len(with) > 0 {
			clause = fragment("WITH (" + with.String() + ")")
		}
		sql = joinFragments(p.verbatim(0, from), clause, p.verbatim(to, len(p.tokens)))
	}
	view := p.ownStep(sql)
	view.Resumes = v.resumes

	const later = "<from step 2>"
	topic := Step{
		SQL:  "CREATE TOPIC IF NOT EXISTS " + v.topic.reference + " (" + later + ")",
		Mode: Immediate, UsesKafka: true, Resolve: v.resolveTopic,
	}
	sink := v.sinkStep(cmp.Or(v.statedKey.value, later))
	sink.Resolve = v.resolveSink
	describe := Step{Server: p.req.Server, SQL: "DESCRIBE " + p.names[0].String(), Mode: ReadOnly}
	return []Step{viewStep: view, describeStep: describe, topic, sink}
}

// resumes reports whether the view exists as this very statement would make
// it, but lacks its sink.
func (v *viewSync) resumes(progress Progress, err error) bool {
	if !hasState(err, duplicateObject) {
		return false
	}
	if sink, err := lookUp(progress, "SINK", sinkOf(v.names[0])); sink != nil || err != nil {
		return false
	}
	existing, _ := lookUp(progress, "MATERIALIZED VIEW", v.names[0])
	return existing != nil && slices.Equal(queryWords(existing), queryWords(v.statement))
}

// queryWords returns what defines a view, less what RisingWave changes when it
// prints one: letter case, optional words and the spelling of an operator.
func queryWords(view *statement) []string {
	_, from, to := view.body().withClause()
	var words []string
	for _, t := range slices.Concat(view.tokens[view.bodyAt:from], view.tokens[to:]) {
		switch {
		case isAny(&t, "as", "inner", "outer"):
		case t.Is("!="):
			words = append(words, "<>")
		case t.Kind == router.String:
			words = append(words, router.QuoteLiteral(t.Value()))
		default:
			words = append(words, t.Value())
		}
	}
	return words
}

func (v *viewSync) resolveTopic(progress Progress) (Step, error) {
	if progress.Result(viewStep).Skipped {
		// IF NOT EXISTS is content with any relation of that name.
		if _, err := progress.Lookup("SHOW CREATE MATERIALIZED VIEW " + v.names[0].String()); err != nil {
			return Step{}, err
		}
	}
	def, _, err := v.definition(progress)
	if err != nil {
		return Step{}, err
	}
	var c cursor
	step := def.step(&c)
	if c.err != nil {
		return Step{}, elsewhere(c.err)
	}
	return step, nil
}

func (v *viewSync) resolveSink(progress Progress) (Step, error) {
	def, ownKey, err := v.definition(progress)
	if err != nil {
		return Step{}, err
	}
	names := make([]string, len(def.key))
	for i, name := range def.key {
		names[i] = string(name)
	}
	step := v.sinkStep(strings.Join(names, ","))
	if !ownKey {
		step.Notices = append(step.Notices, Notice{
			Message: fmt.Sprintf("topic %q is keyed by (%s), which is not the view's own key", def.topic, def.key),
			Hint:    "Nothing checks that it is unique: rows with the same key overwrite each other.",
		})
	}
	return step, nil
}

func (v *viewSync) sinkStep(key string) Step {
	view, sink := v.names[0], sinkOf(v.names[0])
	with := slices.Concat(connectorOptions(v.topic.topic), v.topics.brokerOptions(), options{setting("primary_key", key)})
	return Step{
		Server: v.req.Server, Mode: Immediate, UsesKafka: true, Conditional: v.conditional,
		SQL: "CREATE SINK " + ifNotExists(v.conditional) + sink.String() + " FROM " + view.String() +
			"\nWITH (" + with.String() + ")\n" + formatClause("UPSERT", "AVRO", v.topics.registryOptions()),
		Undo: "DROP SINK " + sink.String(),
	}
}

// definition returns the view's topic, and whether its key is the view's own.
func (v *viewSync) definition(progress Progress) (def topicDef, ownKey bool, err error) {
	described, err := readDescription(progress.Result(describeStep).Rows)
	if err != nil {
		return def, false, elsewhere(err)
	}
	def = v.topic
	def.fields = described.fields
	for _, f := range def.fields {
		if err := checkSinkable(f, def.scale); err != nil {
			return def, false, err
		}
	}
	visible := func(name ident) bool {
		return slices.ContainsFunc(def.fields, func(f field) bool { return f.name == name })
	}
	switch {
	case v.statedKey.key != "":
		for name := range strings.SplitSeq(v.statedKey.value, ",") {
			name := ident(strings.TrimSpace(name))
			if !visible(name) || slices.Contains(def.key, name) {
				return def, false, errorAt(v.statedKey.position, undefinedColumn, "primary_key names %q, which the view lacks or the key repeats", string(name)).
					withHint("Write the names without quotes, in their exact letter case.")
			}
			def.key = append(def.key, name)
		}
	case len(described.key) > 0 && !slices.ContainsFunc(described.key, func(name ident) bool { return !visible(name) }):
		def.key = described.key
	case visible("id"):
		def.key = identList{"id"}
	default:
		return def, false, errorAt(0, invalidDefinition, "view %s has no key for its topic", v.names[0]).
			withHint("Select the key's columns or one named id, or say WITH (primary_key = 'a,b') before AS.")
	}
	return def, slices.Equal(slices.Sorted(slices.Values(def.key)), slices.Sorted(slices.Values(described.key))), nil
}

// checkSinkable refuses a column whose values a sink would not write whole. It
// cuts them without a word, and DESCRIBE cannot tell whether any would be cut.
func checkSinkable(f field, scale int) error {
	refuse := func(format string) *Error { return errorAt(0, featureNotSupported, format, string(f.name)) }
	switch t := f.dataType; {
	case t.holds(kindTimestamp):
		return refuse("a sink cannot encode the TIMESTAMP in column %q").withHint("Cast it to TIMESTAMPTZ in the view.")
	case t.holds(kindInterval):
		return refuse("a sink would cut the INTERVAL in column %q to milliseconds, and stop at a negative one").
			withHint("Cast it to VARCHAR in the view.")
	case t.holds(kindNumeric) && scale == anyScale:
		// Scale 28 would lose nothing here, but RisingWave could then read no
		// value of 8 or more back from the topic.
		return refuse("a sink would cut the NUMERIC in column %q to a fixed scale, and none is given").withHint(
			"Say how many digits to keep after the point, as WITH (numeric_scale = 2) before AS; " +
				"or keep them all by casting the column to VARCHAR.")
	}
	return nil
}

func (p *preset) dropView() []Step {
	view, sink := p.names[0], sinkOf(p.names[0])
	step := Step{Server: p.req.Server, SQL: "DROP SINK " + sink.String(), Mode: Immediate}
	outline := step
	outline.SQL, outline.Undo = step.SQL+" -- if the view has it", "CREATE SINK "+sink.String()+" <as it was>"
	outline.Resolve = func(progress Progress) (Step, error) {
		definition, err := lookUp(progress, "SINK", sink)
		topic := p.topicIn(definition)
		if topic == "" {
			return Step{}, err
		}
		c := definition.body()
		if !c.accept("from") || c.name().object != view.object {
			return Step{}, nil // it only has the same name as the view's sink
		}
		// The definition's own names may rest on another search path.
		resolved := step
		resolved.Undo = "CREATE SINK " + sink.String() + " FROM " + view.String() + "\n" + string(c.verbatim(c.pos, len(c.tokens)))
		resolved.Notices = p.keptNotice(topic)
		return resolved, nil
	}
	return []Step{outline, p.ownStep(string(p.text()))}
}
