package proxy_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
	"github.com/pgshunt/pgshunt/internal/stats"
)

// rig is a proxy in front of a database of its own.
type rig struct {
	*testing.T
	*proxytest.Proxy
	server   *pgtest.Server
	database string
}

func newRig(t *testing.T, pool string, schema ...string) *rig {
	t.Helper()
	r := &rig{T: t, server: pgtest.Shared(t)}
	r.database = r.server.NewDatabase(t)
	r.server.MustExec(t, r.database, schema...)
	r.Proxy = proxytest.Start(t, fmt.Sprintf("servers: {main: {url: '%s'}}\n%s", r.server.URL(""), pool))
	return r
}

func (r *rig) connect() *pgconn.PgConn { return pgtest.Connect(r.T, r.URL(r.database)).PgConn() }
func (r *rig) direct() *pgconn.PgConn  { return pgtest.Connect(r.T, r.server.URL(r.database)).PgConn() }

func (r *rig) count(counter stats.Counter) (sum int64) {
	for _, pool := range r.Snapshot().Pools {
		sum += pool.Totals[counter]
	}
	return sum
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	pgtest.Eventually(r.T, what, holds)
}

// value returns the first value of a Query's last result, and fails the test on an error.
func (r *rig) value(conn *pgconn.PgConn, sql string) string {
	r.Helper()
	value, err := queryValue(r.Context(), conn, sql)
	if err != nil {
		r.Fatalf("%s: %v", sql, err)
	}
	return value
}

func queryValue(ctx context.Context, conn *pgconn.PgConn, sql string) (string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// protocol is one way to send a statement that has one integer parameter, $1.
type protocol struct {
	name string
	run  func(ctx context.Context, conn *pgconn.PgConn, sql string, n int) (string, error)
}

var protocols = []protocol{
	{"simple", func(ctx context.Context, conn *pgconn.PgConn, sql string, n int) (string, error) {
		return queryValue(ctx, conn, strings.ReplaceAll(sql, "$1", strconv.Itoa(n)))
	}},
	{"extended", func(ctx context.Context, conn *pgconn.PgConn, sql string, n int) (string, error) {
		return onlyValue(conn.ExecParams(ctx, sql, [][]byte{[]byte(strconv.Itoa(n))}, nil, nil, nil).Read())
	}},
	{"prepared", func(ctx context.Context, conn *pgconn.PgConn, sql string, n int) (string, error) {
		names := conn.CustomData()
		name, ok := names[sql].(string)
		if !ok {
			name = "s" + strconv.Itoa(len(names))
			if _, err := conn.Prepare(ctx, name, sql, nil); err != nil {
				return "", err
			}
			names[sql] = name
		}
		return onlyValue(conn.ExecPrepared(ctx, name, [][]byte{[]byte(strconv.Itoa(n))}, nil, nil).Read())
	}},
}

func onlyValue(result *pgconn.Result) (string, error) {
	if result.Err != nil || len(result.Rows) != 1 {
		return fmt.Sprint(len(result.Rows), " rows"), result.Err
	}
	return string(result.Rows[0][0]), nil
}
