package router

import "strings"

// A Dialect holds the session settings that change how text is split into
// tokens. The zero value is PostgreSQL's default.
type Dialect struct {
	// BackslashEscapes is true when standard_conforming_strings is off.
	BackslashEscapes bool
	// Encoding is the family of client_encoding.
	Encoding Encoding
}

// An Encoding is a family of client encodings that are lexed alike.
type Encoding uint8

const (
	// UTF8 is UTF-8.
	UTF8 Encoding = iota
	// ASCIISafe is every other encoding in which a byte under 0x80 is always an
	// ASCII character, such as LATIN1 and EUC_JP.
	ASCIISafe
	// DoubleByte is BIG5, GBK, UHC, JOHAB and GB18030, in which a high byte
	// takes the next with it, though that may look like a backslash. A four-byte
	// GB18030 character reads as two such pairs.
	DoubleByte
	// ShiftJIS is like DoubleByte, but 0xA1 to 0xDF stand alone.
	ShiftJIS
)

// EncodingByName returns the family of a client_encoding value. Like the
// server, it knows the aliases and ignores letter case and punctuation.
func EncodingByName(name string) Encoding {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(name))
	switch name {
	case "utf8", "unicode":
		return UTF8
	case "sjis", "shiftjis", "shiftjis2004", "mskanji", "win932", "windows932":
		return ShiftJIS
	case "big5", "win950", "windows950", "gbk", "win936", "windows936",
		"uhc", "win949", "windows949", "gb18030", "johab":
		return DoubleByte
	}
	return ASCIISafe
}

// HidesASCII reports whether part of a character can look like an ASCII one.
func (e Encoding) HidesASCII() bool { return e >= DoubleByte }

// width returns how many bytes must be taken together, starting with c.
func (e Encoding) width(c byte) int {
	if c < 0x80 || !e.HidesASCII() || e == ShiftJIS && 0xA1 <= c && c <= 0xDF {
		return 1
	}
	return 2
}

// Classes of bytes.
const (
	space = 1 << iota
	digit
	hexDigit
	wordStart
	wordPart
	operatorPart
)

var classes = func() (table [256]uint8) {
	mark := func(class uint8, members string) {
		for _, c := range []byte(members) {
			table[c] |= class
		}
	}
	mark(space, " \t\n\r\f\v")
	mark(digit|hexDigit|wordPart, "0123456789")
	mark(hexDigit, "abcdefABCDEF")
	mark(wordStart|wordPart, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_")
	mark(wordPart, "$")
	mark(operatorPart, "+-*/<>=~!@#%^&|`?")
	for c := 0x80; c < len(table); c++ {
		table[c] = wordStart | wordPart
	}
	return table
}()

// lower folds ASCII letters only, as the server does in multi-byte encodings.
func lower(c byte) byte {
	if c-'A' < 26 {
		c += 'a' - 'A'
	}
	return c
}

func equalFold(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if c != word[i] && lower(c) != lower(word[i]) {
			return false
		}
	}
	return true
}
