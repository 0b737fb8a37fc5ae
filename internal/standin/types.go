package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A column is also a member of a struct.
type column struct {
	name string
	sqlType
	hidden bool
}

// A sqlType is a scalar in its long form, or else has members or an element.
type sqlType struct {
	// kind is a scalar's name, or "struct", "array" or "map".
	kind    string
	members []column
	element *sqlType
	// variableScale marks a numeric that is Debezium's record in Avro, which a
	// source reads and a sink cannot write.
	variableScale bool
}

func (t sqlType) String() string {
	switch t.kind {
	case "array":
		return t.element.String() + "[]"
	case "map":
		return "map(character varying," + t.element.String() + ")"
	case "struct":
		var members []string
		for _, m := range t.members {
			members = append(members, quoted(m.name)+" "+m.String())
		}
		return "struct<" + strings.Join(members, ", ") + ">"
	}
	return t.kind
}

func quoted(name string) string {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_0123456789") != "" {
		return router.QuoteIdent(name)
	}
	return name
}

// scalars lists each type's long form, the Avro type that a source reads as
// it, and its other spellings. Longer spellings come first.
var scalars = []struct{ name, avro, aliases string }{
	{"boolean", "boolean", "bool"},
	{"smallint", "", "int2"},
	{"integer", "int", "int int4"},
	{"bigint", "long", "int8"},
	{"real", "float", "float4"},
	{"double precision", "double", "double float float8"},
	{"numeric", "decimal", "decimal"},
	{"character varying", "string", "varchar text string"},
	{"bytea", "bytes", ""},
	{"jsonb", "", ""},
	{"date", "date", ""},
	{"time without time zone", "time-micros", "time"},
	{"timestamp with time zone", "timestamp-micros", "timestamptz"},
	{"timestamp without time zone", "local-timestamp-micros", "timestamp"},
	{"interval", "duration", ""},
}

// sqlType takes a type. Like RisingWave it knows no UUID, SERIAL or JSON, and
// no size.
func (w *words) sqlType() (t sqlType, err error) {
	switch {
	case w.eat("struct <"):
		t.kind = "struct"
		for more := true; more && err == nil; more = w.eat(",") {
			member := column{name: w.pop()}
			member.sqlType, err = w.sqlType()
			t.members = append(t.members, member)
		}
		if len(*w) > 0 && strings.HasPrefix(string((*w)[0].Text), ">>") {
			(*w)[0].Text = (*w)[0].Text[1:]
		} else if !w.eat(">") {
			err = cmp.Or(err, w.unexpected())
		}
	case w.eat("map ( varchar ,"):
		t = sqlType{kind: "map", element: new(sqlType)}
		*t.element, err = w.sqlType()
		w.eat(")")
	default:
		if t.kind = w.scalar(); t.kind == "" || w.begins("(") {
			return t, fmt.Errorf("unsupported data type near %q", w.pop())
		}
	}
	for w.eat("[ ]") {
		t = sqlType{kind: "array", element: new(t)}
	}
	return t, err
}

func (w *words) scalar() string {
	for _, s := range scalars {
		if w.eat(s.name) || slices.ContainsFunc(strings.Fields(s.aliases), w.eat) {
			return s.name
		}
	}
	return ""
}

// readAvro returns the type that a source reads an Avro schema as.
func readAvro(schema []byte) sqlType {
	var union []json.RawMessage
	if json.Unmarshal(schema, &union) == nil && len(union) > 0 {
		return readAvro(union[len(union)-1])
	}
	var node struct {
		Type, LogicalType string
		Name, Namespace   string
		Items, Values     json.RawMessage
		Fields            []struct {
			Name string
			Type json.RawMessage
		}
	}
	if json.Unmarshal(schema, &node) != nil {
		node.Type = strings.Trim(string(schema), `"`)
	}
	if name := "io.debezium.data.VariableScaleDecimal"; node.Type == name || node.Namespace+"."+node.Name == name {
		return sqlType{kind: "numeric", variableScale: true}
	}
	switch node.Type {
	case "array":
		return sqlType{kind: "array", element: new(readAvro(node.Items))}
	case "map":
		return sqlType{kind: "map", element: new(readAvro(node.Values))}
	case "record":
		t := sqlType{kind: "struct"}
		for _, f := range node.Fields {
			t.members = append(t.members, column{name: f.Name, sqlType: readAvro(f.Type)})
		}
		return t
	}
	for _, s := range scalars {
		if s.avro != "" && s.avro == cmp.Or(node.LogicalType, node.Type) {
			return sqlType{kind: s.name}
		}
	}
	return sqlType{}
}

// encodes reports whether a sink can write a type as the Avro type that reads
// as another. It does not widen, and it has no way with a timestamp.
func encodes(t, avro sqlType) bool {
	written := strings.NewReplacer("smallint", "integer", "jsonb", "character varying").Replace(t.String())
	return written == avro.String() && !avro.variableScale && !strings.Contains(written, "timestamp without")
}

// describe returns the rows of DESCRIBE for a column.
func describe(name string, t sqlType, hidden bool) [][][]byte {
	text, structs := t.String(), t.kind == "array" && t.element.kind == "struct"
	if t.kind == "struct" {
		text = "struct"
	} else if structs {
		text = "struct[]"
	}
	rows := [][][]byte{{[]byte(name), []byte(text), fmt.Append(nil, hidden), nil}}
	for _, m := range t.members {
		rows = append(rows, describe(name+"."+quoted(m.name), m.sqlType, hidden)...)
	}
	if structs {
		rows = append(rows, describe(name+"[1]", *t.element, hidden)...)
	}
	return rows
}
