package router_test

import (
	"fmt"
	"log"

	"github.com/pgshunt/pgshunt/router"
)

func Example() {
	create, err := router.ParseCommands("create")
	if err != nil {
		log.Fatal(err)
	}
	table := router.NewTable([]router.Route{{Commands: create, To: "ddl"}, {To: "main"}})
	routes := table.For("ann", "shop")

	for _, sql := range []string{"/* v2 */ create or replace view v as select 1", "table v"} {
		command := router.Scan([]byte(sql))
		server, _ := routes.Server(command)
		fmt.Println(command, "->", server)
	}
	// Output:
	// CREATE VIEW -> ddl
	// SELECT -> main
}

func ExampleAnalyze() {
	sql := []byte("SELECT pg_advisory_lock(1); SELECT * FROM jobs FOR UPDATE -- mine")
	for _, s := range router.Analyze(sql, router.Dialect{}).Statements {
		fmt.Printf("%s: %v\n", sql[s.Start:s.End], s.Effects)
	}
	// Output:
	// SELECT pg_advisory_lock(1): TakesAdvisoryLock
	// SELECT * FROM jobs FOR UPDATE: Writes
}

func ExampleAnalyzer() {
	analyzer := router.NewAnalyzer(router.Dialect{})
	analyzer.Write([]byte("SELECT low"))
	analyzer.Write([]byte("er(name) FROM users"))
	analysis := analyzer.Finish()
	fmt.Println("plain read:", analysis.PlainRead())
	for _, name := range analysis.Names {
		fmt.Println(name.Text, "is called:", name.Call)
	}
	// Output:
	// plain read: true
	// lower is called: true
	// name is called: false
	// users is called: false
}

func ExampleAppendShape() {
	sql := []byte("SELECT * FROM t WHERE id IN (1, 2, 3) AND name = 'Ann' /* trace=7f3a */")
	fmt.Printf("%s\n", router.AppendShape(nil, sql, router.Dialect{}))
	// Output: SELECT * FROM t WHERE id IN ('?') AND name = '?'
}

func ExampleTokens() {
	for token := range router.Tokens([]byte(`COMMENT ON TABLE "My ""T""" IS E'it\'s'`), router.Dialect{}) {
		if token.Kind != router.Word {
			fmt.Println(token.Value())
		}
	}
	// Output:
	// My "T"
	// it's
}
