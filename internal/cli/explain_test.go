package cli_test

import (
	"strings"
	"testing"
)

func TestExplain(t *testing.T) {
	for _, tt := range []struct {
		example, sql string
		status       int
		want         string
	}{
		{"rewrite-two-servers", "\ufeffselect 1;\r\nCREATE TABLE t (n int);", 0, `SELECT goes to main, unchanged
CREATE TABLE goes to main, and is planned by rewrite rule 1:
  1. on main
     CREATE TABLE t (n int)
     -- undo: ROLLBACK, or once committed DROP TABLE t
  2. on copy
`},
		{"rewrite-subscription", "CREATE SUBSCRIPTION s PUBLICATION p", 0, "CONNECTION '********' PUBLICATION p"},
		{"risingwave", "CREATE TABLE a_b (n INT)", 0, "topic='a-b', properties.bootstrap.server='kafka:29092'"},
		{"risingwave", "SELECT 1;\n/* é */ CREATE TABLE t (n INT PRMARY KEY)", 1, "line 2, column 31: syntax error"},
		{"risingwave", " ; ", 1, "no statement"},
	} {
		status, out := pgshunt(t, "explain", "--config", "../../docs/examples/"+tt.example+".yaml", tt.sql)
		if status != tt.status || !strings.Contains(out, tt.want) {
			t.Errorf("%s: status %d:\n%s", tt.sql, status, out)
		}
	}
}
