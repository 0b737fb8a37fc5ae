package bench_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
)

var shapeScale = flag.Float64("source.scale", 1, "multiplies the rows or tables of each shape in BenchmarkSourceShapes")

// each repeats a statement, with %[1]d counting from 1.
func each(count int, format, separator string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i+1)
	}
	return strings.Join(parts, separator)
}

// commits runs a statement in so many transactions, with i counting from 1.
func commits(count int, statement string) string {
	return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP %s; COMMIT; END LOOP; END $$", count, statement)
}

// bulkShape is one table t, which is filled and then changed in bulk.
func bulkShape(rows int, columns, values, assignment string) workload {
	insert := func(first int) string {
		return fmt.Sprintf("INSERT INTO t SELECT id, %s FROM generate_series(%d, %d) id", values, first, first+rows-1)
	}
	return workload{schema: "CREATE TABLE t (id int, " + columns + ")", fill: insert(1), jobs: []job{
		{name: "insert", sql: insert(rows + 1)},
		{name: "update", sql: fmt.Sprintf("UPDATE t SET %s WHERE id > %d", assignment, rows)},
		{name: "delete", sql: fmt.Sprintf("DELETE FROM t WHERE id <= %d", rows)},
	}}
}

// BenchmarkSourceShapes is BenchmarkSource on tables and traffic unlike pgbench's.
func BenchmarkSourceShapes(b *testing.B) {
	scaled := func(n float64) int { return max(int(n**shapeScale), 1) }
	const incompressible = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 8192) i)" // 256 KiB
	tables := scaled(500)
	narrow := func(rows int) workload { return bulkShape(rows, "n int, PRIMARY KEY (id)", "0", "n = 1") }
	secure, overtaken, triggered := narrow(scaled(200_000)), narrow(scaled(200_000)), narrow(scaled(50_000))
	secure.tls = true
	for i := range overtaken.jobs { // the worst moment, since all that a source has applied is wasted
		overtaken.jobs[i].meanwhile = "INSERT INTO marks SELECT count(*) FROM marks"
	}
	triggered.onTarget = `CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER each AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION nothing(); ALTER TABLE t ENABLE ALWAYS TRIGGER each`
	unique := bulkShape(scaled(200_000), "code int, n int, PRIMARY KEY (id)", "id, 0", "n = 1")
	unique.onTarget = "CREATE UNIQUE INDEX ON t (code)"
	for _, shape := range []struct {
		name string
		workload
	}{
		{"small", narrow(10)},
		{"tls", secure},
		{"overtaken", overtaken},
		{"trigger", triggered},
		{"wide", bulkShape(scaled(10_000), each(100, "n%[1]d int, s%[1]d text", ", ")+", PRIMARY KEY (id)", each(100, "id + %[1]d, 'value %[1]d'", ", "), "n1 = 0")},
		{"toast", bulkShape(scaled(300), "s text, PRIMARY KEY (id)", incompressible, "s = s || '.'")},
		{"composite", bulkShape(scaled(200_000), "tenant uuid, n int, PRIMARY KEY (tenant, id)", "md5((id % 100)::text)::uuid, 0", "n = 1")},
		{"unique", unique},
		{"tiny", workload{schema: "CREATE TABLE t (id int PRIMARY KEY, n int)", fill: "INSERT INTO t VALUES (0, 0)", jobs: []job{
			{name: "insert", sql: commits(scaled(200_000), "INSERT INTO t VALUES (i, 0)")},
			{name: "update", sql: commits(scaled(200_000), "UPDATE t SET n = 1 WHERE id = i")},
		}}},
		{"tables", workload{
			schema: each(tables, "CREATE TABLE t%d (id int PRIMARY KEY, n int)", "; "),
			fill:   each(tables, "INSERT INTO t%d SELECT generate_series(-99, 0), 0", "; "),
			jobs: []job{
				{name: "insert", sql: commits(100*tables, fmt.Sprintf("EXECUTE format('INSERT INTO t%%s VALUES ($1, 0)', 1 + i %% %d) USING i", tables))},
				{name: "update", sql: commits(100*tables, fmt.Sprintf("EXECUTE format('UPDATE t%%s SET n = 1 WHERE id = $1', 1 + i %% %d) USING i", tables))},
			},
		}},
	} {
		b.Run(shape.name, shape.compare)
	}
}
