package standin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var rowID = column{name: "_row_id", sqlType: sqlType{kind: "serial"}, hidden: true}

// A connector is a statement's WITH and FORMAT clauses.
type connector struct {
	topic, format string
	with          map[string]string
	// key and value are the registered schemas. A missing one has no kind.
	key, value sqlType
}

// connector takes the rest of a statement. It returns nil if there is none.
func (s *statement) connector() (*connector, error) {
	c := &connector{}
	var err error
	if s.eat("with") {
		if c.with, err = s.options(); err != nil {
			return nil, err
		}
	}
	if c.with["connector"] != "kafka" {
		return nil, nil
	}
	s.eat("format")
	if c.format = s.pop(); !s.eat("encode avro") {
		return nil, errors.New("the stand-in knows only ENCODE AVRO")
	}
	encode, err := s.options()
	if err != nil {
		return nil, err
	}
	if len(s.words) > 0 {
		return nil, s.unexpected()
	}

	o := s.server.options
	switch c.topic = c.with["topic"]; {
	case c.with["properties.bootstrap.server"] != o.Brokers:
		return nil, fmt.Errorf("failed to fetch metadata from kafka at %q", c.with["properties.bootstrap.server"])
	case encode["schema.registry"] != o.Registry:
		return nil, fmt.Errorf("all request confluent registry all timeout: %q", encode["schema.registry"])
	case !o.Kafka.HasTopic(c.topic):
		return nil, fmt.Errorf("topic %s not found", c.topic)
	}
	for _, value := range []string{c.with["properties.sasl.password"], encode["schema.registry.password"]} {
		if name, isSecret := strings.CutPrefix(value, "secret "); isSecret {
			if _, err := s.find(kindSecret, s.qualify(name)); err != nil {
				return nil, err
			}
		}
	}
	c.key, c.value = s.registered(c.topic+"-key"), s.registered(c.topic+"-value")
	if c.value.kind != "struct" {
		return nil, fmt.Errorf("subject %s-value not found", c.topic)
	}
	return c, nil
}

func (s *statement) registered(subject string) sqlType {
	return readAvro([]byte(s.server.options.Kafka.Schema(subject)))
}

// columnDef takes one definition. The clauses are what follows its type.
func (s *statement) columnDef(o *object) (c column, clauses words, err error) {
	c.name = s.pop()
	if _, exists := o.column(c.name); exists {
		return c, nil, fmt.Errorf("column %q already exists", c.name)
	}
	c.sqlType, err = s.sqlType()
	if clauses = s.until(","); clauses.has("primary key") {
		o.key = []string{c.name}
	}
	return c, clauses, err
}

func (s *statement) createReader(o *object) error {
	var stored []column // those that the schema must have
	wildcard := !s.begins("(")
	for more := s.eat("("); more; more = s.eat(",") {
		switch {
		case s.eat("*"):
			wildcard = true
		case s.eat("primary key ("):
			for more := true; more; more = s.eat(",") {
				o.key = append(o.key, s.pop())
			}
			s.eat(")")
		case s.eat("watermark for"):
			s.until(",")
		default:
			c, clauses, err := s.columnDef(o)
			if err != nil {
				return err
			}
			if o.columns = append(o.columns, c); !clauses.begins("as") {
				stored = append(stored, c)
			}
		}
	}
	s.eat(")")
	appendOnly := s.eat("append only")
	s.until("include", "with (")
	included, keyAlias := s.includes()

	c, err := s.connector()
	if err != nil {
		return err
	}
	if c != nil {
		if o.topic = c.topic; wildcard {
			o.columns = append(slices.Clone(c.value.members), o.columns...)
		}
		if err := matchSchema(stored, c.value); err != nil {
			return err
		}
		if c.format == "upsert" && (appendOnly || !slices.Equal(o.key, []string{keyAlias})) {
			return errors.New("FORMAT UPSERT needs INCLUDE KEY as the only primary key, and no APPEND ONLY")
		}
	}
	for _, extra := range included {
		if _, exists := o.column(extra.name); exists {
			return fmt.Errorf("column %q specified more than once", extra.name)
		}
		o.columns = append(o.columns, extra)
	}
	for _, name := range o.key {
		if _, ok := o.column(name); !ok {
			return fmt.Errorf("column %q named in key does not exist", name)
		}
	}
	if o.key == nil {
		o.columns, o.key = append(o.columns, rowID), []string{rowID.name}
	}
	return nil
}

func (s *statement) includes() (columns []column, keyAlias string) {
	for s.eat("include") {
		what := s.pop()
		c := column{name: "_rw_kafka_" + what, sqlType: sqlType{kind: "bytea"}}
		if s.until("as", "include", "with ("); s.eat("as") {
			c.name = s.pop()
		}
		switch what {
		case "key":
			keyAlias = c.name
		case "timestamp":
			c.kind = "timestamp with time zone"
		}
		columns = append(columns, c)
	}
	return columns, keyAlias
}

func matchSchema(columns []column, value sqlType) error {
	schema := object{columns: value.members}
	for _, c := range columns {
		if registered, ok := schema.column(c.name); !ok || registered.String() != c.String() {
			return fmt.Errorf("column %q of type %s does not match the registered schema", c.name, c.sqlType)
		}
	}
	return nil
}

func (s *statement) alterTable() error {
	o, err := s.find(kindTable, s.name())
	if err != nil {
		return err
	}
	if !s.eat("add") {
		return s.unexpected()
	}
	s.eat("column")
	c, clauses, err := s.columnDef(o)
	switch {
	case err != nil:
	case len(s.words) > 0:
		err = s.unexpected()
	case clauses.begins("as"):
		err = errors.New("alter table add generated columns is not supported")
	case clauses.has("not null") && !clauses.has("default"):
		err = errors.New("alter table add NOT NULL columns must have default value")
	case o.topic != "":
		err = matchSchema([]column{c}, s.registered(o.topic+"-value"))
	}
	if err == nil {
		o.columns = append(o.columns, c)
	}
	return err
}

// createView knows one shape of query: columns, casts and count(*), from one
// relation, perhaps grouped.
func (s *statement) createView(o *object) error {
	if s.eat("with") {
		with, err := s.options()
		if _, stated := with["primary_key"]; err != nil || stated {
			return errors.Join(err, errors.New("unexpected options in WITH clause"))
		}
	}
	if !s.eat("as select") {
		return s.unexpected()
	}
	items := s.until("from")
	s.eat("from")
	o.reads = s.name()
	source, err := s.find("", o.reads)
	if err != nil {
		return err
	}
	key := source.key
	if s.until("group by"); s.eat("group by") {
		for key = nil; len(s.words) > 0; s.eat(",") {
			key = append(key, s.columnName())
		}
	}

	shownAs := make(map[string]string)
	for more := true; more; more = items.eat(",") {
		columns, err := selectItem(items.until(","), source, shownAs)
		if err != nil {
			return err
		}
		o.columns = append(o.columns, columns...)
	}
	for _, name := range key {
		if shownAs[name] == "" { // the stream's key is kept, but hidden
			c, _ := source.column(name)
			c.name, c.hidden = o.reads+"."+name, true
			o.columns, shownAs[name] = append(o.columns, c), c.name
		}
		o.key = append(o.key, shownAs[name])
	}
	return nil
}

// columnName takes a column's name, and drops its table's.
func (w *words) columnName() string {
	name := w.dotted()
	return name[strings.LastIndex(name, ".")+1:]
}

func selectItem(item words, source *object, shownAs map[string]string) (columns []column, err error) {
	if item.eat("*") {
		for _, c := range source.columns {
			if !c.hidden {
				columns, shownAs[c.name] = append(columns, c), c.name
			}
		}
		return columns, nil
	}
	c, origin := column{name: "count", sqlType: sqlType{kind: "bigint"}}, ""
	if !item.eat("count ( * )") {
		var ok bool
		origin = item.columnName()
		if c, ok = source.column(origin); !ok {
			return nil, fmt.Errorf("invalid column: %s", origin)
		}
	}
	if item.eat("::") {
		c.sqlType, err = item.sqlType()
		origin = ""
	}
	if item.eat("as") {
		c.name = item.pop()
	}
	if len(item) > 0 {
		return nil, item.unexpected()
	}
	shownAs[origin] = c.name
	return []column{c}, err
}

func (s *statement) createSink(o *object) error {
	s.eat("from")
	o.reads = s.name()
	source, err := s.find("", o.reads)
	if err != nil {
		return err
	}
	c, err := s.connector()
	if c == nil {
		return err
	}
	if c.key.kind != "struct" {
		return fmt.Errorf("subject %s-key not found, or not a record", c.topic)
	}
	fits := func(name string, schema sqlType) bool {
		col, found := source.column(name)
		field, registered := (&object{columns: schema.members}).column(name)
		return found && !col.hidden && registered && encodes(col.sqlType, field.sqlType)
	}
	for name := range strings.SplitSeq(c.with["primary_key"], ",") {
		if !fits(strings.TrimSpace(name), c.key) {
			return fmt.Errorf("sink primary key column not found or cannot be encoded: %s", name)
		}
	}
	for _, col := range source.columns {
		if !col.hidden && !fits(col.name, c.value) {
			return fmt.Errorf("encode '%s' error: cannot encode %s", col.name, col.sqlType)
		}
	}
	return nil
}
