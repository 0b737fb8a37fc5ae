package rewrite

import (
	"fmt"
	"strings"
)

// maxTypeDepth bounds the recursion over arrays, maps and structs.
const maxTypeDepth = 32

// A typeKind is a SQL type under its usual name.
type typeKind string

const (
	kindBoolean     typeKind = "BOOLEAN"
	kindSmallint    typeKind = "SMALLINT"
	kindInteger     typeKind = "INT"
	kindBigint      typeKind = "BIGINT"
	kindReal        typeKind = "REAL"
	kindDouble      typeKind = "DOUBLE PRECISION"
	kindNumeric     typeKind = "NUMERIC"
	kindVarchar     typeKind = "VARCHAR"
	kindJSONB       typeKind = "JSONB"
	kindBytea       typeKind = "BYTEA"
	kindDate        typeKind = "DATE"
	kindTime        typeKind = "TIME"
	kindTimestamp   typeKind = "TIMESTAMP"
	kindTimestampTZ typeKind = "TIMESTAMPTZ"
	kindInterval    typeKind = "INTERVAL"
	kindArray       typeKind = "ARRAY"
	kindMap         typeKind = "MAP"
	kindStruct      typeKind = "STRUCT"
)

// scalarKinds maps the first word of a type's name.
var scalarKinds = map[string]typeKind{
	"boolean": kindBoolean, "bool": kindBoolean,
	"smallint": kindSmallint, "int2": kindSmallint,
	"integer": kindInteger, "int": kindInteger, "int4": kindInteger,
	"bigint": kindBigint, "int8": kindBigint,
	"real": kindReal, "float4": kindReal,
	"double": kindDouble, "float": kindDouble, "float8": kindDouble,
	"numeric": kindNumeric, "decimal": kindNumeric, "dec": kindNumeric,
	"varchar": kindVarchar, "text": kindVarchar, "string": kindVarchar,
	"jsonb": kindJSONB, "bytea": kindBytea,
	"date": kindDate, "time": kindTime, "timestamp": kindTimestamp, "timestamptz": kindTimestampTZ,
	"interval": kindInterval,
}

// A dataType is a SQL type that has a mapping to Avro.
type dataType struct {
	kind typeKind
	// size holds the numbers of VARCHAR(n), NUMERIC(p, s) and the like.
	size     []int
	elem     *dataType // of an array or a map
	fields   []field   // of a struct
	position int
}

// A field is a member of a struct, or a column of a topic.
type field struct {
	name     ident
	dataType *dataType
	notNull  bool
	position int
}

func (f field) String() string { return f.name.String() + " " + f.dataType.String() }

func (t *dataType) String() string {
	switch {
	case t.kind == kindArray:
		return t.elem.String() + "[]"
	case t.kind == kindMap:
		return "MAP(VARCHAR, " + t.elem.String() + ")"
	case t.kind == kindStruct:
		return "STRUCT<" + commaList(t.fields) + ">"
	case len(t.size) == 1:
		return fmt.Sprintf("%s(%d)", t.kind, t.size[0])
	case len(t.size) == 2:
		return fmt.Sprintf("%s(%d, %d)", t.kind, t.size[0], t.size[1])
	}
	return string(t.kind)
}

// find returns the first type in t, itself included, that passes the test.
func (t *dataType) find(test func(*dataType) bool) *dataType {
	if t == nil || test(t) {
		return t
	}
	for _, f := range t.fields {
		if found := f.dataType.find(test); found != nil {
			return found
		}
	}
	return t.elem.find(test)
}

// holds reports whether t is of a kind, or has a part that is.
func (t *dataType) holds(kind typeKind) bool {
	return t.find(func(part *dataType) bool { return part.kind == kind }) != nil
}

func (c *cursor) dataType(depth int) *dataType {
	t := &dataType{position: c.position()}
	switch {
	case !c.mayNest(depth):
	case c.accept("struct", "<"):
		t.kind = kindStruct
		c.structFields(t, depth)
	case c.accept("map", "("):
		if key := c.dataType(depth + 1); key.kind != kindVarchar {
			c.fail(errorAt(key.position, featureNotSupported, "the keys of an Avro map can only be VARCHAR"))
		}
		c.expect(",")
		t.kind, t.elem = kindMap, c.dataType(depth+1)
		c.expect(")")
	default:
		c.scalarType(t)
	}
	for (c.accept("[", "]") || c.accept("array")) && c.mayNest(depth) {
		t = &dataType{kind: kindArray, elem: t, position: t.position}
		depth++
	}
	return t
}

func (c *cursor) mayNest(depth int) bool {
	if depth >= maxTypeDepth {
		c.fail(errorAt(c.position(), programLimitExceeded, "a type can nest at most %d deep", maxTypeDepth))
	}
	return c.err == nil
}

func (c *cursor) structFields(t *dataType, depth int) {
	seen := make(map[ident]bool)
	for more := true; more; more = c.accept(",") {
		f := field{position: c.position(), name: c.label()}
		if seen[f.name] {
			c.fail(errorAt(f.position, duplicateColumn, "field %q specified more than once", string(f.name)))
		}
		seen[f.name] = true
		f.dataType = c.dataType(depth + 1)
		t.fields = append(t.fields, f)
	}
	c.expect(">")
}

func (c *cursor) scalarType(t *dataType) {
	if !c.peek().isIdent() {
		c.expected("a type")
		return
	}
	name := c.next().Value()
	t.kind = scalarKinds[name]
	if name == "double" {
		c.accept("precision")
	} else if (name == "character" || name == "char") && c.accept("varying") {
		t.kind = kindVarchar
	}
	if t.kind != "" && c.at("(") {
		c.list(func() { t.size = append(t.size, c.integer()) })
		c.checkSize(t, name)
	}
	if t.kind == kindTime || t.kind == kindTimestamp {
		if c.accept("with", "time", "zone") {
			name += "tz"
			t.kind = scalarKinds[name]
		} else {
			c.accept("without", "time", "zone")
		}
	}
	if t.kind == "" {
		c.fail(errorAt(t.position, undefinedObject, "type %q does not exist or has no mapping to Avro", name).
			withHint("Use BOOLEAN, INT, BIGINT, REAL, DOUBLE PRECISION, NUMERIC, VARCHAR, BYTEA, DATE, TIME, " +
				"TIMESTAMP, TIMESTAMPTZ, INTERVAL, or an array, STRUCT or MAP of those."))
	}
}

func (c *cursor) checkSize(t *dataType, name string) {
	const (
		realBits     = 24   // FLOAT(p) is REAL up to here
		maxPrecision = 1000 // of NUMERIC, in PostgreSQL
		maxFraction  = 6    // of a second: the Avro types count microseconds
	)
	valid := len(t.size) == 1
	switch {
	case name == "float" && valid:
		if t.size[0] <= realBits {
			t.kind = kindReal
		}
		t.size = nil
	case t.kind == kindNumeric:
		if valid {
			t.size = append(t.size, 0)
		}
		valid = len(t.size) == 2 && 0 < t.size[0] && t.size[0] <= maxPrecision && t.size[1] <= t.size[0]
	case strings.HasPrefix(name, "time"):
		valid = valid && t.size[0] <= maxFraction
	case t.kind != kindVarchar:
		valid = false
	}
	if !valid {
		c.fail(errorAt(t.position, invalidParameterValue, "invalid size for type %s", t.kind))
	}
}
