package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

const duplicateColumn = "42701"

// Session runs the topic commands of one plan. It keeps other plans in this
// process away from the topics that it changes, until it is closed.
type Session struct {
	client *Client
	locked []string
}

// Open starts a session. It does no I/O.
func (c *Client) Open() *Session { return &Session{client: c} }

// Close lets go of the session's topics.
func (s *Session) Close() {
	for _, topic := range s.locked {
		s.client.locks.unlock(topic)
	}
	s.locked = nil
}

// Outcome is what a command did, also if it then failed.
type Outcome struct {
	rewrite.Result
	Notices []string
	// Deleted lists the topics that are gone, which nothing can undo.
	Deleted []string

	client *Client
	undo   []func(context.Context) error
}

// Undo takes back, in reverse, what the command changed.
func (o *Outcome) Undo(ctx context.Context) error {
	var errs []error
	for _, undo := range slices.Backward(o.undo) {
		errs = append(errs, o.client.write(ctx, undo))
	}
	return errors.Join(errs...)
}

func (o *Outcome) skip(format string, args ...any) {
	o.Skipped, o.Notices = true, append(o.Notices, fmt.Sprintf(format, args...)+", skipping")
}

// Run carries out a command. If it is conditional, it is no error that there
// is nothing to do. The Outcome is never nil: after an error, undo it.
func (s *Session) Run(ctx context.Context, command *rewrite.TopicCommand, conditional bool) (*Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, s.client.timeout)
	defer cancel()
	o := &Outcome{client: s.client, Result: rewrite.Result{Columns: command.Columns()}}
	switch command.Command {
	case router.Show:
		return o, o.show(ctx)
	case router.Describe:
		return o, o.describe(ctx, command.Topics[0])
	}

	topics := slices.Compact(slices.Sorted(slices.Values(command.Topics))) // one order, so no deadlock
	for _, topic := range topics {
		if !slices.Contains(s.locked, topic) {
			if err := s.client.locks.lock(ctx, topic); err != nil {
				return o, err
			}
			s.locked = append(s.locked, topic)
		}
	}
	switch command.Command {
	case router.CreateTopic:
		return o, o.create(ctx, command, conditional)
	case router.AlterTopic:
		return o, o.alter(ctx, command, conditional)
	default:
		return o, o.drop(ctx, topics, conditional)
	}
}

// topicState is what there is of a topic.
type topicState struct {
	exists     bool
	key, value sr.SubjectSchema
}

func (c *Client) inspect(ctx context.Context, topic string) (state topicState, err error) {
	if state.exists, err = c.brokers.exists(ctx, topic); err != nil {
		return state, err
	}
	if state.key, err = c.registry.latest(ctx, keySubject(topic)); err != nil {
		return state, err
	}
	state.value, err = c.registry.latest(ctx, valueSubject(topic))
	return state, err
}

// create registers the key, then the value, and makes the topic last. So a
// topic never lacks its schemas, and a value without a key was meant so.
func (o *Outcome) create(ctx context.Context, command *rewrite.TopicCommand, conditional bool) error {
	c, topic := o.client, command.Topics[0]
	duplicate := pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("topic %q already exists", topic), "")
	state, err := c.inspect(ctx, topic)
	if err != nil {
		return err
	}
	if state.exists && !conditional {
		return duplicate
	}
	if err := state.agreesWith(command); err != nil {
		return err
	}
	if state.key.Version == 0 && command.KeySchema != "" {
		err = o.register(ctx, state.key, sr.Schema{Schema: command.KeySchema})
	}
	if state.value.Version == 0 && err == nil {
		err = o.register(ctx, state.value, sr.Schema{Schema: command.ValueSchema})
	}
	if !state.exists && err == nil {
		err = c.write(ctx, func(ctx context.Context) error { return c.brokers.create(ctx, command) })
		if err == nil || errors.Is(err, errUnsure) {
			o.undo = append(o.undo, func(ctx context.Context) error { return c.brokers.remove(ctx, topic) })
		}
		if errors.Is(err, errTopicExists) { // another process was quicker, and counts on the same schemas
			state.exists, o.undo, err = true, nil, nil
		}
	}
	switch {
	case err != nil || !state.exists:
		return err
	case !conditional:
		return duplicate
	}
	o.skip("topic %q already exists", topic)
	return nil
}

// agreesWith returns an error that shows how the registered schemas differ.
func (s topicState) agreesWith(command *rewrite.TopicCommand) error {
	var lines []string
	compare := func(registered sr.SubjectSchema, wanted string) {
		if found := differences(registered.Schema.Schema, wanted); len(found) > 0 {
			lines = append(append(lines, registered.Subject+":"), found...)
		}
	}
	if s.key.Version != 0 || s.value.Version != 0 {
		compare(s.key, command.KeySchema)
	}
	if s.value.Version != 0 {
		compare(s.value, command.ValueSchema)
	}
	if lines == nil {
		return nil
	}
	err := pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("topic %q already has a different schema", command.Topics[0]),
		"Match the registered columns, add to them with ALTER TOPIC, or delete the topic and its data with DROP TOPIC.")
	err.Detail = "Registered (-) and asked for (+):\n" + strings.Join(lines, "\n")
	return err
}

func (o *Outcome) register(ctx context.Context, before sr.SubjectSchema, schema sr.Schema) error {
	r := o.client.registry
	return o.client.write(ctx, func(ctx context.Context) error {
		// Before the request, since one that fails may still have got through.
		o.undo = append(o.undo, func(ctx context.Context) error { return r.unregister(ctx, before, schema) })
		return r.register(ctx, before.Subject, schema)
	})
}

func undefined(topic string) error {
	return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("topic %q does not exist", topic), "SHOW TOPICS lists them.")
}

// columns returns the fields of a topic that exists.
func (s topicState) columns(topic string) (key, value []avroField, err error) {
	if !s.exists {
		return nil, nil, undefined(topic)
	}
	if value, err = fieldsOf(s.value.Schema.Schema); err != nil {
		return nil, nil, pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("cannot read subject %q: %v", s.value.Subject, err), "")
	}
	key, _ = fieldsOf(s.key.Schema.Schema) // a key that is no record has no columns
	return key, value, nil
}

func (o *Outcome) alter(ctx context.Context, command *rewrite.TopicCommand, conditional bool) error {
	topic := command.Topics[0]
	state, err := o.client.inspect(ctx, topic)
	if err != nil {
		return err
	}
	_, fields, err := state.columns(topic)
	if err != nil {
		return err
	}
	if state.value.Version == 0 {
		return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("topic %q has no schema", topic), "CREATE TOPIC IF NOT EXISTS gives it one.")
	}
	var added avroField
	if err := json.Unmarshal([]byte(command.Field), &added); err != nil {
		return err
	}
	if i := indexOf(fields, added.Name); i >= 0 {
		if !conditional || fields[i].Type.sql() != added.Type.sql() {
			return pgerr.New(duplicateColumn,
				fmt.Sprintf("column %q of topic %q already exists, as %s", added.Name, topic, fields[i].Type.sql()), "")
		}
		o.skip("column %q of topic %q already exists", added.Name, topic)
		return nil
	}
	schema, field := state.value.Schema, command.Field
	if slices.ContainsFunc(fields, avroField.definesVariableDecimal) {
		field = command.FieldByReference
	}
	if schema.Schema, err = withField(schema.Schema, field); err != nil {
		return err
	}
	return o.register(ctx, state.value, schema)
}

func indexOf(fields []avroField, name string) int {
	return slices.IndexFunc(fields, func(f avroField) bool { return f.Name == name })
}

// drop checks every topic and retires every subject before it deletes any data.
func (o *Outcome) drop(ctx context.Context, topics []string, conditional bool) error {
	c := o.client
	existing, err := c.brokers.list(ctx, topics...)
	if err != nil {
		return err
	}
	subjects := make(map[string][][]sr.SubjectSchema)
	for _, topic := range topics {
		for _, subject := range []string{valueSubject(topic), keySubject(topic)} {
			versions, err := c.registry.versions(ctx, subject)
			if err != nil {
				return err
			}
			if len(versions) > 0 {
				subjects[topic] = append(subjects[topic], versions)
			}
		}
		if !existing.Has(topic) && subjects[topic] == nil {
			if !conditional {
				return undefined(topic)
			}
			o.skip("topic %q does not exist", topic)
		}
	}
	for _, topic := range topics {
		for _, versions := range subjects[topic] {
			if err := o.retire(ctx, topic, versions); err != nil {
				return err
			}
		}
	}
	for _, topic := range existing.Names() {
		if err := c.write(ctx, func(ctx context.Context) error { return c.brokers.remove(ctx, topic) }); err != nil {
			return err
		}
		o.Deleted = append(o.Deleted, topic)
		ctx = context.WithoutCancel(ctx) // past undoing, so finish
	}
	return nil
}

func (o *Outcome) retire(ctx context.Context, topic string, versions []sr.SubjectSchema) error {
	r := o.client.registry
	return o.client.write(ctx, func(ctx context.Context) error {
		o.undo = append(o.undo, func(ctx context.Context) error {
			if slices.Contains(o.Deleted, topic) {
				return nil
			}
			return r.restore(ctx, versions)
		})
		return r.retire(ctx, versions[0].Subject)
	})
}

func (o *Outcome) addRow(values ...string) {
	row := make([][]byte, len(values))
	for i, value := range values {
		row[i] = []byte(value)
	}
	o.Rows = append(o.Rows, row)
}

func (o *Outcome) show(ctx context.Context) error {
	topics, err := o.client.brokers.list(ctx)
	for _, topic := range topics.Sorted() {
		if !strings.HasPrefix(topic.Topic, "_") { // such as the registry's own _schemas
			o.addRow(topic.Topic, strconv.Itoa(len(topic.Partitions)), strconv.Itoa(topic.Partitions.NumReplicas()))
		}
	}
	return err
}

func (o *Outcome) describe(ctx context.Context, topic string) error {
	state, err := o.client.inspect(ctx, topic)
	if err != nil {
		return err
	}
	key, fields, err := state.columns(topic)
	for _, f := range key {
		if indexOf(fields, f.Name) < 0 {
			fields = append(fields, f)
		}
	}
	for _, f := range fields {
		o.addRow(f.Name, f.Type.sql(), strconv.FormatBool(f.Type.nullable()), strconv.FormatBool(indexOf(key, f.Name) >= 0))
	}
	return err
}
