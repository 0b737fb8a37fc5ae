package source_test

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/router"
)

// FuzzSourceCommand checks that an error points into the text, and that a command
// means the same with comments between its tokens and every word in capitals.
func FuzzSourceCommand(f *testing.F) {
	for _, seed := range []string{
		"CREATE CONNECTION shop TO POSTGRES (HOST 'db1', PORT 5432, USER 'repl', PASSWORD E'a\\'b', DATABASE shop, SSL MODE 'require');",
		"create source s from postgres connection shop publication 'p' for all tables",
		`CREATE SOURCE IF NOT EXISTS s FROM POSTGRES CONNECTION c (PUBLICATION 'p', TEXT COLUMNS (a.b.c)) FOR TABLES ("t1" AS "a", t2 AS o.b) CAST t2.m AS text`,
		"CREATE SOURCE s FROM POSTGRES CONNECTION c PUBLICATION p FOR SCHEMAS (a, b) WITH (EXCLUDE COLUMNS (t.c))",
		"ALTER SOURCE s ADD TABLE t3 AS c", "ALTER SOURCE s DROP TABLE c CASCADE", "ALTER SOURCE s REFRESH TABLE c",
		"SHOW SOURCES", "SHOW SUBSOURCES ON s", "SELECT 1; DROP SOURCE s", "DROP CONNECTION IF EXISTS c",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		parsed, err := command.Parse(sql, router.Dialect{})
		if err != nil {
			e, ok := errors.AsType[*pgconn.PgError](err)
			if !ok || parsed != nil || int(e.Position) > utf8.RuneCountInString(sql)+1 {
				t.Fatalf("got %+v and %#v", parsed, err)
			}
		}
		if parsed == nil {
			return
		}
		var respelled []string
		for token := range router.Tokens([]byte(sql), router.Dialect{}) {
			text := bytes.Clone(token.Text)
			for i, c := range text {
				if token.Kind == router.Word && 'a' <= c && c <= 'z' {
					text[i] -= 'a' - 'A'
				}
			}
			respelled = append(respelled, string(text))
		}
		other := strings.Join(respelled, " /* ; */\r\n")
		if again, err := command.Parse(other, router.Dialect{}); err != nil || !reflect.DeepEqual(again, parsed) {
			t.Fatalf("%q gives %+v, but %q gives %+v, %v", sql, parsed, other, again, err)
		}
	})
}
