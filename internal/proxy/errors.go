package proxy

import (
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/state"
	"github.com/pgshunt/pgshunt/router"
)

// SQLSTATEs that only the proxy's core looks at or raises.
const (
	readOnlyTransaction        = "25006"
	inFailedTransaction        = "25P02"
	idleInTransactionTimeout   = "25P03"
	invalidStatementName       = "26000"
	duplicatePreparedStatement = "42P05"
	objectNotInState           = "55000"
)

// These use the server's own words, which clients look for.
var (
	errCanceled = pgerr.New(pgerr.QueryCanceled, "canceling statement due to user request", "")
	errShutdown = pgerr.New(pgerr.AdminShutdown, "terminating connection due to administrator command", "")
	errAborted  = pgerr.New(inFailedTransaction,
		"current transaction is aborted, commands ignored until end of transaction block", "")
	errResultChanged = &pgconn.PgError{
		Code: pgerr.FeatureNotSupported, Message: "cached plan must not change result type",
		Routine: "RevalidateCachedQuery", // pgjdbc and asyncpg prepare again on seeing it
	}
)

var errRulesChanged = pgerr.New(pgerr.FeatureNotSupported,
	"the rule that matched this prepared statement no longer does", "Prepare the statement again.")

func errDuplicateStatement(name []byte) *pgconn.PgError {
	return pgerr.New(duplicatePreparedStatement, fmt.Sprintf(`prepared statement "%s" already exists`, name), "")
}

func errProtocol(cause error) *pgconn.PgError {
	return pgerr.New(pgerr.ProtocolViolation, cause.Error(), "")
}

func errNoRoute(command router.Command) *pgconn.PgError {
	return pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("no route matches %s", command),
		"End the proxy's routes with one that has no conditions.")
}

func errSpansServers(current, wanted *target) *pgconn.PgError {
	return pgerr.New(pgerr.FeatureNotSupported,
		fmt.Sprintf("a statement routed to server %q cannot join a transaction on server %q", wanted.server.name, current.server.name),
		"Send it by itself: not in the same transaction, multi-statement query or pipeline batch.")
}

func errTooLargeToRewrite(size int) *pgconn.PgError {
	return pgerr.New(pgerr.ProgramLimitExceeded,
		fmt.Sprintf("a query of %d bytes holds a statement that the proxy must rewrite", size),
		fmt.Sprintf("Send that statement by itself, or in a query of at most %d bytes.", maxWholeQuery))
}

func errLimit(what string, limit int, key string) *pgconn.PgError {
	return pgerr.New(pgerr.ProgramLimitExceeded, fmt.Sprintf("the limit of %d %s has been reached", limit, what),
		"Use fewer, or raise "+key+" in the proxy's configuration.")
}

func errTooMany(what string, limit int, key string) *pgconn.PgError {
	err := errLimit(what, limit, key)
	err.Code = pgerr.TooManyConnections
	return err
}

func errPinLimit(pins state.Pins, limit int) *pgconn.PgError {
	err := errTooMany("pinned server connections", limit, "pool.pinned")
	err.Detail = fmt.Sprintf("The statement needs a connection of its own (%s).", pins)
	return err
}

func errWaitTimeout(server string, waited time.Duration, cause error) *pgconn.PgError {
	if pgerr.Code(cause) == pgerr.TooManyConnections { // it names the limit
		return errConnect(server, cause)
	}
	if cause != nil {
		return pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("cannot connect to server %q: %v", server, cause), "")
	}
	return pgerr.New(pgerr.TooManyConnections,
		fmt.Sprintf("no connection to server %q became free within %s", server, waited),
		"Shorten transactions, or raise pool.size or pool.wait_timeout in the proxy's configuration.")
}

func errConnect(server string, cause error) *pgconn.PgError {
	if pgerr.Code(cause) == "" {
		cause = fmt.Errorf("cannot connect to server %q: %w", server, cause)
	}
	return pgerr.WithSeverity(pgerr.From(cause, pgerr.ConnectionFailure), "ERROR")
}

func errServerLost(server string, cause error) *pgconn.PgError {
	return pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("lost the connection to server %q: %v", server, cause), "")
}

func errRestore(server string, cause *pgconn.PgError) *pgconn.PgError {
	return pgerr.New(cause.Code,
		fmt.Sprintf("cannot apply this session's settings on server %q: %s", server, cause.Message), cause.Hint)
}

// refusesSettings reports whether the cause of an errRestore will last: a value,
// a name or a privilege, and not a timeout or a lost connection.
func refusesSettings(sqlstate string) bool {
	return strings.HasPrefix(sqlstate, "22") || strings.HasPrefix(sqlstate, "42")
}

func errIdleInTransaction(limit time.Duration) *pgconn.PgError {
	return pgerr.New(idleInTransactionTimeout, "terminating connection due to idle-in-transaction timeout",
		fmt.Sprintf("The proxy's limits.idle_in_transaction is %s.", limit))
}

func isFatal(err *pgconn.PgError) bool {
	severity := err.SeverityUnlocalized
	if severity == "" {
		severity = err.Severity
	}
	return severity == "FATAL" || severity == "PANIC"
}

func errNoRoutes(user, database string) *pgconn.PgError {
	return pgerr.New(pgerr.InvalidCatalogName, fmt.Sprintf("no route matches user %q and database %q", user, database),
		"Add one to the proxy's routes.")
}
