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

// bulkShape is one table t, keyed by id if at all, which is filled and then changed in bulk.
func bulkShape(rows int, columns, values, assignment string) workload {
	insert := func(first int) string {
		return fmt.Sprintf("INSERT INTO t SELECT id, %s FROM generate_series(%d, %d) id", values, first, first+rows-1)
	}
	return workload{schema: "CREATE TABLE t (id int, " + columns, fill: insert(1), jobs: []job{
		{"insert", insert(rows + 1)},
		{"update", fmt.Sprintf("UPDATE t SET %s WHERE id > %d", assignment, rows)},
		{"delete", fmt.Sprintf("DELETE FROM t WHERE id <= %d", rows)},
	}}
}

// BenchmarkSourceShapes is BenchmarkSource on tables and traffic unlike pgbench's.
func BenchmarkSourceShapes(b *testing.B) {
	scaled := func(n float64) int { return max(int(n**shapeScale), 1) }
	const incompressible = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 8192) i)" // 256 KiB
	tables := scaled(500)
	secure := bulkShape(scaled(100_000), "n int, PRIMARY KEY (id))", "0", "n = 1")
	secure.tls = true
	for _, shape := range []struct {
		name string
		workload
	}{
		{"small", bulkShape(10, "n int, PRIMARY KEY (id))", "0", "n = 1")},
		{"tls", secure},
		{"wide", bulkShape(scaled(10_000), each(100, "n%[1]d int, s%[1]d text", ", ")+", PRIMARY KEY (id))", each(100, "id + %[1]d, 'value %[1]d'", ", "), "n1 = 0")},
		{"toast", bulkShape(scaled(300), "s text, PRIMARY KEY (id))", incompressible, "s = s || '.'")},
		{"composite", bulkShape(scaled(100_000), "tenant uuid, n int, PRIMARY KEY (tenant, id))", "md5((id % 100)::text)::uuid, 0", "n = 1")},
		{"unique", bulkShape(scaled(50_000), "code int UNIQUE, n int, PRIMARY KEY (id))", "id, 0", "n = 1").indexed("CREATE UNIQUE INDEX ON t (code)")},
		{"tiny", workload{schema: "CREATE TABLE t (id int PRIMARY KEY, n int)", fill: "INSERT INTO t VALUES (0, 0)", jobs: []job{
			{"insert", commits(scaled(200_000), "INSERT INTO t VALUES (i, 0)")},
			{"update", commits(scaled(200_000), "UPDATE t SET n = 1 WHERE id = i")},
		}}},
		{"tables", workload{
			schema: each(tables, "CREATE TABLE t%d (id int PRIMARY KEY, n int)", "; "),
			fill:   each(tables, "INSERT INTO t%d SELECT generate_series(-99, 0), 0", "; "),
			jobs: []job{
				{"insert", commits(100*tables, fmt.Sprintf("EXECUTE format('INSERT INTO t%%s VALUES ($1, 0)', 1 + i %% %d) USING i", tables))},
				{"update", commits(100*tables, fmt.Sprintf("EXECUTE format('UPDATE t%%s SET n = 1 WHERE id = $1', 1 + i %% %d) USING i", tables))},
			},
		}},
	} {
		b.Run(shape.name, shape.compare)
	}
}

func (w workload) indexed(sql string) workload {
	w.index = sql
	return w
}
