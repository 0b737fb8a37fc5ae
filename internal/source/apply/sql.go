package apply

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// Settings are those that an Applier's connection needs.
//
// Statistics lag behind a table that grows within one transaction, and a scan
// planned for the small table would make the work quadratic. So each statement
// is written to have one plan only, once these are off.
var Settings = map[string]string{
	"enable_seqscan":    "off",
	"enable_bitmapscan": "off",
	"enable_memoize":    "off",
	"jit":               "off", // a scan that is off but unavoidable looks dear enough to compile
	"plan_cache_mode":   "force_generic_plan",
}

// statements holds a table's SQL. Every value travels as text and is cast by
// the server. A mask has one byte a column: 'u' where the value is unchanged.
type statements struct {
	copyIn string
	// These take one row: its values; its old identity, values and mask; its identity.
	insertOne, updateOne, deleteOne string
	// These take an array a column: values; values; values and masks; identities.
	insertMany, updateMany, updateMasked, deleteMany string
}

// source gives the SQL for a statement's nth value, counting from 1.
type source func(n int) string

func parameter(n int) string { return fmt.Sprintf("$%d::text", n) }
func element(n int) string   { return fmt.Sprintf("u.v%d", n) }

// unnest turns n arrays into rows. In a select list the function streams,
// where in FROM it would store its whole result first.
func unnest(n int) string {
	arrays := make([]string, n)
	for i := range arrays {
		arrays[i] = fmt.Sprintf("unnest($%[1]d::text[]) AS v%[1]d", i+1)
	}
	return "(SELECT " + strings.Join(arrays, ", ") + ") AS u"
}

// values returns a typed expression for each given column, numbering from first.
func (t *Table) values(from source, first int, columns []int) []string {
	values := make([]string, len(columns))
	for i, c := range columns {
		values[i] = from(first+i) + "::" + t.columns[c].Type
	}
	return values
}

func (t *Table) statements() statements {
	all, identity := t.everyColumn(), t.identity()
	width, name := len(all), t.name.String()
	values, old := t.values(element, 1, all), t.values(parameter, 1, identity)
	one := t.matches("t", old)
	if !t.keyed() {
		one = fmt.Sprintf("t.ctid = (%s)", t.find(old))
	}
	s := statements{
		copyIn:     fmt.Sprintf("COPY %s (%s) FROM STDIN", name, t.columns.Names()),
		insertOne:  fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", name, t.columns.Names(), strings.Join(t.values(parameter, 1, all), ", ")),
		insertMany: fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", name, t.columns.Names(), strings.Join(values, ", "), unnest(width)),
		updateOne: fmt.Sprintf("UPDATE ONLY %s t SET %s WHERE %s", name,
			t.assign(all, t.values(parameter, len(identity)+1, all), parameter(len(identity)+width+1)), one),
		deleteOne: fmt.Sprintf("DELETE FROM ONLY %s t WHERE %s", name, one),
	}
	if !t.keyed() {
		s.deleteMany = t.deleteImages()
		return s
	}

	var key []string
	for _, c := range t.key {
		key = append(key, values[c])
	}
	changed := all
	if len(t.key) < width {
		changed = slices.DeleteFunc(t.everyColumn(), func(c int) bool { return slices.Contains(t.key, c) })
	}
	s.updateMany = fmt.Sprintf("UPDATE ONLY %s t SET %s FROM %s", name, t.assign(changed, values, ""), t.join(width, key))
	s.updateMasked = fmt.Sprintf("UPDATE ONLY %s t SET %s FROM %s", name, t.assign(changed, values, element(width+1)), t.join(width+1, key))
	s.deleteMany = fmt.Sprintf("DELETE FROM ONLY %s t USING %s", name, t.join(len(t.key), t.values(element, 1, t.key)))
	return s
}

// join matches each row of the arrays to its row of t by one probe of the key's
// index. Given a plain =, the planner could instead scan the whole index for each.
func (t *Table) join(arrays int, key []string) string {
	if len(key) > 1 { // this costs a second visit to the row
		return fmt.Sprintf("%s, LATERAL (%s) AS found WHERE t.ctid = found.ctid", unnest(arrays), t.find(key))
	}
	return fmt.Sprintf("%[1]s WHERE t.%[2]s %[3]s %[5]s AND t.%[2]s %[4]s %[5]s",
		unnest(arrays), router.QuoteIdent(t.columns[t.key[0]].Name), t.operators[0][atLeast], t.operators[0][atMost], key[0])
}

// assign returns a SET list for the given columns. values holds every column's.
func (t *Table) assign(columns []int, values []string, mask string) string {
	assignments := make([]string, len(columns))
	for i, c := range columns {
		name, value := router.QuoteIdent(t.columns[c].Name), values[c]
		if mask != "" {
			value = fmt.Sprintf("CASE substr(%s, %d, 1) WHEN 'u' THEN t.%s ELSE %s END", mask, c+1, name, value)
		}
		assignments[i] = name + " = " + value
	}
	return strings.Join(assignments, ", ")
}

// find returns a query for the ctid of one row with the given identity.
func (t *Table) find(identity []string) string {
	return fmt.Sprintf("SELECT x.ctid FROM ONLY %s x WHERE %s LIMIT 1", t.name, t.matches("x", identity))
}

// matches returns the condition that the row of an alias has the given identity.
func (t *Table) matches(alias string, identity []string) string {
	if !t.keyed() {
		return t.storedImage(alias) + " = " + image(identity)
	}
	tests := make([]string, len(t.key))
	for i, c := range t.key {
		tests[i] = fmt.Sprintf("%s.%s %s %s", alias, router.QuoteIdent(t.columns[c].Name), t.operators[i][equal], identity[i])
	}
	return strings.Join(tests, " AND ")
}

// image is a row as text. Unlike =, it suits types such as json that have no
// equality, matches NULL with NULL, and tells 1.0 from 1.00.
func image(values []string) string { return "ROW(" + strings.Join(values, ", ") + ")::text" }

func (t *Table) storedImage(alias string) string {
	return image([]string{t.columns.Join(", ", func(_ int, name string) string { return alias + "." + name })})
}

// deleteImages deletes, in one scan, as many twins of each row as are given.
// IS TRUE makes the IN a hashed test rather than a join for the planner to order.
func (t *Table) deleteImages() string {
	return fmt.Sprintf(`WITH gone AS (SELECT %[1]s AS image FROM %[2]s)
		DELETE FROM ONLY %[3]s WHERE ctid = ANY (ARRAY(
			SELECT unnest((array_agg(id) FILTER (WHERE id IS NOT NULL))[:count(*) FILTER (WHERE id IS NULL)])
			FROM (SELECT x.ctid, %[4]s FROM ONLY %[3]s x WHERE (%[4]s IN (SELECT image FROM gone)) IS TRUE
				UNION ALL SELECT NULL, image FROM gone) AS twins (id, image)
			GROUP BY image))`,
		image(t.values(element, 1, t.everyColumn())), unnest(len(t.columns)), t.name, t.storedImage("x"))
}
