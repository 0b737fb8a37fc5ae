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
		if d.Encoding == ASCIISafe {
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
		// Long lists are mostly of integers, and a comma settles where one ends.
		pos := start
		for pos < len(src) && src[pos]-'0' <= 9 {
			pos++
		}
		if pos > start && pos < len(src) && src[pos] == ',' {
			end = pos
			continue
		}
		if l.pos = start; !l.open() || !l.advance() || !l.kind.isLiteral() {
			break
		}
		end = l.end
	}
	l.pos = end
}

// skipVerbatim returns the start of the first token at or after from that might
// be a literal or a comment. It finds the bytes that could begin one, eight at a
// time, and leaves the decision to the lexer.
func skipVerbatim(sql []byte, from int) int {
	quote := -1 // the start of the quoted identifier we are in
	for block := from; block < len(sql); block += 8 {
		for found := openers(load64(sql, block)); found != 0; found &= found - 1 {
			i := block + bits.TrailingZeros64(found)/8
			switch c := sql[i]; {
			case quote >= 0:
				if c == '"' {
					quote = -1
				}
			case c == '"':
				quote = i
			case classes[c]&wordPart != 0: // a digit or a dollar
				if i > from && sql[i-1] == '.' {
					return i - 1
				}
				if i == from || classes[sql[i-1]]&wordPart == 0 {
					return i
				}
			case c == '\'':
				return prefixStart(sql, from, i)
			case i+1 < len(sql) && (c == '-' && sql[i+1] == '-' || c == '/' && sql[i+1] == '*'):
				return i
			}
		}
	}
	if quote >= 0 {
		return quote
	}
	return len(sql)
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
	for i, c := range sql[pos:] {
		block |= uint64(c) << (8 * i)
	}
	return block
}

// openers sets the high bit of each byte of block that is a digit or one of
// " # $ % & ' - /. Adding 0x80-n to a seven-bit byte carries into its high bit
// if it is at least n, and a byte is in a range if it passes an odd number of
// the ranges' bounds.
func openers(block uint64) uint64 {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	low := block &^ highs
	odd := (low + (highs - '"'*ones)) ^ (low + (highs - '('*ones)) ^
		(low + (highs - '-'*ones)) ^ (low + (highs - '.'*ones)) ^
		(low + (highs - '/'*ones)) ^ (low + (highs - ':'*ones))
	return odd &^ block & highs
}
