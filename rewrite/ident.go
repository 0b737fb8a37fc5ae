package rewrite

import (
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// The reserved words cannot be a name unless quoted. They are the keywords that
// pg_get_keywords() puts in categories R and T.
const reserved = `
	all analyse analyze and any array as asc asymmetric authorization binary both case cast
	check collate collation column concurrently constraint create cross current_catalog
	current_date current_role current_schema current_time current_timestamp current_user
	default deferrable desc distinct do else end except false fetch for foreign freeze from
	full grant group having ilike in initially inner intersect into is isnull join lateral
	leading left like limit localtime localtimestamp natural not notnull null offset on
	only or order outer overlaps placing primary references returning right select
	session_user similar some symmetric system_user table tablesample then to trailing true
	union unique user using variadic verbose when where window with`

// The awkward words can be a name, but not everywhere: category C, and a few words
// that begin a clause where a name could stand.
const awkward = `
	between bigint bit boolean char character coalesce dec decimal exists extract float
	greatest grouping inout int integer interval json json_array json_arrayagg json_exists
	json_object json_objectagg json_query json_scalar json_serialize json_table json_value
	least merge_action national nchar none normalize nullif numeric out overlay position
	precision real row setof smallint substring time timestamp treat trim values varchar
	xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi
	xmlroot xmlserialize xmltable
	exclude if watermark`

var reservedWords, quotedWords = wordSet(reserved), wordSet(reserved + awkward)

func wordSet(words string) map[string]bool {
	set := make(map[string]bool)
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// An ident is an identifier in its exact letter case, without quotes.
type ident string

// String returns the identifier as SQL, in quotes if it needs them.
func (id ident) String() string {
	s := string(id)
	if !isSimpleName(s) || slices.ContainsFunc([]byte(s), isUpper) || quotedWords[s] {
		return router.QuoteIdent(s)
	}
	return s
}

// isSimpleName reports whether s matches [A-Za-z_][A-Za-z0-9_]*.
func isSimpleName(s string) bool {
	for i, c := range []byte(s) {
		if c != '_' && !isLetter(c) && (i == 0 || !isDigit(c)) {
			return false
		}
	}
	return s != ""
}

func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

// identList prints with commas between its items.
type identList []ident

func (l identList) String() string { return commaList(l) }

func commaList[T interface{ String() string }](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ", ")
}

// An objectName is a name with as many qualifiers as the client wrote.
type objectName struct {
	database, schema, object ident
}

// String returns the name as SQL.
func (n objectName) String() string {
	text := n.object.String()
	for _, qualifier := range []ident{n.schema, n.database} {
		if qualifier != "" {
			text = qualifier.String() + "." + text
		}
	}
	return text
}

// withObject returns the name of another object in the same schema.
func (n objectName) withObject(object ident) objectName {
	n.object = object
	return n
}

// A literal is text that stays a string constant.
type literal string

// String returns the text as SQL.
func (l literal) String() string { return router.QuoteLiteral(string(l)) }

// A fragment is a run of whole tokens of the client's statement.
type fragment string

// String returns the text.
func (f fragment) String() string { return string(f) }
