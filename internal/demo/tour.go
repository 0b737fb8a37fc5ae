package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// A scene is one feature, shown by statements that psql runs.
type scene struct {
	title, story string
	steps        []step
}

type step struct {
	at  place
	sql string
	// await repeats the statement, unseen, until its output has this text.
	await string
	// wide is for a result that would not fit on the screen as a table.
	wide bool
}

// place is where psql connects, and the prompt that says so.
type place struct{ prompt, url string }

func (s *stack) scenes() []scene {
	var (
		routed   = place{"pgshunt", s.url("postgres")}
		demo     = place{"pgshunt", s.url("demo")}
		dev      = place{"pgshunt", s.url("dev")}
		second   = place{"second", s.second.URL("postgres")}
		upstream = place{"second", s.second.URL("shop")}
	)
	const found = "SELECT to_regclass('parcels') IS NOT NULL AS has_parcels, inet_server_port() AS port"
	return []scene{{
		"Routing by command",
		"In the database postgres, a route sends CREATE TABLE to the second server and SELECT to the main one.",
		[]step{
			{at: routed, sql: "CREATE TABLE parcels (id int)"},
			{at: routed, sql: found},
			{at: second, sql: found},
		},
	}, {
		"Rewriting",
		"In the database demo, a rule adds a grant to every CREATE TABLE. The client sees one statement.",
		[]step{
			{at: demo, sql: "EXPLAIN REWRITE CREATE TABLE orders (id int)"},
			{at: demo, sql: "CREATE TABLE orders (id int)"},
			{at: demo, sql: "SELECT has_table_privilege('reporting', 'orders', 'SELECT') AS granted"},
		},
	}, {
		"Kafka topics",
		"The proxy answers these itself. The broker and the schema registry here are stand-ins.",
		[]step{
			{at: demo, sql: "CREATE TOPIC clicks (page text, seen_at timestamptz, PRIMARY KEY (page))"},
			{at: demo, sql: "DESCRIBE TOPIC clicks"},
		},
	}, {
		"The RisingWave preset",
		"In the database dev, a plain table gets its topic, schemas and connector. The engine here is a stand-in.",
		[]step{
			{at: dev, sql: "EXPLAIN REWRITE CREATE TABLE moves (site int, seq bigint, PRIMARY KEY (site, seq))", wide: true},
			{at: dev, sql: "CREATE TABLE moves (site int, seq bigint, PRIMARY KEY (site, seq))"},
			{at: dev, sql: "SHOW TOPICS"},
		},
	}, {
		"A source",
		"One statement turns a publication on the second server into live tables on the main one.",
		[]step{
			{at: demo, sql: "CREATE SOURCE shop FROM POSTGRES CONNECTION shop PUBLICATION 'catalogue' FOR ALL TABLES"},
			{at: demo, sql: "SELECT * FROM products ORDER BY id", await: "teapot"},
			{at: upstream, sql: "INSERT INTO products VALUES (3, 'strainer', 4)"},
			{at: demo, sql: "SELECT * FROM products ORDER BY id", await: "strainer"},
		},
	}}
}

func (s *stack) tour(ctx context.Context, out io.Writer) error {
	for _, scene := range s.scenes() {
		fmt.Fprintf(out, "\n== %s\n%s\n\n", scene.title, scene.story)
		for _, step := range scene.steps {
			fmt.Fprintf(out, "%s> %s;\n", step.at.prompt, step.sql)
			result, err := s.run(ctx, step)
			fmt.Fprintln(out, result)
			if err != nil {
				return fmt.Errorf("psql: %w", err)
			}
		}
	}
	return nil
}

// run returns what psql prints for a step.
func (s *stack) run(ctx context.Context, step step) (string, error) {
	const patience, pause = time.Minute, 50 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	args := []string{"--no-psqlrc", "--pset=footer=off", "--dbname", step.at.url, "--command", step.sql}
	if step.wide {
		args = append(args, "--expanded", "--no-align", "--field-separator=: ")
	}
	for {
		output, err := exec.CommandContext(ctx, s.main.Program("psql"), args...).CombinedOutput()
		if result := strings.TrimRight(string(output), "\n"); err != nil || strings.Contains(result, step.await) {
			return result, err
		}
		time.Sleep(pause)
	}
}
