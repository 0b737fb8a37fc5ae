package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/rewrite"
)

// sqlTypes names the SQL type that each Avro type, or logical type, reads as.
var sqlTypes = map[string]string{
	"boolean": "boolean", "int": "integer", "long": "bigint", "float": "real", "double": "double precision",
	"string": "character varying", "bytes": "bytea", "date": "date", "time-micros": "time without time zone",
	"timestamp-micros": "timestamp with time zone", "local-timestamp-micros": "timestamp without time zone",
	"duration": "interval", rewrite.VariableDecimal: "numeric",
}

// avroType is a schema in any of its three JSON forms: a name, a union or an
// object. It keeps what bears on the data, and not docs or defaults.
type avroType struct {
	union []avroType
	avroObject
}

type avroObject struct {
	Type             string
	Name, Namespace  string
	LogicalType      string
	Precision, Scale int
	Fields           []avroField
	Items, Values    *avroType
}

type avroField struct {
	Name string
	Type avroType
}

func (t *avroType) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, &t.Type)
	case '[':
		return json.Unmarshal(data, &t.union)
	}
	return json.Unmarshal(data, &t.avroObject)
}

func isNull(t avroType) bool { return t.Type == "null" }

func (t avroType) nullable() bool { return slices.ContainsFunc(t.union, isNull) }

func (t avroType) isVariableDecimal() bool {
	return t.Name == rewrite.VariableDecimal || t.Namespace+"."+t.Name == rewrite.VariableDecimal
}

// definesVariableDecimal reports whether t is that record, or has it in a part.
func (t *avroType) definesVariableDecimal() bool {
	return t != nil && (t.isVariableDecimal() || t.Items.definesVariableDecimal() || t.Values.definesVariableDecimal() ||
		slices.ContainsFunc(t.union, func(member avroType) bool { return member.definesVariableDecimal() }) ||
		slices.ContainsFunc(t.Fields, avroField.definesVariableDecimal))
}

func (f avroField) definesVariableDecimal() bool { return f.Type.definesVariableDecimal() }

// sql returns the type as SQL names it, or as Avro does if SQL has no name.
func (t avroType) sql() string {
	var parts []string
	switch name := cmp.Or(t.LogicalType, t.Type); {
	case t.union != nil:
		for _, member := range slices.DeleteFunc(slices.Clone(t.union), isNull) {
			parts = append(parts, member.sql())
		}
		return strings.Join(parts, " or ")
	case t.isVariableDecimal():
		return sqlTypes[rewrite.VariableDecimal]
	case name == "record":
		for _, f := range t.Fields {
			parts = append(parts, f.String())
		}
		return "struct<" + strings.Join(parts, ", ") + ">"
	case name == "decimal":
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	case t.Items != nil:
		return t.Items.sql() + "[]"
	case t.Values != nil:
		return "map(character varying," + t.Values.sql() + ")"
	default:
		return cmp.Or(sqlTypes[name], name)
	}
}

func (f avroField) String() string {
	if f.Type.nullable() {
		return f.Name + " " + f.Type.sql()
	}
	return f.Name + " " + f.Type.sql() + " not null"
}

var errNotRecord = errors.New("it is not an Avro record")

// fieldsOf returns the fields of a record. No schema has no fields.
func fieldsOf(schema string) ([]avroField, error) {
	var t avroType
	if schema != "" && (json.Unmarshal([]byte(schema), &t) != nil || t.Type != "record") {
		return nil, errNotRecord
	}
	return t.Fields, nil
}

// differences lists the fields that only the registered schema has, each after
// a minus, and those that only the wanted one has, each after a plus.
func differences(registered, wanted string) []string {
	have, err := fieldsOf(registered)
	if err != nil {
		return []string{"- a schema that is not an Avro record"}
	}
	want, _ := fieldsOf(wanted)
	return append(missingFrom(want, have, "- "), missingFrom(have, want, "+ ")...)
}

func missingFrom(others, fields []avroField, sign string) (lines []string) {
	present := make(map[string]bool, len(others))
	for _, f := range others {
		present[f.String()] = true
	}
	for _, f := range fields {
		if !present[f.String()] {
			lines = append(lines, sign+f.String())
		}
	}
	return lines
}

// withField returns a record with one more field, and all else as it was.
func withField(schema, field string) (string, error) {
	var record map[string]json.RawMessage
	var fields []json.RawMessage
	err := errors.Join(json.Unmarshal([]byte(schema), &record), json.Unmarshal(record["fields"], &fields))
	if err != nil {
		return "", err
	}
	if record["fields"], err = json.Marshal(append(fields, json.RawMessage(field))); err != nil {
		return "", err
	}
	text, err := json.Marshal(record)
	return string(text), err
}
