package rewrite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A description is what DESCRIBE says of a relation.
type description struct {
	// fields are the visible columns, all nullable: one NULL in a field that
	// is not would stop the sink.
	fields []field
	key    identList
}

// The columns of DESCRIBE.
const (
	describedName = iota
	describedType
	describedHidden
)

func readDescription(rows [][][]byte) (description, error) {
	var d description
	if slices.ContainsFunc(rows, func(row [][]byte) bool { return len(row) <= describedHidden }) {
		return d, errorAt(0, featureNotSupported, "DESCRIBE did not answer as RisingWave does")
	}
	for len(rows) > 0 && rows[0][describedHidden] != nil {
		row, members := rows[0], membersOf(rows)
		rows = rows[1+len(members):]
		if string(row[describedHidden]) == "true" {
			continue
		}
		f, err := readField("", row, members)
		if err != nil {
			err.Message = fmt.Sprintf("column %s: %s", row[describedName], err.Message)
			return d, err
		}
		d.fields = append(d.fields, f)
	}
	if len(rows) > 0 && string(rows[0][describedName]) == "primary key" {
		for name := range strings.SplitSeq(string(rows[0][describedType]), ",") {
			// A view ordered by its key has a column in it twice.
			if name := ident(strings.Trim(strings.TrimSpace(name), `"`)); !slices.Contains(d.key, name) {
				d.key = append(d.key, name)
			}
		}
	}
	return d, nil
}

// membersOf returns the rows that spell out the first one: a.b for a struct,
// and a[1] for an array of them.
func membersOf(rows [][][]byte) [][][]byte {
	parent, n := string(rows[0][describedName]), 1
	for ; n < len(rows); n++ {
		name := string(rows[n][describedName])
		if !strings.HasPrefix(name, parent+".") && !strings.HasPrefix(name, parent+"[") {
			break
		}
	}
	return rows[1:n]
}

func readField(prefix string, row [][]byte, members [][][]byte) (field, *Error) {
	f := field{name: ident(strings.TrimPrefix(string(row[describedName]), prefix))}
	if c := newCursor(string(f.name), router.Dialect{}); c.peek().Kind == router.QuotedIdent {
		f.name = c.label()
	}
	var err *Error
	switch text := string(row[describedType]); {
	case text == "struct[]" && len(members) > 0:
		var elem field
		elem, err = readField("", members[0], members[1:])
		f.dataType = &dataType{kind: kindArray, elem: elem.dataType}
	case text == "struct":
		f.dataType = &dataType{kind: kindStruct}
		for len(members) > 0 && err == nil {
			inner := membersOf(members)
			var member field
			member, err = readField(string(row[describedName])+".", members[0], inner)
			f.dataType.fields, members = append(f.dataType.fields, member), members[1+len(inner):]
		}
	default:
		c := newCursor(text, router.Dialect{})
		f.dataType = c.dataType(0)
		c.expectEnd()
		err = c.err
	}
	return f, err
}
