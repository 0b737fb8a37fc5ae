package rewrite

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/pgshunt/pgshunt/router"
)

// A sqlTemplate is a text/template that quotes each value to suit the place
// where it lands, as html/template does. An action prints only a placeholder.
// The lexer then shows what token each placeholder is in, and since that text
// is wholly the rule's own, no value can change how it is read.
type sqlTemplate struct {
	template *template.Template
}

var templateFuncs = template.FuncMap{"ident": asIdent, "literal": asLiteral, "hole": hole}

var placeholder = regexp.MustCompile(`__pgshunt_hole_(\d+)__`)

// parseTemplate compiles a template. For the parts that are maps, known lists
// the keys.
func parseTemplate(name, text string, known map[string][]string) (*sqlTemplate, error) {
	t, err := template.New(name).Funcs(templateFuncs).Option("missingkey=error").Parse(text)
	if err != nil {
		return nil, err
	}
	if len(t.Templates()) > 1 {
		return nil, errors.New("expected no nested template definitions")
	}
	model := template.Must(template.New(name).Funcs(templateFuncs).Parse("{{hole $}}"))
	w := treeWalker{toHole: model.Root.Nodes[0].(*parse.ActionNode).Pipe.Cmds[0], known: known}
	w.list(t.Root, true)
	return &sqlTemplate{t}, w.err
}

// A treeWalker pipes every action that prints into hole. On its way it finds a
// misspelt name, which text/template would not until a statement ran into it.
type treeWalker struct {
	toHole *parse.CommandNode
	known  map[string][]string
	err    error
}

func (w *treeWalker) list(list *parse.ListNode, dotIsStatement bool) {
	if list == nil {
		return
	}
	branch := func(b *parse.BranchNode, keepsDot bool) {
		w.pipe(b.Pipe, dotIsStatement)
		w.list(b.List, dotIsStatement && keepsDot)
		w.list(b.ElseList, dotIsStatement)
	}
	for _, node := range list.Nodes {
		switch node := node.(type) {
		case *parse.ActionNode:
			w.pipe(node.Pipe, dotIsStatement)
			if len(node.Pipe.Decl) == 0 {
				node.Pipe.Cmds = append(node.Pipe.Cmds, w.toHole)
			}
		case *parse.IfNode:
			branch(&node.BranchNode, true)
		case *parse.RangeNode:
			branch(&node.BranchNode, false)
		case *parse.WithNode:
			branch(&node.BranchNode, false)
		}
	}
}

func (w *treeWalker) pipe(pipe *parse.PipeNode, dotIsStatement bool) {
	for _, command := range pipe.Cmds {
		for _, arg := range command.Args {
			if inner, ok := arg.(*parse.PipeNode); ok {
				w.pipe(inner, dotIsStatement)
			} else if field, ok := arg.(*parse.FieldNode); ok && dotIsStatement && w.err == nil {
				w.err = w.check(field.Ident)
			}
		}
	}
}

func (w *treeWalker) check(path []string) error {
	var parts []string
	for method := range reflect.TypeFor[*templateData]().Methods() {
		parts = append(parts, method.Name)
	}
	if !slices.Contains(parts, path[0]) {
		return fmt.Errorf("expected one of .%s, found .%s", strings.Join(parts, ", ."), path[0])
	}
	if keys, isMap := w.known[path[0]]; isMap && len(path) > 1 && !slices.Contains(keys, path[1]) {
		return fmt.Errorf("expected one of the names in .%s (%s), found %q", path[0], strings.Join(keys, ", "), path[1])
	}
	return nil
}

// trusted is text from the configuration, which outside quotes is SQL.
type trusted string

func (t trusted) String() string { return string(t) }

const null = fragment("NULL")

// typed sorts a template's value, which can be of any type, by how it prints.
func typed(value any) (fmt.Stringer, error) {
	switch v := value.(type) {
	case nil:
		return null, nil
	case *objectName:
		if v == nil {
			return nil, errNoName
		}
		return *v, nil
	case fmt.Stringer:
		return v, nil
	case string, int, bool, float64:
		return trusted(fmt.Sprint(v)), nil
	}
	return nil, fmt.Errorf("a value of type %T cannot be printed", value)
}

// bare returns a value as it stands inside quotes. A qualified name stays SQL,
// as '"My Table"'::regclass needs it.
func bare(value fmt.Stringer) string {
	switch v := value.(type) {
	case ident:
		return string(v)
	case literal:
		return string(v)
	}
	return value.String()
}

func asIdent(value any) (fmt.Stringer, error) {
	v, err := typed(value)
	if _, isName := v.(objectName); isName || err != nil {
		return v, err
	}
	return ident(bare(v)), nil
}

func asLiteral(value any) (fmt.Stringer, error) {
	v, err := typed(value)
	if value == nil || err != nil {
		return v, err
	}
	return literal(bare(v)), nil
}

func hole(d *templateData, value any) (string, error) {
	v, err := typed(value)
	d.holes = append(d.holes, v)
	return "__pgshunt_hole_" + strconv.Itoa(len(d.holes)-1) + "__", err
}

func (t *sqlTemplate) render(d *templateData) (string, error) {
	var skeleton strings.Builder
	if err := t.template.Execute(&skeleton, d); err != nil {
		return "", err
	}
	return filler{d.holes, d.req.Dialect}.code(skeleton.String()), nil
}

// A filler puts values in place of their placeholders.
type filler struct {
	holes   []fmt.Stringer
	dialect router.Dialect
}

func (f filler) replace(text string, with func(fmt.Stringer) string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		i, err := strconv.Atoi(placeholder.FindStringSubmatch(match)[1])
		if err != nil || i >= len(f.holes) {
			return match
		}
		return with(f.holes[i])
	})
}

// code fills a text that is SQL.
func (f filler) code(skeleton string) string {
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

func (f filler) token(t router.Token) string {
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
func (f filler) joinName(text string) objectName {
	var name objectName
	object := f.replace(text, func(value fmt.Stringer) string {
		if n, ok := value.(objectName); ok {
			name = n
			return string(n.object)
		}
		return bare(value)
	})
	return name.withObject(ident(object))
}
