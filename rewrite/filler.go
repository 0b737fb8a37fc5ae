package rewrite

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

var placeholder = regexp.MustCompile(`__pgshunt_hole_(\d+)__`)

// A filler puts values in place of their placeholders.
type filler struct {
	holes   []fmt.Stringer
	dialect router.Dialect
	// cutsNames is true for PostgreSQL, which keeps only the start of a long name.
	cutsNames bool
	err       error
}

func (f *filler) replace(text string, with func(fmt.Stringer) string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		i, err := strconv.Atoi(placeholder.FindStringSubmatch(match)[1])
		if err != nil || i >= len(f.holes) {
			return match
		}
		return with(f.holes[i])
	})
}

// code fills a text that is SQL.
func (f *filler) code(skeleton string) string {
	var b strings.Builder
	// Between tokens a placeholder is in a comment, which a value could end.
	gap := func(text string) { b.WriteString(f.replace(text, func(fmt.Stringer) string { return "" })) }
	end := 0
	for t := range router.Tokens([]byte(skeleton), f.dialect) {
		afterString := strings.HasSuffix(b.String(), "'")
		gap(skeleton[end:t.Start])
		text := string(t.Text)
		if placeholder.Match(t.Text) {
			text = f.token(t)
		}
		if afterString && strings.HasPrefix(text, "'") {
			b.WriteString("/**/") // or a line break would join the two strings
		}
		b.WriteString(text)
		end = t.End
	}
	gap(skeleton[end:])
	return b.String()
}

func (f *filler) token(t router.Token) string {
	switch {
	case t.Kind == router.String && t.Text[0] == '$':
		body := f.code(t.Value()) // the body of a function or of DO
		tag := "$pgshunt$"
		for n := 0; strings.Contains(body+"$", tag); n++ {
			tag = "$pgshunt" + strconv.Itoa(n) + "$"
		}
		return tag + body + tag
	case t.Kind == router.String:
		return f.dialect.QuoteLiteral(f.replace(t.Value(), bare))
	case t.Kind == router.QuotedIdent:
		return f.joinName(t.Value()).String()
	case t.Kind == router.Unterminated || t.Kind == router.Unreadable:
		return string(t.Text) // the step is refused, so it needs no values
	}

	text, joinsName := string(t.Text), false
	alone := placeholder.FindString(text) == text
	filled := f.replace(text, func(value fmt.Stringer) string {
		switch v := value.(type) {
		case trusted:
			return string(v)
		case ident, objectName:
			joinsName = !alone
		case literal:
			joinsName = !alone
			return f.dialect.QuoteLiteral(string(v))
		}
		if alone {
			return value.String()
		}
		return " " + value.String() + " "
	})
	if joinsName {
		return f.joinName(t.Value()).String()
	}
	return filled
}

// joinName makes one name of a word such as {{.Name}}_audit, in the schema of
// the name that it holds.
func (f *filler) joinName(text string) objectName {
	var name objectName
	var longest string
	object := f.replace(text, func(value fmt.Stringer) string {
		part := bare(value)
		if n, ok := value.(objectName); ok {
			name, part = n, string(n.object)
		}
		if len(part) > len(longest) {
			longest = part
		}
		return part
	})
	if f.cutsNames && object != longest && cutName(object) == cutName(longest) {
		// DROP TABLE {{.Name}}_log would drop the client's own table.
		f.err = errorAt(0, nameTooLong, "the server would cut the name %q back to %q", object, cutName(longest)).
			withHint("Use a shorter name.")
	}
	return name.withObject(ident(object))
}

// cutName returns as much of a name as PostgreSQL keeps.
func cutName(name string) string {
	token, _ := router.NewLexer([]byte(router.QuoteIdent(name)), router.Dialect{}).Next()
	return token.Name()
}
