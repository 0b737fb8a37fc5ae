package console_test

import (
	"slices"
	"testing"

	"github.com/pgshunt/pgshunt/internal/admin"
	"github.com/pgshunt/pgshunt/internal/intercept"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// FuzzCommand checks that the console claims a text or refuses it with a
// SQLSTATE, and does the same after a comment and an empty statement.
func FuzzCommand(f *testing.F) {
	for _, seed := range []string{"", "show pools;", `PAUSE "my db"`, "KILL_CLIENT 7", "SET LOCAL TIME ZONE 'UTC'", "SET pool.size = 1", "RELOAD; RESUME", "KILL E'\\"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		match := func(sql string) (columns []string, sqlstate string) {
			statement, err := new(admin.Console).Match(intercept.Request{SQL: sql})
			if sqlstate = pgerr.Code(err); (statement == nil) == (sqlstate == "") {
				t.Fatalf("%q gave %v and %v", sql, statement, err)
			} else if statement != nil {
				columns = statement.Columns()
			}
			return columns, sqlstate
		}
		columns, sqlstate := match(sql)
		if again, code := match("/* a /* b */ */ ;\r\n" + sql); code != sqlstate || !slices.Equal(again, columns) {
			t.Errorf("%q gave %v %q, but %v %q after a comment", sql, columns, sqlstate, again, code)
		}
	})
}
