package bench

import (
	"fmt"
	"strings"
)

// This file holds the application-like statements on sql/shop.sql's tables,
// mostly as pgbench scripts.

const (
	customerCount = 10_000
	pickCustomer  = "\\set id random(1, 10000)\n"

	// driverQuery is what each driver runs. Its first column is its parameter.
	driverQuery = "SELECT id, email_address, account_balance, created_at FROM pgshunt_bench.customers WHERE id = $1"
)

const joinScript = pickCustomer + `SELECT c.first_name, c.last_name, o.id, o.status, o.total
FROM pgshunt_bench.customers c JOIN pgshunt_bench.orders o ON o.customer_id = c.id
WHERE c.id = :id ORDER BY o.placed_at DESC;`

const aggregateScript = pickCustomer + `SELECT status, count(*), sum(total), max(placed_at)
FROM pgshunt_bench.orders WHERE customer_id BETWEEN :id AND :id + 9 GROUP BY status;`

const traceScript = pickCustomer + `\set trace random(1000000000000000, 9999999999999999)
/*controller='customers',action='show',traceparent='00-4bf92f3577b34da6:trace-00f067aa0ba902b7-01'*/
` + emailRead

const (
	emailRead = "SELECT email_address FROM pgshunt_bench.customers WHERE id = :id;\n"

	transactionScript = pickCustomer + "BEGIN;\n" + emailRead + "COMMIT;"
	setLocalScript    = pickCustomer + "BEGIN;\nSET LOCAL app.customer = :id;\n" + emailRead + "COMMIT;"
	setScript         = pickCustomer + "SET app.customer = :id;\n" + emailRead
	lockScript        = pickCustomer + "SELECT pg_advisory_lock(:id);\n" + emailRead + "SELECT pg_advisory_unlock(:id);"
	insertScript      = pickCustomer + "INSERT INTO pgshunt_bench.visits (customer_id) VALUES (:id) RETURNING id;"
)

var batchScript = "\\startpipeline\n" + strings.Repeat(pickCustomer+emailRead, 20) + "\\endpipeline"

var customerColumns = strings.Fields(`id email_address first_name last_name password_digest phone_number
	address_line_1 address_line_2 city postal_code country_code preferred_locale time_zone is_verified
	marketing_opt_in sign_in_count account_balance preferences external_id created_at updated_at deleted_at`)

func ormScript() string {
	columns := make([]string, len(customerColumns))
	for i, name := range customerColumns {
		columns[i] = fmt.Sprintf(`"customers"."%s" AS "customers_%[1]s"`, name)
	}
	return pickCustomer + "SELECT " + strings.Join(columns, ", ") +
		` FROM "pgshunt_bench"."customers" WHERE "customers"."id" = :id AND "customers"."deleted_at" IS NULL LIMIT 1;`
}

// manyShapes returns as many scripts as pgbench takes, each with its own columns
// and condition. A table alias that varies makes four shapes of each.
func manyShapes() []string {
	const maxScripts = 128
	conditions := []string{
		"id = :id",
		"id = :id AND deleted_at IS NULL",
		"id IN (:id, :id + 1)",
		"id >= :id ORDER BY id LIMIT 3",
		"id = :id AND lower(country_code) <> 'xx'",
		"id BETWEEN :id AND :id + 2",
		"id = :id AND coalesce(sign_in_count, 0) >= 0",
		"id = :id LIMIT 1",
	}
	scripts := make([]string, maxScripts)
	for i := range scripts {
		first := i / len(conditions)
		scripts[i] = fmt.Sprintf("%s\\set alias random(1, 4)\nSELECT %s FROM pgshunt_bench.customers c:alias WHERE %s;",
			pickCustomer, strings.Join(customerColumns[first:first+1+first%4], ", "), conditions[i%len(conditions)])
	}
	return scripts
}

// longRead returns a point read that a list of literals pads to about size bytes.
func longRead(id string, size int) string {
	var sql strings.Builder
	fmt.Fprintf(&sql, "SELECT email_address FROM pgshunt_bench.customers WHERE id = %s AND password_digest NOT IN (''", id)
	for i := 0; sql.Len() < size; i++ {
		fmt.Fprintf(&sql, ", '%064x'", i)
	}
	return sql.String() + ")"
}

func longScript(size int) string { return pickCustomer + longRead(":id", size) + ";" }
