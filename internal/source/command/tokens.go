package command

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/router"
)

// parser is a cursor over a text's tokens. It remembers its first failure, and
// from then on accepts nothing, so the grammar need not check each step.
type parser struct {
	sql   []byte
	lexer router.Lexer
	token router.Token // of no Kind at the end of the text
	err   *pgconn.PgError
}

func newParser(sql string, dialect router.Dialect) *parser {
	p := &parser{sql: []byte(sql)}
	p.lexer = *router.NewLexer(p.sql, dialect)
	p.advance()
	return p
}

func (p *parser) advance() {
	var ok bool
	if p.token, ok = p.lexer.Next(); !ok {
		p.token = router.Token{Start: len(p.sql)}
	}
}

func (p *parser) atEnd() bool { return p.token.Kind == 0 }

// accept consumes the given space-separated words if they all come next.
func (p *parser) accept(words string) bool {
	if p.err != nil {
		return false
	}
	ahead := *p
	for word := range strings.FieldsSeq(words) {
		if !ahead.token.Is(word) {
			return false
		}
		ahead.advance()
	}
	*p = ahead
	return true
}

func (p *parser) expect(words string) {
	if !p.accept(words) {
		p.expected(words)
	}
}

// expected fails at the current token. It never quotes the token, which may be
// a misplaced password; the position lets the client point at it.
func (p *parser) expected(what string) {
	p.fail(pgerr.SyntaxError, "syntax error: expected "+what)
}

func (p *parser) fail(sqlstate, message string) {
	if p.err == nil {
		p.err = pgerr.New(sqlstate, message, "")
		p.err.Position = int32(utf8.RuneCount(p.sql[:p.token.Start]) + 1)
	}
}

// take consumes the current token, whose value is given, if it is wanted.
func (p *parser) take(wanted bool, value, what string) string {
	switch {
	case !wanted:
		p.expected(what)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		p.fail(pgerr.InvalidParameterValue, fmt.Sprintf("%s must be UTF-8 text: set client_encoding to UTF8", what))
	}
	if p.err != nil {
		return ""
	}
	p.advance()
	return value
}

func (p *parser) ident(what string) string {
	name := p.token.Name()
	return p.take(p.token.IsIdent() && name != "", name, what)
}

// optionValue reads a string, or a name where that is what people also write.
func (p *parser) optionValue(what string) string {
	p.accept("=")
	if p.token.IsIdent() {
		return p.ident(what)
	}
	return p.literal(what)
}

func (p *parser) literal(what string) string {
	return p.take(p.token.Kind == router.String, p.token.Value(), what+" in single quotes")
}

// list calls item for each of one or more items separated by commas.
func (p *parser) list(item func()) {
	for item(); p.accept(","); {
		item()
	}
}

func (p *parser) parenthesized(item func()) {
	p.expect("(")
	p.list(item)
	if !p.accept(")") {
		p.expected("a comma or )")
	}
}
