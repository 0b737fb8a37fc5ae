package router

import (
	"bytes"
	"iter"
)

const (
	// maxDollarTag bounds the tag in $tag$, which a Stream has to remember.
	maxDollarTag = 128
	// maxOperator is one more than the longest operator the server accepts.
	maxOperator = 64
	// lookahead is how far past its position the lexer may have to look.
	lookahead = maxDollarTag + 4
)

// A mode says what the lexer is in the middle of.
type mode uint8

const (
	between  mode = iota
	complete      // a short token, read whole when it was opened
	inWord
	inInteger
	inFraction
	inDigits // an exponent or a parameter's number
	inHex
	inQuotedIdent
	inString
	afterString        // the string goes on if a newline and a quote follow
	afterStringComment // in a -- comment there
	afterStringNewline // the string goes on if a quote follows
	inDollarString
	inLineComment
	inBlockComment
	inRemainder // nothing more can be told apart
)

// A Lexer splits SQL into tokens by PostgreSQL's rules. It leaves out white
// space and comments, and does not allocate. Copy a Lexer to look ahead.
type Lexer struct {
	dialect Dialect
	src     []byte
	pos     int

	// For a Stream, src is a window on the text. While more may follow, limit
	// lies lookahead bytes short of the window's end, so that every decision
	// made before limit is final and can be resumed from mode.
	base  int // offset of src in the text
	limit int
	more  bool

	// The token in progress.
	mode       mode
	kind       Kind
	escapes    bool   // backslash escapes the next character
	start, end int    // offsets in the text
	depth      int    // of nested comments
	tag        []byte // closes the dollar quote
}

// NewLexer returns a lexer over the whole of sql.
func NewLexer(sql []byte, d Dialect) *Lexer {
	return &Lexer{dialect: d, src: sql, limit: len(sql)}
}

// Tokens returns the tokens of sql in order.
func Tokens(sql []byte, d Dialect) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		l := NewLexer(sql, d)
		for {
			if token, ok := l.Next(); !ok || !yield(token) {
				return
			}
		}
	}
}

// Next returns the next token, or false at the end of the text.
func (l *Lexer) Next() (token Token, ok bool) {
	ok = l.read(&token)
	return token, ok
}

// read is Next in place, which saves copying a token that is passed around.
func (l *Lexer) read(t *Token) bool {
	for (l.mode != between || l.open()) && l.advance() {
		if l.kind != comment {
			from, to := max(l.start-l.base, 0), max(l.end-l.base, 0)
			t.Kind, t.Start, t.End, t.Text = l.kind, l.start, l.end, l.src[from:to:to]
			t.escapes, t.encoding = l.escapes, l.dialect.Encoding
			return true
		}
	}
	return false
}

// peek returns the byte n past the position, or zero past the end.
func (l *Lexer) peek(n int) byte {
	if i := l.pos + n; i < len(l.src) {
		return l.src[i]
	}
	return 0
}

func (l *Lexer) peekIs(n int, class uint8) bool { return classes[l.peek(n)]&class != 0 }

func (l *Lexer) atComment(n int) bool {
	c := l.peek(n)
	return c == '-' && l.peek(n+1) == '-' || c == '/' && l.peek(n+1) == '*'
}

// enter begins a token whose first n bytes are understood.
func (l *Lexer) enter(kind Kind, m mode, n int) {
	l.kind, l.mode = kind, m
	l.pos += n
}

// open skips white space and begins the next token or comment, if there is one.
func (l *Lexer) open() bool {
	for l.pos < l.limit && classes[l.src[l.pos]]&space != 0 {
		l.pos++
	}
	if l.pos >= l.limit {
		return false
	}
	l.start, l.escapes = l.base+l.pos, false
	switch c := l.src[l.pos]; {
	case classes[c]&wordStart != 0:
		l.openWord(lower(c))
	case c == '0' && isRadix(l.peek(1)) && (l.peekIs(2, hexDigit) || l.peek(2) == '_'):
		l.enter(Number, inHex, 2)
	case classes[c]&digit != 0:
		l.enter(Number, inInteger, 1)
	case c == '\'':
		l.escapes = l.dialect.BackslashEscapes
		l.enter(String, inString, 1)
	case c == '"':
		l.enter(QuotedIdent, inQuotedIdent, 1)
	case c == '$':
		l.openDollar()
	case c == '-' && l.peek(1) == '-':
		l.enter(comment, inLineComment, 2)
	case c == '/' && l.peek(1) == '*':
		l.depth = 1
		l.enter(comment, inBlockComment, 2)
	case classes[c]&operatorPart != 0:
		l.enter(Operator, complete, l.operatorLen())
	case c == '.' && l.peekIs(1, digit):
		l.enter(Number, inFraction, 1)
	case c == ':' && l.peek(1) == ':':
		l.enter(Punct, complete, 2)
	default:
		l.enter(Punct, complete, 1)
	}
	return true
}

func isRadix(c byte) bool {
	c = lower(c)
	return c == 'x' || c == 'o' || c == 'b'
}

// openWord begins a word, or a quoted token with a prefix such as E.
func (l *Lexer) openWord(first byte) {
	switch next := l.peek(1); {
	case next == '\'' && (first == 'e' || first == 'n' || first == 'b' || first == 'x'):
		l.escapes = first == 'e' || first == 'n' && l.dialect.BackslashEscapes
		l.enter(String, inString, 2)
	case next == '&' && first == 'u' && l.peek(2) == '\'':
		l.enter(String, inString, 3)
	case next == '&' && first == 'u' && l.peek(2) == '"':
		l.enter(QuotedIdent, inQuotedIdent, 3)
	default:
		l.enter(Word, inWord, 0)
	}
}

func (l *Lexer) openDollar() {
	if l.peekIs(1, digit) {
		l.enter(Param, inDigits, 2)
		return
	}
	n := 1
	for n <= maxDollarTag+1 && l.peek(n) != '$' && l.peekIs(n, wordPart) {
		n += l.dialect.Encoding.width(l.peek(n))
	}
	switch {
	case n > maxDollarTag+1:
		l.enter(Unreadable, inRemainder, 1)
	case l.peek(n) == '$':
		l.tag = l.src[l.pos : l.pos+n+1]
		l.enter(String, inDollarString, n+1)
	default:
		l.enter(Punct, complete, 1)
	}
}

// operatorLen measures the operator at the position. One made of the SQL
// standard's characters cannot end in + or -, so that a=-1 compares with -1.
func (l *Lexer) operatorLen() int {
	n, trimmed, standard := 0, 1, true
	for ; n < maxOperator && l.peekIs(n, operatorPart) && !l.atComment(n); n++ {
		switch l.peek(n) {
		case '+', '-':
		case '*', '/', '<', '>', '=':
			trimmed = n + 1
		default:
			standard = false
		}
	}
	if standard {
		return trimmed
	}
	return n
}

// advance reads on to the end of the open token. It returns false if that lies
// beyond the window.
func (l *Lexer) advance() bool {
	var closed bool
	switch l.mode {
	case between, complete:
		closed = true
	case inWord:
		closed = l.word()
	case inInteger, inFraction, inDigits, inHex:
		closed = l.number()
	case inQuotedIdent:
		closed = l.closeQuote('"')
	case inString, afterString, afterStringComment, afterStringNewline:
		closed = l.quotedString()
	case inDollarString:
		closed = l.dollarString()
	case inLineComment:
		closed = l.restOfLine()
	case inBlockComment:
		closed = l.blockComment()
	case inRemainder:
		l.pos = len(l.src)
	}
	if !closed {
		if l.more {
			return false
		}
		l.pos = len(l.src)
		if l.mode == inQuotedIdent || l.mode == inString || l.mode == inDollarString || l.mode == inBlockComment {
			l.kind = Unterminated
		}
	}
	if l.mode < afterString || l.mode > afterStringNewline {
		l.end = l.base + l.pos
	}
	l.mode = between
	return true
}

func (l *Lexer) word() bool {
	src, pos, encoding := l.src[:l.limit], l.pos, l.dialect.Encoding
	for pos < len(src) && classes[src[pos]]&wordPart != 0 {
		pos += encoding.width(src[pos])
	}
	l.pos = pos
	return pos < len(src)
}

func (l *Lexer) number() bool {
	digits := uint8(digit)
	if l.mode == inHex {
		digits = hexDigit
	}
	for ; l.pos < l.limit; l.pos++ {
		switch c := l.src[l.pos]; {
		case classes[c]&digits != 0, c == '_' && l.peekIs(1, digits):
		case c == '.' && l.mode == inInteger:
			l.mode = inFraction
		case lower(c) == 'e' && l.mode <= inFraction && l.atExponent():
			l.mode = inDigits
			l.pos++
		default:
			return true
		}
	}
	return false
}

func (l *Lexer) atExponent() bool {
	sign := l.peek(1)
	return l.peekIs(1, digit) || (sign == '+' || sign == '-') && l.peekIs(2, digit)
}

// closeQuote moves past the next quote that is neither doubled nor escaped.
func (l *Lexer) closeQuote(quote byte) bool {
	for l.seekQuote(quote) {
		if l.peek(1) != quote {
			l.pos++
			return true
		}
		l.pos += 2
	}
	return false
}

// seekQuote moves to the next quote that no backslash escapes.
func (l *Lexer) seekQuote(quote byte) bool {
	if l.escapes && l.dialect.Encoding.HidesASCII() {
		for l.pos < l.limit && l.src[l.pos] != quote {
			if l.src[l.pos] == '\\' {
				l.pos++
			}
			l.pos += l.dialect.Encoding.width(l.peek(0))
		}
		return l.pos < l.limit
	}
	for l.pos < l.limit {
		body := l.src[l.pos:l.limit]
		if i := bytes.IndexByte(body, quote); i >= 0 {
			body = body[:i]
		}
		l.pos += len(body)
		if !l.escapes || (len(body)-len(bytes.TrimRight(body, `\`)))%2 == 0 {
			break
		}
		l.pos++
	}
	return l.pos < l.limit
}

// quotedString reads a string and its continuations: two strings with a newline
// between them are one, and the second has the escapes of the first.
func (l *Lexer) quotedString() bool {
	for l.pos < l.limit {
		switch c := l.src[l.pos]; {
		case l.mode == inString:
			if l.closeQuote('\'') {
				l.mode, l.end = afterString, l.base+l.pos
			}
		case l.mode == afterStringComment:
			if l.restOfLine() {
				l.mode = afterStringNewline
			}
		case c == '\n' || c == '\r':
			l.enter(String, afterStringNewline, 1)
		case classes[c]&space != 0:
			l.pos++
		case c == '-' && l.peek(1) == '-':
			l.enter(String, afterStringComment, 2)
		case c == '\'' && l.mode == afterStringNewline:
			l.enter(String, inString, 1)
		default:
			return true
		}
	}
	return false
}

func (l *Lexer) dollarString() bool {
	i := bytes.Index(l.src[l.pos:], l.tag)
	if i < 0 {
		l.pos = max(l.pos, l.limit)
		return false
	}
	l.pos += i + len(l.tag)
	return true
}

func (l *Lexer) restOfLine() bool {
	for ; l.pos < l.limit; l.pos++ {
		if c := l.src[l.pos]; c == '\n' || c == '\r' {
			return true
		}
	}
	return false
}

func (l *Lexer) blockComment() bool {
	for l.depth > 0 {
		// Both delimiters have a star. One that is the window's last byte has
		// to wait for its successor.
		rest := l.src[l.pos:]
		star := bytes.IndexByte(rest, '*')
		switch {
		case star > 0 && rest[star-1] == '/':
			l.depth++
		case star < 0 || star == len(rest)-1:
			l.pos = max(l.pos, len(l.src)-1)
			return false
		case rest[star+1] == '/':
			l.depth--
			l.pos++
		}
		l.pos += star + 1
	}
	return true
}
