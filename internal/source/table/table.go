// Package table describes the tables that a publication carries, and the
// copies of them that a source keeps.
//
// The JSON form of these types is part of the stored format.
package table

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/router"
)

// Name is a table's schema and name.
type Name = command.Name

// Column is a column of an upstream table or of its copy.
type Column struct {
	// Number is the upstream's attnum, which outlasts renames.
	Number int16  `json:"number"`
	Name   string `json:"name"`
	// Type is the type as SQL, with its schema and modifiers.
	Type string `json:"type"`
	// TypeOID and TypeModifier are the upstream's. A cast column has neither.
	TypeOID      uint32 `json:"type_oid,omitempty"`
	TypeModifier int32  `json:"type_modifier,omitempty"`
	// Generated is the expression of a generated column.
	Generated string `json:"generated,omitempty"`
}

// Columns is a table's columns, in order.
type Columns []Column

// ByNumber finds a column by its upstream number.
func (cs Columns) ByNumber(number int16) (Column, bool) {
	return cs.find(func(c Column) bool { return c.Number == number })
}

// ByName finds a column by its name.
func (cs Columns) ByName(name string) (Column, bool) {
	return cs.find(func(c Column) bool { return c.Name == name })
}

func (cs Columns) find(match func(Column) bool) (Column, bool) {
	if i := slices.IndexFunc(cs, match); i >= 0 {
		return cs[i], true
	}
	return Column{}, false
}

// Written returns the columns whose values are copied rather than computed.
func (cs Columns) Written() Columns {
	return slices.DeleteFunc(slices.Clone(cs), func(c Column) bool { return c.Generated != "" })
}

// Join formats each column, given its position and quoted name, and joins the
// results.
func (cs Columns) Join(separator string, format func(i int, name string) string) string {
	parts := make([]string, len(cs))
	for i, c := range cs {
		parts[i] = format(i, router.QuoteIdent(c.Name))
	}
	return strings.Join(parts, separator)
}

// Names returns the columns' names as an SQL list.
func (cs Columns) Names() string {
	return cs.Join(", ", func(_ int, name string) string { return name })
}

// Upstream is a published table at one moment.
type Upstream struct {
	OID     uint32  `json:"oid"`
	Schema  string  `json:"schema"`
	Table   string  `json:"table"`
	Columns Columns `json:"columns"`
	// Key is the replica identity's index, or else an immediate primary key.
	Key []int16 `json:"key,omitempty"`
	// Identity is pg_class.relreplident.
	Identity    string `json:"identity"`
	Partitioned bool   `json:"partitioned,omitempty"`
	// Readable says that the connection's user can read every row.
	Readable bool `json:"readable"`
	// Listed and Filter are the publication's column list and row filter.
	Listed []int16 `json:"listed,omitempty"`
	Filter string  `json:"filter,omitempty"`

	// Membership changes whenever rows may have changed with no message in the
	// stream: the publication or a column's composite type was altered, or a
	// partition was attached, detached or truncated.
	Membership string `json:"membership"`
	// Storage changes when the table is rewritten or truncated.
	Storage uint32 `json:"storage"`
	// Capture is the transaction that last enabled the capture trigger, or 0.
	Capture uint32 `json:"capture,omitempty"`
	// Labels holds the enum labels that the columns use, by OID.
	Labels map[uint32]string `json:"labels,omitempty"`
}

// IdentityFull is the Identity of a table whose old rows are sent whole.
const IdentityFull = "f"

// Name returns the table's qualified name.
func (u Upstream) Name() Name { return Name{Schema: u.Schema, Table: u.Table} }

// Published returns the columns that the publication carries.
func (u Upstream) Published() Columns {
	return slices.DeleteFunc(slices.Clone(u.Columns), func(c Column) bool {
		return u.Listed != nil && !slices.Contains(u.Listed, c.Number)
	})
}

// Identified reports whether an update or delete says which row it changed.
func (u Upstream) Identified() bool {
	return u.Identity == IdentityFull || u.Identity != "n" && len(u.Key) > 0
}

// Stale says why a copy made of u no longer follows the table as it is now, or
// returns "". Changes that the capture trigger puts in the stream do not count.
func (u Upstream) Stale(now Upstream) string {
	for oid, label := range u.Labels {
		if current, ok := now.Labels[oid]; ok && current != label {
			return "the enum label " + strconv.Quote(label) + " was renamed"
		}
	}
	redefined := slices.ContainsFunc(u.Columns, func(c Column) bool {
		current, ok := now.Columns.ByNumber(c.Number)
		return ok && current.Generated != c.Generated
	})
	switch {
	case u.OID != now.OID:
		return "it was replaced by another table of the same name"
	case redefined:
		return "a generated column changed"
	case u.Membership != now.Membership:
		return "its publication, its partitions or a composite type changed"
	case !slices.Equal(u.Key, now.Key):
		return "its key changed"
	case u.Capture != 0 && u.Capture == now.Capture:
		return ""
	case !slices.Equal(u.Columns, now.Columns):
		return "its columns changed"
	case u.Storage != now.Storage:
		return "it was rewritten"
	}
	return ""
}

// Same reports whether now is in every way that matters the table that u was.
func (u Upstream) Same(now Upstream) bool {
	u.Capture = 0
	return u.Stale(now) == "" && u.Name() == now.Name() && u.Readable == now.Readable
}
