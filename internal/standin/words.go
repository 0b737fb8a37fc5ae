package standin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// words is the unread part of a statement.
type words []router.Token

func scan(sql string) words {
	return slices.DeleteFunc(slices.Collect(router.Tokens([]byte(sql), router.Dialect{})), func(t router.Token) bool { return t.Is(";") })
}

// begins reports whether the phrase, in lower case, comes next.
func (w words) begins(phrase string) bool {
	wanted := strings.Fields(phrase)
	return len(w) >= len(wanted) && slices.EqualFunc(w[:len(wanted)], wanted, router.Token.Is)
}

// eat takes the phrase if it comes next.
func (w *words) eat(phrase string) bool {
	ok := w.begins(phrase)
	if ok {
		*w = (*w)[len(strings.Fields(phrase)):]
	}
	return ok
}

// pop takes one token, and returns its value.
func (w *words) pop() string {
	if len(*w) == 0 {
		return ""
	}
	value := (*w)[0].Value()
	*w = (*w)[1:]
	return value
}

// dotted takes a name such as a.b.c.
func (w *words) dotted() string {
	parts := []string{w.pop()}
	for w.eat(".") {
		parts = append(parts, w.pop())
	}
	return strings.Join(parts, ".")
}

// until takes the tokens before the first of the phrases that is outside
// parentheses, or before an unmatched closing one.
func (w *words) until(phrases ...string) words {
	all, depth := *w, 0
	for ; len(*w) > 0; w.pop() {
		if depth == 0 && (w.begins(")") || slices.ContainsFunc(phrases, w.begins)) {
			break
		}
		if w.begins("(") {
			depth++
		} else if w.begins(")") {
			depth--
		}
	}
	return all[:len(all)-len(*w)]
}

// has reports whether the phrase stands anywhere outside parentheses.
func (w words) has(phrase string) bool {
	w.until(phrase)
	return w.begins(phrase)
}

// options takes a list in parentheses. A secret's value is "secret name".
func (w *words) options() (map[string]string, error) {
	options := make(map[string]string)
	for more := w.eat("("); more; more = w.eat(",") {
		key := w.dotted()
		if _, twice := options[key]; twice || !w.eat("=") {
			return nil, fmt.Errorf("sql parser error: bad option %s", key)
		}
		if w.eat("secret") {
			options[key] = "secret " + w.dotted()
		} else {
			options[key] = w.pop()
		}
	}
	if !w.eat(")") {
		return nil, w.unexpected()
	}
	return options, nil
}

func (w words) unexpected() error {
	return fmt.Errorf("sql parser error: unexpected %q", w.pop())
}
