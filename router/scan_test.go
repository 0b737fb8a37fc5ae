package router_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

func TestScan(t *testing.T) {
	for sql, want := range map[string]router.Command{
		"":                                       router.Empty,
		" ;\r\n; -- note\n/* a /* b */ */;":      router.Empty,
		"/* app */ SET statement_timeout='8s'":   router.Set,
		"/* /* */ DROP TABLE t */ select 1":      router.Select,
		"-- c\rSeLeCt 1":                         router.Select,
		"; ( (select 1))":                        router.Select,
		"select*from t":                          router.Select,
		"TABLE t":                                router.Select,
		"WITH x AS (SELECT 1) DELETE FROM t":     router.Select,
		"selected":                               router.Unknown,
		"select$1":                               router.Unknown,
		`"select" 1`:                             router.Unknown,
		"(":                                      router.Unknown,
		"(;select 1":                             router.Unknown,
		"/* open":                                router.Unknown,
		"- select":                               router.Unknown,
		"create":                                 router.Unknown,
		"create; table t":                        router.Unknown,
		"create or replace temp recursive view":  router.CreateView,
		"CREATE/**/GLOBAL TEMPORARY\tTABLE t()":  router.CreateTable,
		"create unique index concurrently":       router.CreateIndex,
		"create constraint trigger":              router.CreateTrigger,
		"create default conversion":              router.CreateConversion,
		"create trusted procedural language l":   router.CreateLanguage,
		"create user bob":                        router.CreateRole,
		"create user mapping":                    router.CreateRole,
		"create user mapping if not exists for":  router.CreateUserMapping,
		"drop user mapping for bob server s":     router.DropUserMapping,
		"create operator === (":                  router.CreateOperator,
		"create operator class c":                router.CreateOperatorClass,
		"alter default privileges":               router.AlterDefaultPrivileges,
		"start transaction":                      router.Begin,
		"end work":                               router.Commit,
		"abort":                                  router.Rollback,
		"rollback and chain":                     router.Rollback,
		"rollback; to":                           router.Rollback,
		"rollback work to savepoint s":           router.RollbackTo,
		"commit prepared 'x'":                    router.CommitPrepared,
		"prepare transaction 'x'":                router.PrepareTransaction,
		"prepare transaction as select 1":        router.Prepare,
		"prepare transaction (int) as select $1": router.Prepare,
		"explain (analyze) select 1":             router.Explain,
		"explain rewrite create topic t":         router.ExplainRewrite,
		"analyse t":                              router.Analyse,
	} {
		if got := router.Scan([]byte(sql)); got != want {
			t.Errorf("Scan(%q) = %v, want %v", sql, got, want)
		}
	}
}

func TestEveryCommandIsFoundByItsName(t *testing.T) {
	for c := router.Select; c < router.NumCommands; c++ {
		name := strings.ToLower(c.String())
		if got := router.Scan([]byte(name + " for x")); got != c {
			t.Errorf("Scan(%q) = %v", name, got)
		}
		if got := members(mustParse(t, name)); !slices.Equal(got, []router.Command{c}) {
			t.Errorf("ParseCommands(%q) = %v", name, got)
		}
		verb, _, _ := strings.Cut(name, " ")
		ddl := slices.Contains(strings.Fields("create alter drop do comment grant revoke security reassign import"), verb)
		if c.IsDDL() != ddl {
			t.Errorf("%v: IsDDL = %t", c, c.IsDDL())
		}
		if releases := analyze(name+" x").Effects&router.Releases != 0; ddl && releases != (verb == "drop") {
			t.Errorf("%v: Releases = %t", c, releases)
		}
	}
}

func TestFollowsClient(t *testing.T) {
	var got []string
	for c := range router.Command(router.NumCommands) {
		if c.FollowsClient() {
			got = append(got, c.String())
		}
	}
	const want = "EMPTY,BEGIN,COMMIT,ROLLBACK,SAVEPOINT,RELEASE,ROLLBACK TO,PREPARE TRANSACTION,SET,RESET,DISCARD,DEALLOCATE,FETCH,MOVE,CLOSE"
	if strings.Join(got, ",") != want {
		t.Errorf("got %q", got)
	}
}

func mustParse(t *testing.T, name string) router.CommandSet {
	t.Helper()
	set, err := router.ParseCommands(name)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func members(set router.CommandSet) (commands []router.Command) {
	for c := range router.Command(router.NumCommands) {
		if set.Has(c) {
			commands = append(commands, c)
		}
	}
	return commands
}

func TestParseCommands(t *testing.T) {
	create := mustParse(t, " Create\r\n")
	for c := range router.Command(router.NumCommands) {
		if create.Has(c) != strings.HasPrefix(c.String(), "CREATE ") {
			t.Errorf("CREATE: Has(%v) = %t", c, create.Has(c))
		}
	}
	for name, want := range map[string][]router.Command{
		"create  user":   {router.CreateRole},
		"end":            {router.Commit},
		"refresh":        {router.RefreshMaterializedView},
		"create foreign": {router.CreateForeignDataWrapper, router.CreateForeignTable},
	} {
		if got := members(mustParse(t, name)); !slices.Equal(got, want) {
			t.Errorf("ParseCommands(%q) = %v, want %v", name, got, want)
		}
	}
	for name, want := range map[string]string{
		"craete table":      `did you mean "CREATE TABLE"?`,
		"CREATE_TABLE":      `did you mean "CREATE TABLE"?`,
		"create temp table": `did you mean "CREATE TABLE"?`,
		"insert into":       `did you mean "INSERT"?`,
		"craete":            `did you mean "CREATE"?`,
		"frobnicate":        "expected leading keywords",
		"unknown":           "expected leading keywords",
		"":                  "expected leading keywords",
	} {
		if _, err := router.ParseCommands(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseCommands(%q): error %v, want %s", name, err, want)
		}
	}
}

func TestTable(t *testing.T) {
	table := router.NewTable([]router.Route{
		{Databases: []string{"dev"}, To: "stream"},
		{Commands: mustParse(t, "create"), To: "ddl"},
		{Commands: mustParse(t, "create table"), To: "shadowed"},
		{Users: []string{"ann", "bob"}, Databases: []string{"shop"}, To: "main"},
	})
	for _, c := range []struct {
		user, database, create, insert, home string
		servers                              []string
	}{
		{"ann", "dev", "stream", "stream", "stream", []string{"stream"}},
		{"ann", "shop", "ddl", "main", "main", []string{"main", "ddl"}},
		{"Ann", "shop", "ddl", "", "ddl", []string{"ddl"}},
		{"ann", "other", "ddl", "", "ddl", []string{"ddl"}},
	} {
		r := table.For(c.user, c.database)
		create, _ := r.Server(router.CreateTable)
		insert, ok := r.Server(router.Insert)
		if create != c.create || insert != c.insert || ok != (c.insert != "") || r.Home() != c.home || !slices.Equal(r.Servers(), c.servers) {
			t.Errorf("got %q, %q, %t, home %q, servers %q; want %+v", create, insert, ok, r.Home(), r.Servers(), c)
		}
	}
	if table.For("ann", "shop") != table.For("bob", "shop") {
		t.Error("clients with one outcome do not share their routes")
	}
	if r := router.NewTable(nil).For("ann", "shop"); r.Home() != "" || len(r.Servers()) != 0 {
		t.Errorf("an empty table reaches %q", r.Servers())
	}
}
