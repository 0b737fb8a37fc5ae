package rewrite_test

import (
	"fmt"
	"log"

	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

func Example() {
	rewriter, err := rewrite.New(rewrite.Config{
		Vars: map[string]string{"reader": "reporting"},
		Rules: []rewrite.Rule{{
			Commands: router.NewCommandSet(router.CreateTable),
			Steps: []rewrite.RuleStep{
				{SQL: "{{.Statement}}"},
				{SQL: "GRANT SELECT ON {{.Name}} TO {{ident .Vars.reader}}"},
				{SQL: "COMMENT ON TABLE {{.Name}} IS 'made by {{.User}}'"},
			},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := rewriter.Plan(rewrite.Request{SQL: `create table Shop."Orders" (id int);`, User: "o'neil", Server: "main"})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		fmt.Printf("%s: %s\n", step.Server, step.SQL)
	}
	// Output:
	// main: create table Shop."Orders" (id int)
	// main: GRANT SELECT ON shop."Orders" TO reporting
	// main: COMMENT ON TABLE shop."Orders" IS 'made by o''neil'
}

func ExampleRisingWave() {
	rewriter, err := rewrite.New(rewrite.Config{
		Kafka:      &rewrite.Kafka{Brokers: []string{"kafka:29092"}, Registry: "http://registry:8081"},
		RisingWave: rewrite.RisingWave{Servers: []string{"stream"}, Startup: map[string]string{"scan.startup.mode": "earliest"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := rewriter.Plan(rewrite.Request{SQL: "CREATE TABLE page_views (id INT PRIMARY KEY, url TEXT)", Server: "stream"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Steps[0].Topic.Topics, plan.Steps[0].Topic.KeySchema)
	fmt.Println(plan.Steps[1].SQL)
	// Output:
	// [page-views] {"type":"record","name":"Key","namespace":"page_views","fields":[{"name":"id","type":"int"}]}
	// CREATE TABLE page_views (id INT, url VARCHAR, PRIMARY KEY (id))
	// WITH (connector='kafka', topic='page-views', properties.bootstrap.server='kafka:29092', scan.startup.mode='earliest')
	// FORMAT PLAIN ENCODE AVRO (schema.registry = 'http://registry:8081')
}
