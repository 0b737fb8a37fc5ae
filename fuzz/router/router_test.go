package router_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

var sqlSeeds = []string{
	"/* a /* b */ */ ; (SELECT f(a), \"b\"\"c\" FROM t WHERE x IN (1, 2,'3', $4) FOR UPDATE) -- d",
	"CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; END",
	"SELECT E'a\\'' -- c\n 'b\\\\', U&'\\0041', U&\"\\0061\", $t$ $$ $t$, 1.5e-3, .5, 0xF_F, a1.b$2",
	"SELECT set_config('a.b', current_setting('c'), true), 1+-2, a@--b",
	"SET LOCAL TIME ZONE 'UTC'; SET a.b = 1, 2; RESET ALL; BEGIN READ ONLY; DEALLOCATE p",
	"WITH a(x) AS (VALUES (1)) UPDATE t SET x = 1; PREPARE transaction (int) AS TABLE t",
	"SELECT E'\x95\\', \x83A, $\x95\\$ $\x95\\$; COPY t FROM STDIN; 'open",
	"SELECT '" + strings.Repeat("long ", 300) + "' AS " + strings.Repeat("name", 300),
	"SET " + strings.Repeat("a.", 15) + "1,2",
}

// sqlFragments meet at the places where lexing rules conflict.
var sqlFragments = strings.Split(`'|'|"|\|$|$$|$a$|$1|e|U&|n|x|0|0x|1|1e|_|.|,|, |-|--|/|*|/*|*/|+|=|@|::|;|(|)|[| | |`+
	"\n|\x95|\xb1|select |set |begin |with |as |for |update |execute |set_config(|true|abcdefg", "|")

// fuzzSQL runs check on SQL text in every dialect. n is for check's own use.
func fuzzSQL(f *testing.F, check func(t *testing.T, sql []byte, d router.Dialect, n int)) {
	f.Helper()
	for _, sql := range sqlSeeds {
		for dialect := range uint8(6) {
			f.Add([]byte(sql), dialect, dialect*dialect)
		}
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var sql []byte
		for range rng.IntN(24) {
			sql = append(sql, sqlFragments[rng.IntN(len(sqlFragments))]...)
		}
		f.Add(sql, uint8(rng.IntN(8)), uint8(rng.IntN(4)))
	}
	f.Fuzz(func(t *testing.T, sql []byte, dialect, n uint8) {
		check(t, sql, router.Dialect{BackslashEscapes: dialect%2 == 1, Encoding: router.Encoding(dialect / 2 % 4)}, 1+int(n))
	})
}

// padSQL takes sql out of the last bytes of a text, which a stream holds back
// and lexes in one piece however they were split.
func padSQL(sql []byte) []byte { return slices.Concat(sql, bytes.Repeat([]byte(" "), 200)) }

func FuzzScan(f *testing.F) {
	fuzzSQL(f, func(t *testing.T, sql []byte, _ router.Dialect, _ int) {
		got, want := router.Scan(sql), router.Empty
		if statements := router.Analyze(sql, router.Dialect{}).Statements; len(statements) > 0 {
			want = statements[0].Command
		}
		refined := got == router.Select && want >= router.Insert && want <= router.Merge ||
			got == router.Deallocate && want == router.Unknown
		if got != want && !refined {
			t.Fatalf("Scan gives %v and Analyze %v", got, want)
		}
		if again := router.Scan(slices.Concat([]byte("-- a\r\n/* /* b */ */;"), sql)); again != got {
			t.Fatalf("%v becomes %v after comments", got, again)
		}
	})
}

func FuzzLexer(f *testing.F) {
	fuzzSQL(f, func(t *testing.T, sql []byte, d router.Dialect, size int) {
		for _, sql := range [][]byte{sql, padSQL(sql)} {
			lexer, end := router.NewLexer(sql, d), 0
			compare := func(got router.Token) {
				want, _ := lexer.Next()
				if want.Start < end || want.End <= want.Start || !bytes.Equal(want.Text, sql[want.Start:want.End]) {
					t.Fatalf("token %+v after offset %d", want, end)
				}
				end, want.Text = want.End, want.Text[:min(len(want.Text), router.MaxStreamText)]
				if !reflect.DeepEqual(got, want) || got.Value() != want.Value() {
					t.Fatalf("in chunks of %d: got %+v, want %+v", size, got, want)
				}
			}
			stream := router.NewStream(d)
			for chunk := range slices.Chunk(sql, size) {
				stream.Write(chunk, compare)
			}
			stream.Finish(compare)
			if token, ok := lexer.Next(); ok {
				t.Fatalf("in chunks of %d: lost %+v", size, token)
			}
		}
	})
}

func FuzzQuote(f *testing.F) {
	fuzzSQL(f, func(t *testing.T, text []byte, d router.Dialect, _ int) {
		d.Encoding = router.ASCIISafe
		for _, quoted := range []string{router.QuoteIdent(string(text)), router.QuoteLiteral(string(text))} {
			tokens := slices.Collect(router.Tokens([]byte(quoted), d))
			if len(tokens) != 1 || tokens[0].Value() != string(text) {
				t.Fatalf("%q reads back as %+v", quoted, tokens)
			}
		}
	})
}

func FuzzAnalyzer(f *testing.F) {
	fuzzSQL(f, func(t *testing.T, sql []byte, d router.Dialect, size int) {
		sql = padSQL(sql)
		analyzer := router.NewAnalyzer(d)
		for chunk := range slices.Chunk(sql, size) {
			analyzer.Write(chunk)
		}
		if got, want := analyzer.Finish(), router.Analyze(sql, d); !reflect.DeepEqual(got, want) {
			t.Fatalf("in chunks of %d:\n got %+v\nwant %+v", size, got, want)
		}
	})
}

func analysisWithoutOffsets(sql []byte, d router.Dialect) *router.Analysis {
	a := router.Analyze(sql, d)
	for i := range a.Statements {
		a.Statements[i].Start, a.Statements[i].End = 0, 0
	}
	return a
}

// A shape is itself SQL, with '?' for its literals. If every text has the
// analysis of its shape, then texts with one shape have one analysis.
func FuzzShape(f *testing.F) {
	fuzzSQL(f, func(t *testing.T, sql []byte, d router.Dialect, _ int) {
		shape := router.AppendShape(nil, sql, d)
		// Keep each mark apart from a neighbouring mark, or a prefix such as E.
		var twin []byte
		for rest := shape; len(rest) > 0; {
			token, ok := router.NewLexer(rest, d).Next()
			n := len(rest)
			if mark := bytes.Index(rest, []byte("'?'")); ok && mark >= 0 {
				if n = token.End; token.Kind != router.QuotedIdent && mark < token.End {
					twin, rest = append(append(twin, rest[:mark]...), "/**/'?'/**/"...), rest[mark+len("'?'"):]
					continue
				}
			}
			twin, rest = append(twin, rest[:n]...), rest[n:]
		}
		if want := analysisWithoutOffsets(sql, d); want.ByShape {
			if got := analysisWithoutOffsets(twin, d); !reflect.DeepEqual(got, want) {
				t.Fatalf("%q:\n got %+v\nwant %+v", twin, got, want)
			}
		} else if !bytes.HasSuffix(shape, []byte("'!'")) && router.Analyze(twin, d).ByShape {
			t.Fatalf("%q goes by shape, and the text does not", twin)
		}

		// Other encodings go token by token, so they check the fast search.
		if !d.Encoding.HidesASCII() && !slices.ContainsFunc(sql, func(c byte) bool { return c >= 0x80 }) {
			d.Encoding = router.DoubleByte
			if want := router.AppendShape(nil, sql, d); !bytes.Equal(shape, want) {
				t.Fatalf("got %q, want %q", shape, want)
			}
		}
	})
}
