package rewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// An option is one item of a WITH list.
type option struct {
	// key is the dotted name in lower case, however it was quoted.
	key   string
	value string
	// text is the whole item as SQL.
	text     string
	position int
}

func (o option) String() string { return o.text }

// setting returns an option whose value is a string constant.
func setting(key, value string) option {
	return option{key: key, value: value, text: key + "=" + router.QuoteLiteral(value)}
}

type options []option

func (o options) String() string { return commaList(o) }

// options reads a list such as (fillfactor = 70, retention.ms = '1000').
func (c *cursor) options() options {
	var list options
	seen := make(map[string]bool)
	c.list(func() {
		start := c.pos
		o := option{position: c.position()}
		if c.peek().Kind == router.String {
			o.key = c.next().Value()
		} else {
			parts := []string{string(c.label())}
			for c.accept(".") {
				parts = append(parts, string(c.label()))
			}
			o.key = strings.Join(parts, ".")
		}
		o.key, o.text = strings.ToLower(o.key), string(c.tidy(start, c.pos))
		if !slices.ContainsFunc(c.tokens[start:c.pos], func(t token) bool { return t.Kind == router.QuotedIdent }) {
			o.text = strings.ToLower(o.text)
		}
		if c.accept("=") {
			o.value, o.text = c.optionValue(o.text)
		} else if !c.atItemEnd() {
			c.expected(`"="`)
		}
		if seen[o.key] {
			c.fail(errorAt(o.position, syntaxError, "option %q is given twice", o.key))
		}
		seen[o.key] = true
		list = append(list, o)
	})
	return list
}

func (c *cursor) optionValue(keyText string) (value, text string) {
	if c.atItemEnd() {
		c.expected("a value")
	}
	start := c.pos
	c.skipItem()
	value = string(c.tidy(start, c.pos))
	text = keyText + "=" + value
	if c.token(start).Kind == router.Operator {
		text = keyText + " = " + value // or the two would be one operator
	}
	if c.pos == start+1 {
		value = c.tokens[start].Value()
	}
	return value, text
}

// withClause reads the next WITH list outside any group, if there is one; in a
// query, WITH is never followed by a parenthesis. It returns the indexes of the
// clause's first token and of the one after it.
func (c *cursor) withClause() (list options, from, to int) {
	from = c.find("with", "(")
	if from < 0 {
		return nil, c.pos, c.pos
	}
	c.pos = from + 1
	list = c.options()
	return list, from, c.pos
}

func (o options) index(key string) int {
	return slices.IndexFunc(o, func(item option) bool { return item.key == key })
}

func (o options) has(key string) bool { return o.index(key) >= 0 }

// get returns an option's value, or "".
func (o options) get(key string) string {
	if i := o.index(key); i >= 0 {
		return o[i].value
	}
	return ""
}

// withPrefix returns the first option whose key starts with one of the
// prefixes.
func (o options) withPrefix(prefixes ...string) (option, bool) {
	for _, item := range o {
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(item.key, p) }) {
			return item, true
		}
	}
	return option{}, false
}

// take removes an option and returns it.
func (o *options) take(key string) (option, bool) {
	i := o.index(key)
	if i < 0 {
		return option{}, false
	}
	item := (*o)[i]
	*o = slices.Delete(slices.Clone(*o), i, i+1)
	return item, true
}

// takeInt removes a numeric option. If there is none it returns fallback.
func (c *cursor) takeInt(o *options, key string, least, most, fallback int) int {
	item, ok := o.take(key)
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(item.value)
	if err != nil || n < least || n > most {
		c.fail(errorAt(item.position, invalidParameterValue, "%s must be a whole number from %d to %d", key, least, most))
	}
	return n
}
