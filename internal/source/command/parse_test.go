package command_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/router"
)

func TestParse(t *testing.T) {
	type name = command.Name
	column := func(schema, table, column string) []command.Column {
		return []command.Column{{Table: name{Schema: schema, Table: table}, Name: column}}
	}
	source := func(selection command.Selection) command.Command {
		return command.CreateSource{Name: "s", Connection: "c", Publication: "p", Selection: selection}
	}
	const create = "CREATE SOURCE s FROM POSTGRES CONNECTION c "
	rules := command.ColumnRules{Text: column("", "t", "a"), Exclude: column("x", "T", "b")}
	for sql, want := range map[string]command.Command{
		"CREATE CONNECTION shop TO POSTGRES (HOST 'db1', PORT 5433, USER 'repl', PASSWORD 'it''s', DATABASE 'shop');": command.CreateConnection{
			Name: "shop", Password: "it's", Endpoint: command.Endpoint{Host: "db1", Port: 5433, User: "repl", Database: "shop", SSLMode: "prefer"},
		},
		"create or replace connection C to postgres (host = 'h', user u, database \"D\", ssl mode 'VERIFY_FULL')": command.CreateConnection{
			Name: "c", OrReplace: true, Endpoint: command.Endpoint{Host: "h", Port: 5432, User: "u", Database: "D", SSLMode: "verify-full"},
		},
		create + "PUBLICATION 'p' FOR ALL TABLES":                                 source(command.Selection{All: true}),
		";-- why\r\n" + create + "(publication = P) /* all */ for all tables;;\n": source(command.Selection{All: true}),
		create + "(PUBLICATION 'p') FOR SCHEMAS (a, \"B\")":                       source(command.Selection{Schemas: []string{"a", "B"}}),
		create + `(PUBLICATION 'p') FOR TABLES ("t1" AS "a", x.t2 AS other.b) CAST t2.mood AS text`: source(command.Selection{
			Tables:      []command.Table{{Name: name{Table: "t1"}, As: name{Table: "a"}}, {Name: name{Schema: "x", Table: "t2"}, As: name{Schema: "other", Table: "b"}}},
			ColumnRules: command.ColumnRules{Text: column("", "t2", "mood")},
		}),
		create + `(PUBLICATION 'p', TEXT COLUMNS (t.a), EXCLUDE COLUMNS (x."T".b)) FOR ALL TABLES`: source(command.Selection{All: true, ColumnRules: rules}),
		create + `PUBLICATION 'p' FOR ALL TABLES EXCLUDE COLUMNS (x."T".b) CAST t.a AS STRING`:     source(command.Selection{All: true, ColumnRules: rules}),
		`ALTER SOURCE s ADD SUBSOURCE t WITH (TEXT COLUMNS = (t.a), EXCLUDE COLUMNS (x."T".b))`: command.AddTables{
			Source: "s", Selection: command.Selection{Tables: []command.Table{{Name: name{Table: "t"}}}, ColumnRules: rules},
		},
		"ALTER SOURCE s DROP TABLE a, x.b CASCADE": command.DropTables{Source: "s", Tables: []name{{Table: "a"}, {Schema: "x", Table: "b"}}, Cascade: true},
		"ALTER SOURCE s REFRESH TABLE a":           command.RefreshTables{Source: "s", Tables: []name{{Table: "a"}}},
		"DROP SOURCE IF EXISTS s CASCADE":          command.DropSource{Name: "s", IfExists: true, Cascade: true},
		"DROP SOURCE s RESTRICT":                   command.DropSource{Name: "s"},
		"DROP CONNECTION c":                        command.DropConnection{Name: "c"},
		"SHOW SOURCES":                             command.ShowSources{},
		"SHOW SUBSOURCES ON s":                     command.ShowSubsources{Source: "s"},

		"":                             nil,
		"SHOW sources.limit":           nil,
		"SHOW work_mem":                nil,
		"SELECT 'x; DROP SOURCE s'":    nil,
		"CREATE SOURCE s FROM KAFKA x": nil,
	} {
		if got, err := command.Parse(sql, router.Dialect{}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v, %v\nwant %+v", sql, got, err, want)
		}
	}
}

// In each text, ^ marks where the error is to point.
func TestParseErrors(t *testing.T) {
	const create = "CREATE SOURCE é FROM POSTGRES CONNECTION c "
	const connection = "CREATE CONNECTION c TO POSTGRES (HOST 'h', "
	for marked, want := range map[string]string{
		create + "^FOR ALL TABLES":                                 "expected PUBLICATION",
		create + "PUBLICATION 'p'^":                                "expected FOR ALL TABLES",
		create + "PUBLICATION 'p' FOR TABLES (a ^b)":               "expected a comma or )",
		create + "PUBLICATION 'p' FOR ALL TABLES CAST t.a AS ^int": "only be cast to text",
		create + "PUBLICATION 'p' FOR ALL TABLES CAST a ^AS text":  "table.column",
		"CREATE SOURCE x^.s FROM POSTGRES CONNECTION c":            "expected FROM POSTGRES",
		connection + "PASSWORD ^hunter2)":                          "in single quotes",
		connection + "PASSWORD ^'hunter2)":                         "in single quotes",
		connection + "^'hunter2')":                                 "expected HOST",
		connection + "PORT ^65536)":                                "1 to 65535",
		connection + "HOST ^'i')":                                  "HOST is given twice",
		connection + "USER ^'\xe9')":                               "UTF-8",
		connection + "USER 'u')^":                                  "needs HOST, USER and DATABASE",
		"ALTER SOURCE s ^RENAME TO t":                              "expected ADD TABLE",
		"DROP SOURCE a^, b":                                        "the end of the statement",
		"SELECT 1; " + connection + "USER u, DATABASE d)":          "other statements",
	} {
		_, err := command.Parse(strings.Replace(marked, "^", "", 1), router.Dialect{})
		e, ok := errors.AsType[*pgconn.PgError](err)
		position := 0
		if before, _, found := strings.Cut(marked, "^"); found {
			position = len([]rune(before)) + 1
		}
		if !ok || !strings.Contains(e.Message, want) || int(e.Position) != position || strings.Contains(e.Message, "hunter2") {
			t.Errorf("%s: got %#v, want %q at %d", marked, err, want, position)
		}
	}
}
