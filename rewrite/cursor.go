package rewrite

import (
	"strconv"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A cursor walks a run of tokens. It remembers its first failure and is at its
// end from then on, so a caller checks once, after reading everything.
type cursor struct {
	sql    string
	tokens []token
	pos    int
	err    *Error
	// foldsUnicode is true for RisingWave, which lowers the case of every
	// letter in a bare name. PostgreSQL lowers only ASCII.
	foldsUnicode bool
}

// newCursor reads one statement. It fails on an open quote or on brackets that
// do not pair up, so that any group it later skips is whole.
func newCursor(sql string, d router.Dialect) cursor {
	c := cursor{sql: sql}
	var err *Error
	if c.tokens, err = tokenize(sql, d); err != nil {
		c.fail(err)
	}
	return c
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
func (c *cursor) token(i int) *token {
	if i < len(c.tokens) {
		return &c.tokens[i]
	}
	return endOf(c.tokens)
}

func (c *cursor) peek() *token { return c.token(c.pos) }
func (c *cursor) done() bool   { return c.pos >= len(c.tokens) }

// position is that of the next token, for an [Error].
func (c *cursor) position() int { return c.peek().Start + 1 }

func (c *cursor) next() *token {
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
	if !c.at("struct", "<") || c.token(c.pos+3).Kind != router.Word {
		c.pos = min(c.pos+1+int(c.peek().encloses), len(c.tokens))
		return
	}
	c.pos += 2
	for depth := 1; depth > 0 && !c.done(); {
		if t := c.next(); t.Is("<") {
			depth++
		} else if t.Is(">") {
			depth--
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
	if !c.peek().isIdent() || c.peek().Value() == "" {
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
	n, err := strconv.Atoi(c.peek().Text)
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
	return fragment(c.sql[c.tokens[from].Start:c.tokens[to-1].end()])
}

// tidy is like verbatim, with one space for all white space and comments.
func (c *cursor) tidy(from, to int) fragment {
	var b strings.Builder
	for i := from; i < to; i++ {
		if i > from && c.tokens[i].Start > c.tokens[i-1].end() {
			b.WriteByte(' ')
		}
		b.WriteString(c.tokens[i].Text)
	}
	return fragment(b.String())
}
