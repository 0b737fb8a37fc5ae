package router

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A Kind is a class of token. The zero Kind is no token.
type Kind uint8

const (
	// Word is a keyword or an identifier without quotes.
	Word Kind = iota + 1
	// QuotedIdent is "name" or U&"name".
	QuotedIdent
	// String is a string constant in any form, dollar quotes included.
	String
	// Number is a numeric constant, without its sign.
	Number
	// Param is a parameter such as $1.
	Param
	// Operator is an operator such as =, * or ->>.
	Operator
	// Punct is ::, or any other single byte, such as a comma or a parenthesis.
	Punct
	// Unterminated is a quote or comment that is never closed. The server
	// refuses the whole text.
	Unterminated
	// Unreadable is the rest of the text after a dollar-quote tag of over 128
	// bytes. The server may accept it.
	Unreadable

	comment
)

// maxIdent is the length to which the server cuts identifiers.
const maxIdent = 63

// A Token is one lexical element of a text.
type Token struct {
	// Text is the token as written. It borrows from the lexer's input.
	Text []byte
	// Start and End are the token's offsets in the whole text.
	Start, End int
	Kind       Kind

	escapes  bool
	encoding Encoding
}

// Is reports whether t is the given keyword, in any letter case, or the given
// operator or punctuation. A quoted token is never a keyword.
func (t Token) Is(text string) bool {
	return (t.Kind == Word || t.Kind == Punct || t.Kind == Operator) && equalFold(t.Text, text)
}

// IsIdent reports whether t is a word or a quoted identifier.
func (t Token) IsIdent() bool { return t.Kind == Word || t.Kind == QuotedIdent }

func (k Kind) isLiteral() bool { return k == String || k == Number || k == Param }

// Value returns what the token stands for: a word in lower case, an identifier
// or string without its quotes and escapes, anything else as written. Escaped
// code points come out as UTF-8, and a UESCAPE clause is not applied.
func (t Token) Value() string {
	var buf [maxIdent + 1]byte
	return string(t.appendValue(buf[:0]))
}

// Name returns the Value of an identifier, cut to 63 bytes as the server cuts it.
func (t Token) Name() string {
	var buf [maxIdent + 1]byte
	return string(t.appendName(buf[:0]))
}

func (t Token) appendName(dst []byte) []byte {
	start := len(dst)
	dst = t.appendValue(dst)
	end := start + maxIdent
	if len(dst) <= end {
		return dst
	}
	for end > start+maxIdent-utf8.UTFMax+1 && !utf8.RuneStart(dst[end]) {
		end--
	}
	return dst[:end]
}

func (t Token) appendValue(dst []byte) []byte {
	switch {
	case t.Kind == Word:
		start := len(dst)
		dst = append(dst, t.Text...)
		for i := start; i < len(dst); i += t.encoding.width(dst[i]) {
			dst[i] = lower(dst[i])
		}
		return dst
	case t.Kind == QuotedIdent:
		return t.appendUnquoted(dst, '"')
	case t.Kind == String && t.Text[0] == '$':
		tag := bytes.IndexByte(t.Text[1:], '$') + 2
		return append(dst, bytes.TrimSuffix(t.Text[tag:], t.Text[:tag])...)
	case t.Kind == String:
		return t.appendUnquoted(dst, '\'')
	}
	return append(dst, t.Text...)
}

func (t Token) appendUnquoted(dst []byte, quote byte) []byte {
	unicode := lower(t.Text[0]) == 'u'
	for rest := t.Text[bytes.IndexByte(t.Text, quote)+1:]; len(rest) > 0; {
		switch c := rest[0]; {
		case c == quote && len(rest) > 1 && rest[1] == quote:
			dst, rest = append(dst, quote), rest[2:]
		case c == quote:
			next := skipBlank(rest, 1) // the opening quote of a continuation
			rest = rest[min(next+1, len(rest)):]
		case c == '\\' && len(rest) > 1 && (t.escapes || unicode):
			dst, rest = t.appendEscape(dst, rest, unicode)
		default:
			dst, rest = t.appendChar(dst, rest)
		}
	}
	return dst
}

func (t Token) appendChar(dst, text []byte) (out, rest []byte) {
	n := min(t.encoding.width(text[0]), len(text))
	return append(dst, text[:n]...), text[n:]
}

// appendEscape decodes the backslash sequence at the start of text.
func (t Token) appendEscape(dst, text []byte, unicode bool) (out, rest []byte) {
	if r, rest, ok := cutCodePoint(text, unicode); ok {
		if low, after, ok := cutCodePoint(rest, unicode); ok && utf16.IsSurrogate(r) {
			r, rest = utf16.DecodeRune(r, low), after
		}
		return utf8.AppendRune(dst, r), rest
	}
	if !unicode {
		if i := strings.IndexByte("bfnrtv", text[1]); i >= 0 {
			return append(dst, "\b\f\n\r\t\v"[i]), text[2:]
		}
		if value, n := leadingNumber(text[1:], 8, 3); n > 0 {
			return append(dst, byte(value)), text[1+n:]
		}
		if value, n := leadingNumber(text[2:], 16, 2); n > 0 && text[1] == 'x' {
			return append(dst, byte(value)), text[2+n:]
		}
	}
	return t.appendChar(dst, text[1:])
}

// cutCodePoint reads \uXXXX or \UXXXXXXXX, or after U& \XXXX or \+XXXXXX.
func cutCodePoint(text []byte, unicode bool) (r rune, rest []byte, ok bool) {
	var prefix, digits int
	switch {
	case len(text) < 2 || text[0] != '\\':
		return 0, nil, false
	case unicode && text[1] == '+':
		prefix, digits = 2, 6
	case unicode:
		prefix, digits = 1, 4
	case text[1] == 'u':
		prefix, digits = 2, 4
	case text[1] == 'U':
		prefix, digits = 2, 8
	default:
		return 0, nil, false
	}
	r, n := leadingNumber(text[prefix:], 16, digits)
	return r, text[prefix+n:], n == digits
}

// leadingNumber reads up to most digits, and returns their value and count.
func leadingNumber(text []byte, base, most int) (value rune, n int) {
	for ; n < min(most, len(text)); n++ {
		d, err := strconv.ParseInt(string(text[n:n+1]), base, 8)
		if err != nil {
			break
		}
		value = value*rune(base) + rune(d)
	}
	return value, n
}

// QuoteIdent returns name as a quoted identifier.
func QuoteIdent(name string) string {
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// QuoteLiteral returns text as a string constant that means the same whether
// standard_conforming_strings is on or off. The session's encoding must be
// [UTF8] or [ASCIISafe]; for others see [Dialect.QuoteLiteral].
func QuoteLiteral(text string) string { return Dialect{}.QuoteLiteral(text) }

// QuoteLiteral is like the function [QuoteLiteral], for text in d's encoding.
func (d Dialect) QuoteLiteral(text string) string {
	out := append(make([]byte, 0, len(text)+len("E''")), "E'"...)
	start, trail := 1, false
	for _, c := range []byte(text) {
		// No valid character ends in a quote, so one is doubled wherever it is.
		if c == '\'' {
			out = append(out, c)
		} else if c == '\\' && !trail {
			out, start = append(out, c), 0
		}
		out = append(out, c)
		trail = !trail && d.Encoding.width(c) == 2
	}
	return string(append(out, '\'')[start:])
}
