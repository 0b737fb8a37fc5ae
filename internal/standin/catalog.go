package standin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// The kinds of object, as SQL spells them.
const (
	kindTable    = "table"
	kindSource   = "source"
	kindView     = "materialized view"
	kindSink     = "sink"
	kindFunction = "function"
	kindSecret   = "secret"
	kindSchema   = "schema"
)

var kinds = []string{kindTable, kindSource, kindView, kindSink, kindFunction, kindSecret, kindSchema}

type object struct {
	kind, definition string
	columns          []column
	key              []string
	// topic is empty for a table with no connector.
	topic string
	// reads is the name of the relation that a view or sink depends on.
	reads string
}

func (o *object) column(name string) (column, bool) {
	i := slices.IndexFunc(o.columns, func(c column) bool { return c.name == name })
	if i < 0 {
		return column{}, false
	}
	return o.columns[i], true
}

type outcome struct {
	tag, notice string
	rows        [][][]byte
}

// A statement is being run, under the server's lock.
type statement struct {
	words
	sql     string
	server  *Server
	session *session
	outcome
	err error
}

func columnsOf(w words) []string {
	switch {
	case w.begins("describe"):
		return []string{"Name", "Type", "Is Hidden", "Description"}
	case w.begins("show create"):
		return []string{"Name", "Create Sql"}
	case w.begins("show"), w.begins("select"):
		return []string{"Name"}
	}
	return nil
}

func (s *statement) execute() {
	s.tag = strings.ToUpper(s.words[0].Value())
	switch {
	case s.eat("create"):
		s.err = s.create()
	case s.eat("drop"):
		s.err = s.drop()
	case s.eat("alter table"):
		s.tag, s.err = "ALTER_TABLE", s.alterTable()
	case s.eat("describe"):
		s.err = s.describe()
	case s.eat("show create"):
		var o *object
		if o, s.err = s.find(s.kind(), s.name()); o != nil {
			s.rows = [][][]byte{{nil, []byte(o.definition)}}
		}
	case s.eat("show"):
		s.list()
	case s.eat("select current_schema ( )"):
		s.tag, s.rows = "SELECT 1", [][][]byte{{[]byte(s.session.schema)}}
	case s.eat("set search_path"):
		s.pop()
		if s.eat("default") {
			s.session.schema = "public"
		} else {
			s.session.schema = s.pop()
		}
	case s.begins("reset"), s.begins("set session authorization"):
		s.err = pgerr.New(pgerr.SyntaxError, "RisingWave's grammar has no such statement", "")
	case slices.ContainsFunc([]string{"set", "discard", "begin", "commit", "rollback", "flush"}, s.begins):
	default:
		s.err = errors.New("this is a stand-in for RisingWave: it has a catalog but no data")
	}
}

func (s *statement) kind() string {
	for _, kind := range kinds {
		if s.eat(kind) {
			s.tag += "_" + strings.ToUpper(strings.ReplaceAll(kind, " ", "_"))
			return kind
		}
	}
	return ""
}

// name takes a name, and gives it its schema.
func (s *statement) name() string { return s.qualify(s.dotted()) }

func (s *statement) qualify(name string) string {
	if strings.Contains(name, ".") {
		return name
	}
	return s.session.schema + "." + name
}

// find returns an object of one kind, or with no kind of any.
func (s *statement) find(kind, name string) (*object, error) {
	o := s.server.objects[name]
	if o == nil || kind != "" && o.kind != kind {
		return nil, pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("%s not found: %s", cmp.Or(kind, "relation"), name), "")
	}
	return o, nil
}

func (s *statement) create() error {
	o := &object{kind: s.kind(), definition: s.sql}
	conditional, name := s.eat("if not exists"), s.name()
	if s.server.objects[name] != nil {
		if !conditional {
			return pgerr.New(pgerr.DuplicateObject, fmt.Sprintf("%s with name %s exists", o.kind, name), "")
		}
		s.notice = fmt.Sprintf("relation %q already exists, skipping", name)
		return nil
	}
	var err error
	switch o.kind {
	case kindTable, kindSource:
		err = s.createReader(o)
	case kindView:
		err = s.createView(o)
	case kindSink:
		err = s.createSink(o)
	case kindFunction:
		err = s.checkFunction()
	case "":
		err = s.unexpected()
	}
	if err == nil {
		s.server.objects[name] = o
	}
	return err
}

func (s *statement) checkFunction() error {
	inline := strings.Contains(s.sql, "$$")
	switch {
	case s.has("language python"):
		return errors.New("python UDF is not enabled in configuration")
	case !inline && !s.has("using link"):
		return errors.New("USING LINK must be specified")
	}
	if s.until("with ("); s.has("using") {
		return s.unexpected()
	}
	return nil
}

func (s *statement) drop() error {
	kind, conditional, name := s.kind(), s.eat("if exists"), s.name()
	cascade := s.eat("cascade")
	if len(s.words) > 0 {
		return s.unexpected()
	}
	if _, err := s.find(kind, name); err != nil {
		if conditional {
			s.notice, err = fmt.Sprintf("%s %q does not exist, skipping", kind, name), nil
		}
		return err
	}
	return s.server.remove(name, cascade)
}

func (s *Server) remove(name string, cascade bool) error {
	for other, o := range s.objects {
		if o.reads != name {
			continue
		}
		if !cascade {
			return fmt.Errorf("permission denied: %s is used by %s", name, other)
		}
		if err := s.remove(other, true); err != nil {
			return err
		}
	}
	delete(s.objects, name)
	return nil
}

func (s *statement) describe() error {
	name := s.name()
	if len(s.words) > 0 { // such as the rest of DESCRIBE MATERIALIZED VIEW v
		return s.unexpected()
	}
	o, err := s.find("", name)
	if err != nil {
		return err
	}
	for _, c := range append(slices.Clone(o.columns), column{"_rw_timestamp", sqlType{kind: "timestamp with time zone"}, true}) {
		s.rows = append(s.rows, describe(quoted(c.name), c.sqlType, c.hidden)...)
	}
	extra := func(name, text string) {
		if text != "" {
			s.rows = append(s.rows, [][]byte{[]byte(name), []byte(text), nil, nil})
		}
	}
	extra("primary key", strings.Join(o.key, ", "))
	extra("distribution key", strings.Join(o.key, ", "))
	extra("table description", name)
	return nil
}

// list answers SHOW TABLES and the like.
func (s *statement) list() {
	for _, name := range slices.Sorted(maps.Keys(s.server.objects)) {
		if s.begins(s.server.objects[name].kind + "s") {
			s.rows = append(s.rows, [][]byte{[]byte(name)})
		}
	}
}
