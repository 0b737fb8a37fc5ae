package rewrite

import (
	"fmt"
	"strings"
)

// maxDecimalDigits is how many digits RisingWave's NUMERIC holds, and so the
// precision of a NUMERIC that is given only a scale.
const maxDecimalDigits = 28

// maxSchemaSize is four times what a registry stores by default. Nested names
// repeat in namespaces, so a schema can be far longer than its statement.
const maxSchemaSize = 4 << 20

// anyScale is the scale of a NUMERIC for which none has been stated.
const anyScale = -1

// VariableDecimal is the full name of the Avro record that holds a NUMERIC with
// no stated scale. An Avro decimal has one scale for all its values; this record
// of Debezium's gives each value its own, and RisingWave reads it as NUMERIC.
const VariableDecimal = "io.debezium.data.VariableScaleDecimal"

const (
	variableDecimalSchema = `{"type":"record","name":"VariableScaleDecimal","namespace":"io.debezium.data",` +
		`"fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}`
	variableDecimalReference = `"` + VariableDecimal + `"`
)

// avroScalars holds the Avro schema of each type that needs no parameter.
var avroScalars = map[typeKind]string{
	kindBoolean:     `"boolean"`,
	kindSmallint:    `"int"`,
	kindInteger:     `"int"`,
	kindBigint:      `"long"`,
	kindReal:        `"float"`,
	kindDouble:      `"double"`,
	kindVarchar:     `"string"`,
	kindJSONB:       `"string"`,
	kindBytea:       `"bytes"`,
	kindDate:        `{"type":"int","logicalType":"date"}`,
	kindTime:        `{"type":"long","logicalType":"time-micros"}`,
	kindTimestamp:   `{"type":"long","logicalType":"local-timestamp-micros"}`,
	kindTimestampTZ: `{"type":"long","logicalType":"timestamp-micros"}`,
}

// An avroWriter writes a schema as JSON. Avro's names need no escaping.
type avroWriter struct {
	textBuilder
	// scale is that of a NUMERIC that states none.
	scale int
	// hasVariableDecimal is set once the schema defines that record, which Avro
	// lets it do only once.
	hasVariableDecimal bool
	err                *Error
}

var underscores = strings.NewReplacer("-", "_", ".", "_")

// avroNamespace returns the namespace of a topic's schemas.
func avroNamespace(topic string) string {
	namespace := underscores.Replace(topic)
	if !isSimpleName(namespace) {
		return "_" + namespace
	}
	return namespace
}

// take returns what has been written, and starts afresh.
func (w *avroWriter) take() string {
	defer w.Reset()
	w.hasVariableDecimal = false
	return w.String()
}

// record writes a record of all the fields but the omitted one.
func (w *avroWriter) record(namespace, name string, fields []field, omitted ident) {
	w.Grow(typicalAvroField * len(fields))
	w.write(`{"type":"record","name":"`, name, `","namespace":"`, namespace, `","fields":[`)
	separator := ""
	for _, f := range fields {
		if f.name != omitted {
			w.write(separator)
			w.field(namespace, f)
			separator = ","
		}
	}
	w.write("]}")
}

func (w *avroWriter) field(namespace string, f field) {
	switch {
	case w.err != nil:
		return
	case w.Len() > maxSchemaSize:
		w.err = errorAt(f.position, programLimitExceeded, "an Avro schema can have at most %d bytes", maxSchemaSize)
	case !isSimpleName(string(f.name)):
		w.err = errorAt(f.position, invalidName, "%q cannot be the name of an Avro field", string(f.name)).
			withHint("Use ASCII letters, digits and underscores, and do not start with a digit.")
	}
	if f.dataType.holds(kindStruct) || f.dataType.holds(kindInterval) {
		// Records and fixed types need names of their own, and a path is unique.
		namespace += "." + string(f.name)
	}
	w.write(`{"name":"`, string(f.name), `","type":`)
	if f.notNull {
		w.dataType(namespace, f.dataType)
		w.write("}")
		return
	}
	w.nullable(namespace, f.dataType)
	w.write(`,"default":null}`)
}

func (w *avroWriter) nullable(namespace string, t *dataType) {
	w.write(`["null",`)
	w.dataType(namespace, t)
	w.write("]")
}

func (w *avroWriter) dataType(namespace string, t *dataType) {
	switch t.kind {
	case kindNumeric:
		w.numeric(t)
	case kindInterval:
		w.write(`{"type":"fixed","name":"Duration","namespace":"`, namespace, `","size":12,"logicalType":"duration"}`)
	case kindArray:
		w.write(`{"type":"array","items":`)
		w.nullable(namespace, t.elem)
		w.write("}")
	case kindMap:
		w.write(`{"type":"map","values":`)
		w.nullable(namespace, t.elem)
		w.write("}")
	case kindStruct:
		w.record(namespace, "Struct", t.fields, "")
	default:
		w.write(avroScalars[t.kind])
	}
}

func (w *avroWriter) numeric(t *dataType) {
	const decimal = `{"type":"bytes","logicalType":"decimal","precision":%d,"scale":%d}`
	switch {
	case t.size != nil:
		fmt.Fprintf(w, decimal, t.size[0], t.size[1])
	case w.scale != anyScale:
		fmt.Fprintf(w, decimal, maxDecimalDigits, w.scale)
	case w.hasVariableDecimal:
		w.write(variableDecimalReference)
	default:
		w.write(variableDecimalSchema)
		w.hasVariableDecimal = true
	}
}
