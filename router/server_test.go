package router_test

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/router"
)

func TestKnowsEveryCommandThatPsqlHasHelpFor(t *testing.T) {
	server := pgtest.Shared(t)
	help, err := exec.CommandContext(t.Context(), server.Program("psql"), "-Xc", `\help`, server.URL("postgres")).Output()
	if err != nil {
		t.Fatal(err)
	}
	_, list, _ := strings.Cut(string(help), "\n")
	// The longest name can leave only one space before the next column.
	list = strings.ReplaceAll(list, "CONFIGURATION ", "CONFIGURATION\n")
	names := regexp.MustCompile(`[A-Z]+( [A-Z]+)*`).FindAllString(list, -1)
	if len(names) < 180 {
		t.Fatalf("found only %d commands in:\n%s", len(names), help)
	}
	variant := regexp.MustCompile(`^(SET .*|.* (USER|GROUP|AS|INTO|SAVEPOINT)|ABORT|END|START .*|TABLE|VALUES|WITH)$`)
	for _, name := range names {
		if c := router.Scan([]byte(name + " FOR")); c == router.Unknown || c.String() != name && !variant.MatchString(name) {
			t.Errorf("%s scans as %v", name, c)
		}
	}
}

// A keyword that can name a table or function must never be dropped from Names.
func TestNamesKeepWhatTheServerDoesNotReserve(t *testing.T) {
	conn := pgtest.Connect(t, pgtest.Shared(t).URL("postgres")).PgConn()
	results, err := conn.Exec(t.Context(), "SELECT word FROM pg_get_keywords() WHERE catcode <> 'R'").ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range results[0].Rows {
		word := string(row[0])
		if a := analyze("TABLE " + word); a.PlainRead() && !slices.Contains(a.Names, router.Name{Text: word}) {
			t.Errorf("%s is missing from %v", word, a.Names)
		}
	}
}

// randomText is a run of SELECTs of awkward literals. Many are malformed.
func randomText(rng *rand.Rand, wide string) string {
	quotes := [][2]string{{"'", "'"}, {"E'", "'"}, {"$$", "$$"}, {"$a$", "$a$"}, {"$" + wide + "$", "$" + wide + "$"}}
	bodies := []string{
		"''", `\\`, `\'`, `\`, `\n`, `\101`, "$", "$$", "$b$", ";", "--", "/*", "*/", `"`, "\n", "'\n'", "' --'\r '",
		"; SELECT ", wide, `\` + wide,
	}
	gaps := []string{" ", "\f", "/*'*/", " /* /* ; */ $$ */", " -- ';\n", "/**/"}
	var sql strings.Builder
	for range 1 + rng.IntN(3) {
		quote := quotes[rng.IntN(len(quotes))]
		sql.WriteString("SELECT" + gaps[rng.IntN(len(gaps))] + quote[0])
		for range rng.IntN(5) {
			sql.WriteString(bodies[rng.IntN(len(bodies))])
		}
		sql.WriteString(quote[1] + gaps[rng.IntN(len(gaps))] + ";")
	}
	return sql.String()
}

func TestLexerAgreesWithTheServer(t *testing.T) {
	// Outside UTF-8, each character's last byte is that of a backslash.
	for encoding, wide := range map[string]string{"UTF8": "é", "SJIS": "\x95\\", "GBK": "\x81\\", "BIG5": "\xa5\\", "GB18030": "\x81\x30\x84\x36\x81\\"} {
		for _, conforming := range []bool{true, false} {
			d := router.Dialect{BackslashEscapes: !conforming, Encoding: router.EncodingByName(encoding)}
			conn := pgtest.Connect(t, pgtest.Shared(t).URL("postgres")).PgConn()
			run := func(sql string) (values []string, err error) {
				results, err := conn.Exec(t.Context(), sql).ReadAll()
				for _, result := range results {
					for _, row := range result.Rows {
						values = append(values, fmt.Sprintf("%s", row))
					}
				}
				return values, err
			}
			if _, err := run(fmt.Sprintf("SET NAMES '%s'; SET standard_conforming_strings = %t; SET backslash_quote = on", encoding, conforming)); err != nil {
				t.Fatal(err)
			}

			rng, accepted := rand.New(rand.NewPCG(1, 2)), 0
			for range 400 {
				sql := randomText(rng, wide)
				if got, err := run("SELECT " + d.QuoteLiteral(sql)); err != nil || got[0] != "["+sql+"]" {
					t.Errorf("%+v: QuoteLiteral(%q) came back as %q, %v", d, sql, got, err)
				}
				want, err := run(sql)
				if err != nil {
					continue
				}
				accepted++
				var got []string
				for _, s := range router.Analyze([]byte(sql), d).Statements {
					var row []string
					for token := range router.Tokens([]byte(sql[s.Start:s.End]), d) {
						if token.Kind == router.String {
							row = append(row, token.Value())
						}
					}
					got = append(got, fmt.Sprint(row))
				}
				if !slices.Equal(got, want) {
					t.Errorf("%+v: %q\n got %q\nwant %q", d, sql, got, want)
				}
			}
			if accepted < 100 {
				t.Errorf("%+v: the server accepted only %d texts", d, accepted)
			}
		}
	}
}

func TestPlainBeginAgreesWithTheServer(t *testing.T) {
	conn := pgtest.Connect(t, pgtest.Shared(t).URL("postgres")).PgConn()
	parts := []string{
		"WORK", "TRANSACTION", ",", "READ ONLY", "READ WRITE", "DEFERRABLE", "NOT", "READ",
		"ISOLATION LEVEL SERIALIZABLE", "ISOLATION LEVEL READ UNCOMMITTED", "ISOLATION LEVEL REPEATABLE READ",
	}
	rng := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		words := []string{[]string{"BEGIN", "START", "START TRANSACTION"}[rng.IntN(3)]}
		for range rng.IntN(4) {
			words = append(words, parts[rng.IntN(len(parts))])
		}
		sql := strings.Join(words, " ")
		err := conn.Exec(t.Context(), sql+"; ROLLBACK").Close()
		if plain := analyze(sql).Effects&router.PlainBegin != 0; plain != (err == nil) {
			t.Errorf("%s: PlainBegin = %t, and the server says %v", sql, plain, err)
		}
	}
}
