package table

import (
	"fmt"
	"slices"

	"github.com/pgshunt/pgshunt/router"
)

// Rules holds the numbers of the columns that are cast to text or left out. A
// rule thus stays with its column through a rename.
type Rules struct {
	Text    []int16 `json:"text,omitempty"`
	Exclude []int16 `json:"exclude,omitempty"`
}

// Renumber carries the rules over, by name, to a table that replaces another.
func (r Rules) Renumber(from, to Columns) Rules {
	return Rules{Text: renumber(r.Text, from, to), Exclude: renumber(r.Exclude, from, to)}
}

func renumber(numbers []int16, from, to Columns) (renumbered []int16) {
	for _, number := range numbers {
		old, _ := from.ByNumber(number)
		if c, ok := to.ByName(old.Name); ok {
			renumbered = append(renumbered, c.Number)
		}
	}
	return renumbered
}

// Shape is the columns and primary key of a copy.
type Shape struct {
	Columns Columns `json:"columns"`
	Key     []int16 `json:"key,omitempty"`
}

// Shape returns the shape of a copy of u, or says why there can be none.
func (u Upstream) Shape(rules Rules) (Shape, error) {
	var s Shape
	for _, c := range u.Published() {
		if slices.Contains(rules.Text, c.Number) {
			c.Type, c.TypeOID, c.TypeModifier = "text", 0, 0
		}
		if !slices.Contains(rules.Exclude, c.Number) {
			s.Columns = append(s.Columns, c)
		}
	}
	written := s.Columns.Written()
	if len(written) == 0 {
		return Shape{}, fmt.Errorf("table %s has no column to copy", u.Name())
	}
	for _, number := range u.Key {
		if _, ok := written.ByNumber(number); ok {
			continue
		}
		if u.Identity == IdentityFull {
			return s, nil // whole rows identify themselves
		}
		c, _ := u.Columns.ByNumber(number)
		return Shape{}, fmt.Errorf("column %s of %s is part of the key, so it cannot be excluded, unpublished or generated",
			router.QuoteIdent(c.Name), u.Name())
	}
	s.Key = u.Key
	return s, nil
}

// KeyColumns returns the columns of the primary key, in its order.
func (s Shape) KeyColumns() (key Columns) {
	for _, number := range s.Key {
		c, _ := s.Columns.ByNumber(number)
		key = append(key, c)
	}
	return key
}

// Renumber matches the shape's columns, by name, to those of a table that
// replaces its upstream. A column that has no match gets a number none has.
func (s Shape) Renumber(to Columns) Shape {
	columns := slices.Clone(s.Columns)
	for i, c := range columns {
		columns[i].Number = int16(-1 - i)
		if match, ok := to.ByName(c.Name); ok {
			columns[i].Number = match.Number
		}
	}
	return Shape{Columns: columns, Key: renumber(s.Key, s.Columns, columns)}
}

func (c Column) definition() string {
	definition := router.QuoteIdent(c.Name) + " " + c.Type
	if c.Generated != "" {
		definition += " GENERATED ALWAYS AS (" + c.Generated + ") STORED"
	}
	return definition
}

// Definition returns the column list for CREATE TABLE, without the key.
func (s Shape) Definition() string {
	return "(" + s.Columns.Join(", ", func(i int, _ string) string { return s.Columns[i].definition() }) + ")"
}

// AddKey returns the statement that gives a table the shape's key. A table with
// none logs whole rows, so that it can be published in its turn.
func (s Shape) AddKey(name Name) string {
	if len(s.Key) == 0 {
		return "ALTER TABLE " + name.String() + " REPLICA IDENTITY FULL"
	}
	return "ALTER TABLE " + name.String() + " ADD PRIMARY KEY (" + s.KeyColumns().Names() + "), REPLICA IDENTITY DEFAULT"
}

// Alteration turns a table of one shape into one of another, keys aside.
type Alteration struct {
	Name     Name
	From, To Shape
	// Empty says that the table has no rows, so any type can replace any other.
	Empty bool
	// Fill holds the value, as text, that existing rows get in an added column.
	Fill map[int16]string
}

// Statements returns the statements to run, in order. Columns are matched by
// number, so that a renamed one keeps its indexes and views.
func (a Alteration) Statements() (statements []string) {
	alter := func(format string, args ...any) {
		statements = append(statements, "ALTER TABLE "+a.Name.String()+" "+fmt.Sprintf(format, args...))
	}
	quote := router.QuoteIdent
	kept, dropped := a.sort()
	for _, c := range dropped {
		alter("DROP COLUMN %s", quote(c.Name))
	}
	// Going by way of a spare name lets two columns trade theirs.
	for _, c := range kept {
		if to, _ := a.To.Columns.ByNumber(c.Number); to.Name != c.Name {
			alter("RENAME COLUMN %s TO pgshunt_renaming_%d", quote(c.Name), c.Number)
		}
	}
	for _, c := range kept {
		to, _ := a.To.Columns.ByNumber(c.Number)
		if to.Name != c.Name {
			alter("RENAME COLUMN pgshunt_renaming_%d TO %s", c.Number, quote(to.Name))
		}
		if to.Type != c.Type && a.Empty {
			alter("ALTER COLUMN %s TYPE %s USING NULL", quote(to.Name), to.Type)
		} else if to.Type != c.Type {
			alter("ALTER COLUMN %[1]s TYPE %[2]s USING %[1]s::%[2]s", quote(to.Name), to.Type)
		}
	}
	for _, c := range a.To.Columns {
		if _, ok := kept.ByNumber(c.Number); ok {
			continue
		}
		if value, ok := a.Fill[c.Number]; ok {
			alter("ADD COLUMN %s DEFAULT %s", c.definition(), router.QuoteLiteral(value))
			alter("ALTER COLUMN %s DROP DEFAULT", quote(c.Name))
		} else if c.Generated == "" {
			alter("ADD COLUMN %s DEFAULT NULL", c.definition()) // not its domain's default
		} else {
			alter("ADD COLUMN %s", c.definition())
		}
	}
	return statements
}

// sort divides the old columns into those that stay and those that go, with the
// generated ones first, since they depend on the others.
func (a Alteration) sort() (kept, dropped Columns) {
	retyped := slices.ContainsFunc(a.From.Columns, func(c Column) bool {
		to, ok := a.To.Columns.ByNumber(c.Number)
		return ok && to.Type != c.Type
	})
	for _, c := range a.From.Columns {
		to, ok := a.To.Columns.ByNumber(c.Number)
		switch {
		case c.Generated != "" && (!ok || to.Generated != c.Generated || retyped):
			dropped = slices.Insert(dropped, 0, c)
		case !ok || to.Generated != c.Generated:
			dropped = append(dropped, c)
		default:
			kept = append(kept, c)
		}
	}
	return kept, dropped
}
