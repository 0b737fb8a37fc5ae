package rewrite

import (
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// A token is a [router.Token] with its value worked out and its bracket paired,
// since planning looks at each one many times.
type token struct {
	Text, value string
	Start       int
	// encloses counts the tokens after an opening bracket, up to its partner.
	encloses int32
	Kind     router.Kind
}

func (t *token) end() int { return t.Start + len(t.Text) }

// Value is as for [router.Token].
func (t *token) Value() string { return t.value }

// Is reports whether t is the given symbol, or keyword in lower case.
func (t *token) Is(word string) bool { return t.value == word && !t.isQuoted() }

func (t *token) isQuoted() bool { return t.Kind == router.String || t.Kind == router.QuotedIdent }
func (t *token) isIdent() bool  { return t.Kind == router.Word || t.Kind == router.QuotedIdent }

func isAny(t *token, words ...string) bool { return slices.Contains(words, t.value) && !t.isQuoted() }

// endOf returns a token of no kind, just after the last one.
func endOf(tokens []token) *token {
	if len(tokens) == 0 {
		return &token{}
	}
	return &token{Start: tokens[len(tokens)-1].end()}
}

func unexpected(t *token) *Error {
	if t.Kind == 0 {
		return errorAt(t.Start+1, syntaxError, "syntax error at end of input")
	}
	return errorAt(t.Start+1, syntaxError, `syntax error at or near "%s"`, t.Text)
}

// maxTokens bounds the memory that planning takes, at about 50 MB. A table of
// 1,600 columns has some 15,000 tokens.
const maxTokens = 1 << 20

// estimateTokens guesses for a short text. For a long one it counts, up to just
// past maxTokens, since growing the slice would cost several times as much.
func estimateTokens(sql []byte, d router.Dialect) (count int) {
	const shortText, bytesPerToken = 64 << 10, 5
	if len(sql) <= shortText {
		return len(sql)/bytesPerToken + 4
	}
	for range router.Tokens(sql, d) {
		if count++; count > maxTokens {
			break
		}
	}
	return count
}

// tokenize returns a statement's tokens, without the semicolons around it.
func tokenize(sql string, d router.Dialect) ([]token, *Error) {
	source := []byte(sql)
	count := estimateTokens(source, d)
	if count > maxTokens {
		return nil, errorAt(0, programLimitExceeded, "a statement that is rewritten can have at most %d tokens", maxTokens).
			withHint("Create the object first, and add its rows with INSERT or COPY.")
	}
	tokens := make([]token, 0, count)
	folded := foldASCII(sql) // one copy for every word
	for lexed := range router.Tokens(source, d) {
		text := sql[lexed.Start:lexed.End]
		t := token{Text: text, value: text, Start: lexed.Start, Kind: lexed.Kind}
		switch {
		case t.Kind == router.Unterminated || t.Kind == router.Unreadable:
			return tokens, errorAt(t.Start+1, syntaxError, "unterminated quoted string or comment")
		case t.Kind == router.Word && !d.Encoding.HidesASCII():
			t.value = folded[lexed.Start:lexed.End]
		case t.Kind == router.Word || t.isQuoted():
			t.value = lexed.Value()
		case t.Kind == router.Operator && strings.Trim(text, ">") == "":
			// STRUCT<a STRUCT<b INT>> ends in one token that closes two types.
			for t.Text, t.value = ">", ">"; t.end() < lexed.End; t.Start++ {
				tokens = append(tokens, t)
			}
		case text == ";" && len(tokens) == 0:
			continue
		}
		tokens = append(tokens, t)
	}
	for len(tokens) > 0 && tokens[len(tokens)-1].Is(";") {
		tokens = tokens[:len(tokens)-1]
	}
	return tokens, pairBrackets(tokens)
}

// foldASCII lowers the case of ASCII letters, and moves no byte.
func foldASCII(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		if isUpper(c) {
			folded[i] = c | 0x20
		}
	}
	return string(folded)
}

func pairBrackets(tokens []token) *Error {
	var open []int
	for i := range tokens {
		switch t := &tokens[i]; t.Text {
		case "(", "[":
			open = append(open, i)
		case ")", "]":
			last := len(open) - 1
			if last < 0 || tokens[open[last]].Is("(") != t.Is(")") {
				return unexpected(t)
			}
			tokens[open[last]].encloses, open = int32(i-open[last]), open[:last]
		}
	}
	if len(open) > 0 {
		return unexpected(endOf(tokens))
	}
	return nil
}
