package catalog

import "github.com/pgshunt/pgshunt/router"

// firstUserOID is the first OID given out after initdb.
const firstUserOID = 16384

// builtInUnsafe corrects what a built-in function's markings suggest.
func builtInUnsafe(name string, marked bool) bool {
	switch name {
	case "clock_timestamp", "timeofday", "gen_random_uuid", "uuidv4", "uuidv7",
		"current_schema", "current_schemas", "age", "pg_get_viewdef":
		// These leave no state behind and need none.
		return false
	case "pg_is_in_recovery", "inet_server_addr", "inet_server_port":
		// These tell a client where its reads go, so must not alter that.
		return false
	case "pg_my_temp_schema", "pg_is_other_temp_schema":
		// The router catches a direct call. Within information_schema's views
		// they matter only to a client with temporary objects, which is pinned;
		// and those views have names as common as "views" and "tables".
		return false
	case "current_setting":
		// This depends on its argument, which the router and readTree judge.
		return false
	case "pg_get_replication_slots", "pg_postmaster_start_time", "pg_conf_load_time",
		"pg_current_snapshot", "txid_current_snapshot":
		// These describe the server that runs them.
		return true
	}
	call := "SELECT " + router.QuoteIdent(name) + "()"
	return marked || !router.Analyze([]byte(call), router.Dialect{}).PlainRead()
}
