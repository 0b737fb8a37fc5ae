package rewrite

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
)

// A sqlTemplate is a text/template that quotes each value to suit the place
// where it lands, as html/template does. An action prints only a placeholder.
// The lexer then shows what token each placeholder is in, and since that text
// is wholly the rule's own, no value can change how it is read.
type sqlTemplate struct {
	template *template.Template
}

var templateFuncs = template.FuncMap{"ident": asIdent, "literal": asLiteral, "hole": hole}

// toHole is the command that ends every pipeline that prints.
var toHole = template.Must(template.New("").Funcs(templateFuncs).Parse("{{hole $}}")).Root.Nodes[0].(*parse.ActionNode).Pipe.Cmds[0]

// partNames lists what a template can ask of its dot.
var partNames = func() (names []string) {
	for method := range reflect.TypeFor[*templateData]().Methods() {
		names = append(names, method.Name)
	}
	return names
}()

// knownKeys holds the parts that are maps, for their keys.
type knownKeys map[string]map[string]string

// parseTemplate returns nil for an empty text.
func parseTemplate(name, text string, known knownKeys) (*sqlTemplate, error) {
	if text == "" {
		return nil, nil
	}
	t, err := template.New(name).Funcs(templateFuncs).Option("missingkey=error").Parse(text)
	if err != nil {
		return nil, err
	}
	if len(t.Templates()) > 1 {
		return nil, errors.New("expected no nested template definitions")
	}
	w := treeWalker{known: known}
	w.list(t.Root, true)
	return &sqlTemplate{t}, w.err
}

// A treeWalker pipes every action that prints into hole. On its way it finds a
// misspelt name, which text/template would not until a statement ran into it.
type treeWalker struct {
	known knownKeys
	err   error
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
				node.Pipe.Cmds = append(node.Pipe.Cmds, toHole)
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
	if !slices.Contains(partNames, path[0]) {
		return fmt.Errorf("expected one of .%s, found .%s", strings.Join(partNames, ", ."), path[0])
	}
	keys, isMap := w.known[path[0]]
	if !isMap || len(path) == 1 {
		return nil
	}
	if _, found := keys[path[1]]; !found {
		names := slices.Sorted(maps.Keys(keys))
		return fmt.Errorf("expected one of the names in .%s (%s), found %q", path[0], strings.Join(names, ", "), path[1])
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
	if t == nil {
		return "", nil
	}
	var skeleton strings.Builder
	if err := t.template.Execute(&skeleton, d); err != nil {
		return "", err
	}
	f := filler{holes: d.holes, dialect: d.req.Dialect, cutsNames: !d.rewriter.isRisingWave(d.target().Server)}
	sql := f.code(skeleton.String())
	return sql, f.err
}
