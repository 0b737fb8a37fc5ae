package tail

import (
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pgshunt/pgshunt/replication"
)

// JSON is appended by hand because encoding/json allocates for every value, and
// replaces the bytes that are not UTF-8.

// separate appends a comma unless an object or array has just been opened.
func separate(b []byte) []byte {
	if len(b) > 0 && (b[len(b)-1] == '{' || b[len(b)-1] == '[') {
		return b
	}
	return append(b, ',')
}

// appendKey takes a key that needs no escaping.
func appendKey(b []byte, key string) []byte {
	return append(append(append(separate(b), '"'), key...), '"', ':')
}

func appendInt(b []byte, key string, v int64) []byte {
	return strconv.AppendInt(appendKey(b, key), v, 10)
}

func appendBool(b []byte, key string, v bool) []byte { return strconv.AppendBool(appendKey(b, key), v) }

func appendLSN(b []byte, key string, v replication.LSN) []byte { return appendName(b, key, v.String()) }

func appendName(b []byte, key, name string) []byte { return appendValidString(appendKey(b, key), name) }

func appendValidString(b []byte, s string) []byte {
	return appendString(b, strings.ToValidUTF8(s, "\uFFFD"))
}

// appendBytes appends a string or, if data is not UTF-8, {"base64": ...}.
func appendBytes(b, data []byte) []byte {
	if utf8.Valid(data) {
		return appendString(b, data)
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), data), `"}`...)
}

func appendString[T string | []byte](b []byte, s T) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b, start = append(b, s[start:i]...), i+1
		switch {
		case c == '\n':
			b = append(b, '\\', 'n')
		case c < ' ':
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		default:
			b = append(b, '\\', c)
		}
	}
	return append(append(b, s[start:]...), '"')
}
