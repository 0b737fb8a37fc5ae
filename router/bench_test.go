package router_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

type sample struct{ name, sql string }

func list(format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i*7919)
	}
	return strings.Join(items, ", ")
}

const pointRead = "SELECT abalance FROM pgbench_accounts WHERE aid = 481516;"

var samples = []sample{
	{"point", pointRead},
	{"traced", "/* traceparent='00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01',route='/orders' */ " + pointRead},
	{"quoted-columns", "SELECT " + strings.Repeat(`"orders"."shipping_address", "orders"."id", `, 40) + `1 FROM "orders" WHERE "id" = $1`},
	{"aliased-columns", "SELECT " + list("o1_0.created_at AS col_%d_0_", 80) + " FROM orders o1_0 WHERE o1_0.id = $1"},
	{"in-integers", "SELECT * FROM t WHERE id IN (" + list("%d", 10000) + ")"},
	{"in-strings", "SELECT * FROM t WHERE id IN (" + list("'user-%d'", 10000) + ")"},
	{"in-parameters", "SELECT * FROM t WHERE id IN (" + list("$%d", 10000) + ")"},
	{"rows", "INSERT INTO t VALUES " + list("(%d, 'some text', true)", 10000)},
	{"1MB-literal", "SELECT '" + strings.Repeat(`{"key": "value"}`, 1<<16) + "'::jsonb"},
}

func BenchmarkScan(b *testing.B) {
	for _, s := range []sample{
		samples[0], samples[1],
		{"update", "update accounts set balance = 1"},
		{"ddl", "CREATE OR REPLACE TEMP VIEW v AS SELECT 1"},
	} {
		b.Run(s.name, func(b *testing.B) {
			sql := []byte(s.sql)
			for b.Loop() {
				router.Scan(sql)
			}
		})
	}
}

func benchmarkSamples(b *testing.B, f func(sql []byte)) {
	for _, s := range samples {
		b.Run(s.name, func(b *testing.B) {
			sql := []byte(s.sql)
			b.SetBytes(int64(len(sql)))
			b.ReportAllocs()
			for b.Loop() {
				f(sql)
			}
		})
	}
}

func BenchmarkShape(b *testing.B) {
	var shape []byte
	benchmarkSamples(b, func(sql []byte) { shape = router.AppendShape(shape[:0], sql, router.Dialect{}) })
}

func BenchmarkAnalyze(b *testing.B) {
	benchmarkSamples(b, func(sql []byte) { router.Analyze(sql, router.Dialect{}) })
}
