package router_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

// describe gives each token as a letter for its kind, then its value.
func describe(sql string, d router.Dialect) string {
	var parts []string
	for token := range router.Tokens([]byte(sql), d) {
		parts = append(parts, string(" wqsnpo.UX"[token.Kind])+token.Value())
	}
	return strings.Join(parts, " ")
}

func TestTokens(t *testing.T) {
	var (
		standard = router.Dialect{}
		escapes  = router.Dialect{BackslashEscapes: true}
		sjis     = router.Dialect{Encoding: router.EncodingByName("Shift_JIS")}
		gbk      = router.Dialect{Encoding: router.EncodingByName("windows-936")}
		longTag  = "$" + strings.Repeat("t", 129) + "$"
	)
	for _, c := range []struct {
		d         router.Dialect
		sql, want string
	}{
		{standard, `Ab$1 "A""b" É;`, `wab$1 qA"b wÉ .;`},
		{standard, `U&"d\0061t\+000061" u&'\D83D\DE00\\'`, `qdata s😀\`},
		{standard, `'a\' b`, `sa\ wb`},
		{escapes, `'a\' b' N'\'' B'\' x`, `sa' b s' s\ wx`},
		{standard, `E'\\' e'\'\n\101\x41\u00e9\q' some'\'`, "s\\ s'\nAAéq wsome s\\"},
		{standard, "E'a' -- c\n '\\'' 'b' /**/\n'c'", `sa' sb sc`},
		{standard, `$$a'$$ $x$ $$ $y$x$ $1 $ a$$`, `sa' s $$ $y p$1 .$ wa$$`},
		{standard, `1 1.5e-3 .5 1_000 0xFf 1e 1into`, `n1 n1.5e-3 n.5 n1_000 n0xFf n1 we n1 winto`},
		{standard, `a=-1 b@-1 c::d->>e+/**/f*--g`, `wa o= o- n1 wb o@- n1 wc .:: wd o->> we o+ wf o*`},
		{standard, `a /*/ /**/ **/ b /***/ c`, `wa wb wc`},
		{standard, `a 'b''`, `wa U'b''`},
		{standard, `a "b`, `wa U"b`},
		{standard, `$a$ $A$`, `U$a$ $A$`},
		{standard, `/* /* */`, `U/* /* */`},
		{standard, "a " + longTag + " b", "wa X" + longTag + " b"},
		{sjis, "E'\x95\\' \x83A E'\xb1\\''", "s\x95\\ w\x83A s\xb1'"},
		{gbk, "E'\xb1\\' \xb1[", "s\xb1\\ w\xb1["},
	} {
		if got := describe(c.sql, c.d); got != c.want {
			t.Errorf("%q\n got %q\nwant %q", c.sql, got, c.want)
		}
	}
}

func TestNameIsCutAtACharacter(t *testing.T) {
	stem := strings.Repeat("a", 62)
	for sql, want := range map[string]string{stem + "BC": stem + "b", `"` + stem + `é"`: stem} {
		if token, _ := router.NewLexer([]byte(sql), router.Dialect{}).Next(); token.Name() != want {
			t.Errorf("Name of %s = %s", sql, token.Name())
		}
	}
}

func TestStreamDoesNotKeepHugeTokens(t *testing.T) {
	const chunks = 256
	for _, c := range []struct{ opening, body, closing string }{
		{"'", "''", "'"}, {"E'", `\\`, "'"}, {"$t$", "$x", "$t$"}, {`"`, "ab", `"`},
		{"a", "b1", ""}, {"1", "00", ""}, {"'", "'\n'a", "'"},
	} {
		chunk := bytes.Repeat([]byte(c.body), 4<<10)
		var ends []int
		emit := func(token router.Token) { ends = append(ends, token.End) }
		allocs := testing.AllocsPerRun(1, func() {
			ends = ends[:0]
			s := router.NewStream(router.Dialect{})
			s.Write([]byte(c.opening), emit)
			for range chunks {
				s.Write(chunk, emit)
			}
			s.Write([]byte(c.closing+";"), emit)
			s.Finish(emit)
		})
		end := len(c.opening) + chunks*len(chunk) + len(c.closing)
		if !slices.Equal(ends, []int{end, end + 1}) || allocs > 12 {
			t.Errorf("%q: tokens end at %d after %v allocations, want %d", c, ends, allocs, end)
		}
	}
}

func TestShape(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT a1, "b'2" FROM t WHERE x = 42`:       `SELECT a1, "b'2" FROM t WHERE x = '?'`,
		`x IN (1,2, 3,  'a', $4, .5, 6) AND y - z/w`: `x IN ('?') AND y - z/w`,
		`f(1, a, 2, -3)`:                              `f('?', a, '?', -'?')`,
		"a/* id='7' */b -- c\nd":                      "a b  \nd",
		`E'\'' || date'x' || U&'y' || $t$'$t$ || a$1`: `'?' || date'?' || '?' || '?' || a$1`,
		`a 'b`: `a '!'`,
	} {
		if got := router.AppendShape([]byte(">"), []byte(sql), router.Dialect{}); string(got) != ">"+want {
			t.Errorf("%q\n got %q\nwant %q", sql, got[1:], want)
		}
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	sql := []byte(`/* c */ CREATE TABLE "t" AS SELECT $x$a$x$, E'\'', 1, 2 -- d`)
	shape := make([]byte, 0, 2*len(sql))
	var tokens int
	if allocs := testing.AllocsPerRun(10, func() {
		router.Scan(sql)
		router.AppendShape(shape, sql, router.Dialect{})
		for range router.Tokens(sql, router.Dialect{}) {
			tokens++
		}
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
