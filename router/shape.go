package router

import (
	"encoding/binary"
	"math/bits"
)

// Outside a quoted identifier a shape has no other single quotes, so these
// cannot be mistaken for text.
const (
	literalMark = "'?'"
	brokenMark  = "'!'"
)

// AppendShape appends to dst the shape of sql: its text with a space for each
// comment, and '?' for each literal or parameter, or comma-separated run of
// them. It allocates only to grow dst.
//
// Texts with one shape have one [Analysis], offsets apart, if that of either is
// ByShape. A shape is a key and not SQL; its form may change between releases.
func AppendShape(dst, sql []byte, d Dialect) []byte {
	l := Lexer{dialect: d, src: sql, limit: len(sql)}
	copied := 0 // the text before this offset is dealt with
	for {
		if !d.Encoding.HidesASCII() {
			l.pos = skipVerbatim(sql, l.pos)
		}
		if !l.open() {
			return append(dst, sql[copied:]...)
		}
		l.advance()
		switch l.kind {
		case String, Number, Param:
			dst = append(append(dst, sql[copied:l.start]...), literalMark...)
			l.skipLiteralRun()
		case comment:
			dst = append(append(dst, sql[copied:l.start]...), ' ')
		case Unterminated, Unreadable:
			dst = append(append(dst, sql[copied:l.start]...), brokenMark...)
		default:
			continue
		}
		copied = l.pos
	}
}

// skipLiteralRun moves from the literal just read to the end of the last one in
// its comma-separated list.
func (l *Lexer) skipLiteralRun() {
	src, end := l.src, l.end
	for end < len(src) && src[end] == ',' {
		start := end + 1
		if start < len(src) && src[start] == ' ' {
			start++
		}
		// Long lists are mostly of integers or parameters, and a comma settles
		// where one ends.
		digits := start
		if digits < len(src) && src[digits] == '$' {
			digits++
		}
		pos := digits
		for pos < len(src) && src[pos]-'0' <= 9 {
			pos++
		}
		if pos > digits && pos < len(src) && src[pos] == ',' {
			end = pos
			continue
		}
		if l.pos = start; !l.open() || l.kind == Word || !l.advance() || !l.kind.isLiteral() {
			break
		}
		end = l.end
	}
	l.pos, l.mode = end, between
}

// skipVerbatim returns the start of the first token at or after from that might
// be a literal or a comment, and leaves the decision to the lexer. It looks at
// eight bytes at a time, and marks those of interest by their high bit.
func skipVerbatim(sql []byte, from int) int {
	// The parity of this word's bits is that of the double quotes so far, which
	// is odd within a quoted identifier.
	var quotes uint64
	for pos := from; pos < len(sql); pos += 8 {
		block := load64(sql, pos)
		low, ascii := block&^highBits, highBits&^block
		own := ascii & within(low, '"', '"')
		found := ascii & (within(low, '$', '\'') | within(low, '-', '-') | within(low, '/', '9'))
		if found != 0 {
			// A digit that follows a letter, a digit or an underscore is in a name.
			digits := within(low, '0', '9')
			words := ascii & (digits | within(low|caseBits, 'a', 'z') | within(low, '_', '_'))
			for found &^= digits & (words << 8); found != 0; found &= found - 1 {
				if bits.OnesCount64(quotes^own&(found^(found-1)))%2 == 1 {
					continue
				}
				if start, ok := tokenStart(sql, from, pos+bits.TrailingZeros64(found)/8); ok {
					return start
				}
			}
		}
		quotes ^= own
	}
	if bits.OnesCount64(quotes)%2 == 1 {
		return unclosedIdent(sql, from)
	}
	return len(sql)
}

const (
	eachByte = 0x0101010101010101
	caseBits = 0x20 * eachByte
	highBits = 0x80 * eachByte
)

// within sets the high bit of each seven-bit byte that is from first to last,
// and leaves junk in the other bits. Adding 0x80-n to a byte carries into its
// high bit if the byte is at least n.
func within(block, first, last uint64) uint64 {
	return (block + (highBits - first*eachByte)) ^ (block + (highBits - (last+1)*eachByte))
}

// unclosedIdent returns the start of the quoted identifier that ends the text.
func unclosedIdent(sql []byte, from int) (start int) {
	for token := range Tokens(sql[from:], Dialect{}) {
		start = token.Start
	}
	return from + start
}

// tokenStart reports whether the byte at i may open a literal or a comment, and
// where that starts.
func tokenStart(sql []byte, from, i int) (start int, ok bool) {
	switch c := sql[i]; {
	case c == '\'':
		return prefixStart(sql, from, i), true
	case classes[c]&wordPart == 0:
		return i, i+1 < len(sql) && (c == '-' && sql[i+1] == '-' || c == '/' && sql[i+1] == '*')
	case i == from:
		return i, true
	case sql[i-1] == '.':
		return i - 1, true
	}
	return i, classes[sql[i-1]]&wordPart == 0
}

// prefixStart backs up from a quote over what may be a prefix such as E or U&.
func prefixStart(sql []byte, from, quote int) int {
	i := quote
	if i > from && sql[i-1] == '&' {
		i--
	}
	for i > from && classes[sql[i-1]]&wordPart != 0 {
		i--
	}
	return i
}

// load64 returns the eight bytes at pos, with zeros for any past the end.
func load64(sql []byte, pos int) (block uint64) {
	if pos+8 <= len(sql) {
		return binary.LittleEndian.Uint64(sql[pos:])
	}
	for i := len(sql) - 1; i >= pos; i-- {
		block = block<<8 | uint64(sql[i])
	}
	return block
}
