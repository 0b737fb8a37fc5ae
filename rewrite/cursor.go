package rewrite

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A cursor walks a run of tokens. It remembers its first failure and is at its
// end from then on, so a caller checks once, after reading everything.
type cursor struct {
	sql    string
	tokens []router.Token
	pos    int
	err    *Error
	// foldsUnicode is true for RisingWave, which lowers the case of every
	// letter in a bare name. PostgreSQL lowers only ASCII.
	foldsUnicode bool
}

// newCursor reads one statement. It fails on an open quote or on brackets that
// do not pair up, so that any group it later skips is whole.
func newCursor(sql string, d router.Dialect) cursor {
	c := cursor{sql: sql, tokens: make([]router.Token, 0, min(len(sql)/4, 1024))}
	var open []byte
	var bad *Error
	for t := range router.Tokens([]byte(sql), d) {
		switch {
		case t.Kind == router.Unterminated || t.Kind == router.Unreadable:
			bad = errorAt(t.Start+1, syntaxError, "unterminated quoted string or comment")
		case t.Kind == router.Operator && len(bytes.Trim(t.Text, ">")) == 0:
			// STRUCT<a STRUCT<b INT>> ends in one token that closes two types.
			for ; len(t.Text) > 1; t.Text, t.Start = t.Text[1:], t.Start+1 {
				c.tokens = append(c.tokens, router.Token{Kind: t.Kind, Text: t.Text[:1], Start: t.Start, End: t.Start + 1})
			}
		case t.Kind != router.Punct:
		case t.Is(";") && len(c.tokens) == 0:
			continue
		case t.Is("("):
			open = append(open, ')')
		case t.Is("["):
			open = append(open, ']')
		case t.Is(")") || t.Is("]"):
			var paired bool
			if open, paired = bytes.CutSuffix(open, t.Text); !paired && bad == nil {
				bad = unexpected(t)
			}
		}
		c.tokens = append(c.tokens, t)
	}
	for len(c.tokens) > 0 && c.tokens[len(c.tokens)-1].Is(";") {
		c.tokens = c.tokens[:len(c.tokens)-1]
	}
	if bad == nil && len(open) > 0 {
		bad = unexpected(c.token(len(c.tokens)))
	}
	if bad != nil {
		c.fail(bad)
	}
	return c
}

func unexpected(t router.Token) *Error {
	if t.Kind == 0 {
		return errorAt(t.Start+1, syntaxError, "syntax error at end of input")
	}
	return errorAt(t.Start+1, syntaxError, `syntax error at or near "%s"`, t.Text)
}

func (c *cursor) fail(err *Error) {
	if c.err == nil {
		c.err = err
	}
	c.pos = len(c.tokens)
}

// expected fails at the next token.
func (c *cursor) expected(what string) {
	c.fail(unexpected(c.peek()).withHint("Expected %s.", what))
}

// token returns the token at an index. Past the end it has no kind.
func (c *cursor) token(i int) router.Token {
	switch {
	case i < len(c.tokens):
		return c.tokens[i]
	case len(c.tokens) == 0:
		return router.Token{}
	}
	return router.Token{Start: c.tokens[len(c.tokens)-1].End}
}

func (c *cursor) peek() router.Token { return c.token(c.pos) }
func (c *cursor) done() bool         { return c.pos >= len(c.tokens) }

// position is that of the next token, for an [Error].
func (c *cursor) position() int { return c.peek().Start + 1 }

func (c *cursor) next() router.Token {
	t := c.peek()
	c.pos = min(c.pos+1, len(c.tokens))
	return t
}

// at reports whether the words come next, in order.
func (c *cursor) at(words ...string) bool {
	for i, word := range words {
		if c.pos+i >= len(c.tokens) || !c.tokens[c.pos+i].Is(word) {
			return false
		}
	}
	return true
}

// atAny reports whether one of the words comes next.
func (c *cursor) atAny(words ...string) bool { return isAny(c.peek(), words...) }

func isAny(t router.Token, words ...string) bool { return slices.ContainsFunc(words, t.Is) }

func (c *cursor) accept(words ...string) bool {
	if !c.at(words...) {
		return false
	}
	c.pos += len(words)
	return true
}

func (c *cursor) expect(words ...string) {
	for _, word := range words {
		if !c.accept(word) {
			c.expected(`"` + strings.ToUpper(word) + `"`)
		}
	}
}

func (c *cursor) expectEnd() {
	if !c.done() {
		c.fail(unexpected(c.peek()))
	}
}

// skip passes one token, or a whole group if the token opens one.
func (c *cursor) skip() {
	switch {
	case c.atAny("(", "["):
		c.skipGroup([]string{"(", "["}, []string{")", "]"})
	case c.at("struct", "<") && c.token(c.pos+3).Kind == router.Word:
		c.pos++
		c.skipGroup([]string{"<"}, []string{">"})
	default:
		c.next()
	}
}

func (c *cursor) skipGroup(openers, closers []string) {
	for depth := 0; !c.done(); {
		if t := c.next(); isAny(t, openers...) {
			depth++
		} else if isAny(t, closers...) {
			depth--
		}
		if depth == 0 {
			return
		}
	}
}

// atItemEnd reports whether the next token ends an item of a list.
func (c *cursor) atItemEnd() bool { return c.done() || c.atAny(",", ")") }

// skipItem passes the rest of an item of a list.
func (c *cursor) skipItem() {
	for !c.atItemEnd() {
		c.skip()
	}
}

// list reads items in parentheses, with commas between them.
func (c *cursor) list(item func()) {
	c.expect("(")
	for more := !c.at(")"); more && !c.done(); more = c.accept(",") {
		item()
	}
	if !c.accept(")") {
		c.expected(`"," or ")"`)
	}
}

// find returns the index at which the words next stand outside any group, or
// -1. It does not move the cursor.
func (c cursor) find(words ...string) int {
	for ; !c.done(); c.skip() {
		if c.at(words...) {
			return c.pos
		}
	}
	return -1
}

// from returns a cursor of its own over the same tokens, at an index.
func (c cursor) from(pos int) *cursor {
	c.pos, c.err = pos, nil
	return &c
}

// atIdent reports whether the next token can be a name.
func (c *cursor) atIdent() bool {
	t := c.peek()
	return t.Kind == router.QuotedIdent && t.Value() != "" && !c.token(c.pos+1).Is("uescape") ||
		t.Kind == router.Word && !reservedWords[t.Value()]
}

func (c *cursor) ident() ident {
	if !c.atIdent() {
		c.expected("a name")
	}
	return c.label()
}

// label reads a name where even a reserved word is one, as after a dot.
func (c *cursor) label() ident {
	if !c.peek().IsIdent() {
		c.expected("a name")
	}
	t := c.next()
	if c.foldsUnicode && t.Kind == router.Word {
		return ident(strings.ToLower(t.Value()))
	}
	return ident(t.Value())
}

// keyword reads any bare word, and returns it in upper case.
func (c *cursor) keyword() string {
	if c.peek().Kind != router.Word {
		c.expected("a keyword")
	}
	return strings.ToUpper(c.next().Value())
}

func (c *cursor) name() objectName {
	n := objectName{object: c.ident()}
	for n.database == "" && c.accept(".") {
		n = objectName{database: n.schema, schema: n.object, object: c.label()}
	}
	return n
}

func (c *cursor) integer() int {
	n, err := strconv.Atoi(string(c.peek().Text))
	if err != nil {
		c.expected("a whole number")
	}
	c.next()
	return n
}

// verbatim returns the tokens from one index up to another as they were typed.
func (c *cursor) verbatim(from, to int) fragment {
	if from >= to {
		return ""
	}
	return fragment(c.sql[c.tokens[from].Start:c.tokens[to-1].End])
}

// tidy is like verbatim, with one space for all white space and comments.
func (c *cursor) tidy(from, to int) fragment {
	var b strings.Builder
	for i := from; i < to; i++ {
		if i > from && c.tokens[i].Start > c.tokens[i-1].End {
			b.WriteByte(' ')
		}
		b.Write(c.tokens[i].Text)
	}
	return fragment(b.String())
}
