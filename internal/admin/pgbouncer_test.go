package admin_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

const (
	socketColumns = `type user database replication state addr #port local_addr #local_port connect_time request_time
		#wait #wait_us #close_needed ptr link #remote_pid tls application_name #prepared_statements #id`
	aloneColumns = `database #server_assignment_count #xact_count #query_count #bytes_received #bytes_sent #xact_time #query_time #wait_time`
)

// pgbouncerColumns is what PgBouncer 1.25 sends, with # before each number.
var pgbouncerColumns = map[string]string{
	"CLIENTS": socketColumns,
	"SERVERS": socketColumns,
	"CONFIG":  "key value default changeable",
	"LISTS":   "list #items",
	"STATE":   "key value",
	"TOTALS":  "name #value",
	"VERSION": "version",
	"POOLS": `database user #cl_active #cl_waiting #cl_active_cancel_req #cl_waiting_cancel_req #sv_active #sv_active_cancel
		#sv_being_canceled #sv_idle #sv_used #sv_tested #sv_login #maxwait #maxwait_us pool_mode load_balance_hosts`,
	"DATABASES": `name host #port database force_user #pool_size #min_pool_size #reserve_pool_size #server_lifetime pool_mode
		load_balance_hosts #max_connections #current_connections #max_client_connections #current_client_connections #paused #disabled`,
	"USERS": `name pool_size reserve_pool_size pool_mode #max_user_connections #current_connections
		#max_user_client_connections #current_client_connections`,
	"STATS": `database #total_server_assignment_count #total_xact_count #total_query_count #total_received #total_sent
		#total_xact_time #total_query_time #total_wait_time #total_client_parse_count #total_server_parse_count #total_bind_count
		#avg_server_assignment_count #avg_xact_count #avg_query_count #avg_recv #avg_sent
		#avg_xact_time #avg_query_time #avg_wait_time #avg_client_parse_count #avg_server_parse_count #avg_bind_count`,
	"STATS_TOTALS":   aloneColumns + " #client_parse_count #server_parse_count #bind_count",
	"STATS_AVERAGES": aloneColumns + " #avg_client_parse_count #avg_server_parse_count #avg_bind_count",
}

func TestReportsBeginWithPgBouncersColumns(t *testing.T) {
	r := start(t, pooled)
	r.connect(t, "BEGIN", "SELECT 1")
	for report, columns := range pgbouncerColumns {
		rows, err := r.console.Query(t.Context(), "SHOW "+report)
		expect(t, "", err)
		var got []string
		for _, field := range rows.FieldDescriptions() {
			got = append(got, map[uint32]string{pgtype.Int4OID: "#", pgtype.Int8OID: "#"}[field.DataTypeOID]+field.Name)
		}
		if want := strings.Fields(columns); len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
			t.Errorf("SHOW %s has\n%v, want first\n%v", report, got, want)
		}
		if values, err := pgx.CollectRows(rows, pgx.RowToMap); err != nil || len(values) == 0 {
			t.Errorf("SHOW %s gave %d rows: %v", report, len(values), err)
		}
	}
}

func TestNumbersAreTheSameInTextAndBinary(t *testing.T) {
	r := start(t, "pool: {mode: transaction, size: 70000}")
	r.connect(t, "SELECT 1", "SELECT 2")
	r.await(t, "STATS", map[string]string{"total_query_count": "2"})
	for _, c := range []struct{ report, column, want string }{
		{"DATABASES", "pool_size", "int32 70000"}, {"STATS", "total_query_count", "int64 2"}, {"HEALTH", "lag_ms", "<nil> <nil>"},
	} {
		for _, format := range []int16{pgx.TextFormatCode, pgx.BinaryFormatCode} {
			rows, _ := r.console.Query(t.Context(), "SHOW "+c.report, pgx.QueryResultFormats{format})
			row, err := pgx.CollectOneRow(rows, pgx.RowToMap)
			if got := fmt.Sprintf("%T %[1]v", row[c.column]); got != c.want || err != nil {
				t.Errorf("%s in format %d: got %s (%v), want %s", c.column, format, got, err, c.want)
			}
		}
	}
}

// An exporter fails its whole scrape if two rows have the same key.
func TestOneRowForADatabaseOnTwoServers(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).URL("")
	p := proxytest.Start(t, fmt.Sprintf("servers: {a: {url: %q}, b: {url: %[1]q}}\nroutes: [{commands: SHOW, to: a}, {to: b}]\n", url)+adminConfig+pooled)
	r := rig{Proxy: p, database: "postgres", console: pgtest.Connect(t, p.URL("pgbouncer"))}
	r.connect(t, "BEGIN", "SHOW work_mem")
	r.connect(t, "BEGIN", "SELECT 1")
	r.await(t, "POOLS", map[string]string{"cl_active": "2", "sv_active": "2"})
	for report, want := range map[string]int{"POOLS": 1, "DATABASES": 1, "USERS": 1, "STATS": 1, "NODE_POOLS": 2} {
		if got := len(proxytest.Show(t, r.console, "SHOW "+report)); got != want {
			t.Errorf("SHOW %s has %d rows, want %d", report, got, want)
		}
	}
	expect(t, "", run(t, r.console, "PAUSE unused"))
	r.await(t, "DATABASES", map[string]string{"name": "unused", "paused": "1"})
}

func TestLongReportComesWhole(t *testing.T) {
	const routes = 700
	r := start(t, "routes:\n"+strings.Repeat("  - {users: someone, to: main}\n", routes))
	rows := proxytest.Show(t, r.console, "SHOW ROUTES")
	for i, row := range rows {
		if row["position"] != fmt.Sprint(i+1) || row["users"] != "someone" {
			t.Fatalf("row %d is %v", i+1, row)
		}
	}
	if len(rows) != routes {
		t.Errorf("got %d rows, want %d", len(rows), routes)
	}
}

func TestTransactionTimeIncludesPausesOnlyWithinOne(t *testing.T) {
	r := start(t, "")
	const pause = 50 * time.Millisecond
	conn := r.connect(t)
	var allowed time.Duration
	for _, statements := range [][]string{{"BEGIN", "COMMIT"}, {"SELECT 1"}} {
		began := time.Now()
		for i, statement := range statements {
			time.Sleep(time.Duration(i) * pause)
			expect(t, "", run(t, conn, statement))
		}
		allowed += time.Since(began)
		time.Sleep(pause)
	}
	micros, _ := strconv.Atoi(r.await(t, "STATS", map[string]string{"total_xact_count": "2"})["total_xact_time"])
	if got := time.Duration(micros) * time.Microsecond; got < pause || got > allowed {
		t.Errorf("got %s, want from %s to %s", got, pause, allowed)
	}
}

func TestReportsSayWhichOfTheHostsIsInUse(t *testing.T) {
	t.Parallel()
	pg := pgtest.Shared(t)
	nowhere, err := pgtest.FreeAddr()
	expect(t, "", err)
	hosts := nowhere + "," + pg.Addr()
	p := proxytest.Start(t, serverConfig(strings.Replace(pg.URL(""), pg.Addr(), hosts, 1))+adminConfig+pooled)
	r := rig{Proxy: p, database: "postgres", console: pgtest.Connect(t, p.URL("pgbouncer"))}
	r.connect(t)
	r.await(t, "HEALTH", map[string]string{"hosts": hosts, "address": pg.Addr()})
	r.await(t, "DATABASES", map[string]string{"host": pgtest.Host, "port": strconv.Itoa(pg.Port)})
}
