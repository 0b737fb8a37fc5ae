package replication

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// closeTimeout bounds a polite goodbye to a server that may have gone.
const closeTimeout = 5 * time.Second

// Conn is a logical replication connection. It is not safe for concurrent use.
type Conn struct{ pg *pgconn.PgConn }

// Connect opens a replication connection and applies [PinSettings]. Unless config
// sets client_encoding, text arrives as UTF-8, or as it is stored if the
// database's encoding is SQL_ASCII.
func Connect(ctx context.Context, config *pgconn.Config) (*Conn, error) {
	config = config.Copy()
	if config.RuntimeParams == nil {
		config.RuntimeParams = map[string]string{}
	}
	config.RuntimeParams["replication"] = "database"
	config.DialFunc = dialSocket(config.DialFunc)
	pg, err := pgconn.ConnectConfig(ctx, config)
	if sqlState(err) == stateInsufficientPrivilege {
		return nil, causedBy(ErrPrivilege, err,
			"the user needs CONNECT on the database, and ALTER ROLE "+quoteIdentifier(config.User)+" REPLICATION")
	}
	if err != nil {
		return nil, err
	}
	c := &Conn{pg}
	if err := c.prepare(ctx, config.RuntimeParams["client_encoding"] != ""); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) prepare(ctx context.Context, keepEncoding bool) error {
	if err := PinSettings(ctx, c.pg); err != nil {
		return err
	}
	// SQL_ASCII stores any bytes, and the server would refuse to send some as UTF-8.
	if !keepEncoding {
		encoding := "UTF8"
		if c.pg.ParameterStatus("server_encoding") == "SQL_ASCII" {
			encoding = "SQL_ASCII"
		}
		if _, err := query(ctx, c.pg, "SET client_encoding = "+encoding); err != nil {
			return err
		}
	}
	row, err := queryRow(ctx, c.pg, 1, "SHOW wal_level")
	if err != nil {
		return err
	}
	if row[0] != "logical" {
		return &Error{
			Kind: ErrWALLevel, Detail: "it is " + row[0],
			Hint: "run ALTER SYSTEM SET wal_level = logical and restart the server",
		}
	}
	return nil
}

// PinSettings fixes every setting that affects how values are written and read as
// text, and turns off row security and the time-outs that would cut a long copy
// short. Use it on any connection that takes in values from a stream.
func PinSettings(ctx context.Context, conn *pgconn.PgConn) error {
	_, err := query(ctx, conn, `
		SET search_path = '';
		SELECT set_config(name, value, false)
		FROM (VALUES
			('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'),
			('bytea_output', 'hex'), ('extra_float_digits', '3'), ('lc_monetary', 'C'),
			('array_nulls', 'on'), ('xmloption', 'content'), ('standard_conforming_strings', 'on'),
			('client_min_messages', 'warning'), ('row_security', 'off'),
			('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
			('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0')
		) AS pinned (name, value)
		WHERE current_setting(name, true) IS NOT NULL`)
	return err
}

// PgConn returns the underlying connection, which takes SQL in the simple protocol.
func (c *Conn) PgConn() *pgconn.PgConn { return c.pg }

// Close ends the connection, and with it its temporary slots and exported snapshot.
func (c *Conn) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.pg.Close(ctx)
}

// IdentifySystem returns the server's identity, timeline and flushed position.
func (c *Conn) IdentifySystem(ctx context.Context) (Position, error) {
	row, err := queryRow(ctx, c.pg, 3, "IDENTIFY_SYSTEM")
	if err != nil {
		return Position{}, err
	}
	var p Position
	if _, err := fmt.Sscan(row[0]+" "+row[1], &p.SystemID, &p.Timeline); err != nil {
		return Position{}, fmt.Errorf("IDENTIFY_SYSTEM: %w", err)
	}
	p.LSN, err = pgoutput.ParseLSN(row[2])
	return p, err
}

// CheckHistory fails with [ErrDiverged] unless the server has been through p. It
// cannot notice a restore that kept its timeline and has since passed p again.
func (c *Conn) CheckHistory(ctx context.Context, p Position) error {
	_, err := c.checkHistory(ctx, p)
	return err
}

func (c *Conn) checkHistory(ctx context.Context, p Position) (now Position, err error) {
	if now, err = c.IdentifySystem(ctx); err != nil {
		return Position{}, err
	}
	if p.SystemID != 0 && p.SystemID != now.SystemID {
		return now, diverged("its system identifier is %d, not %d", now.SystemID, p.SystemID)
	}
	end := now.LSN
	if p.Timeline != 0 && p.Timeline != now.Timeline {
		if end, err = c.timelineEnd(ctx, p.Timeline, now.Timeline); err != nil {
			return now, err
		}
	}
	if p.LSN > end {
		return now, diverged("we are at %v, and it got only as far as %v", p.LSN, end)
	}
	return now, nil
}

// timelineEnd returns where the current timeline's history left an earlier one.
func (c *Conn) timelineEnd(ctx context.Context, earlier, current uint32) (LSN, error) {
	if earlier < current {
		row, err := queryRow(ctx, c.pg, 2, fmt.Sprint("TIMELINE_HISTORY ", current))
		if err != nil {
			return 0, err
		}
		for line := range strings.Lines(row[1]) {
			if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.FormatUint(uint64(earlier), 10) {
				return pgoutput.ParseLSN(fields[1])
			}
		}
	}
	return 0, diverged("its timeline %d does not descend from timeline %d", current, earlier)
}

func diverged(format string, args ...any) error {
	return &Error{
		Kind: ErrDiverged, Detail: fmt.Sprintf(format, args...),
		Hint: "if the server was restored or replaced, start again from a snapshot with a new slot",
	}
}

// query runs SQL in the simple protocol, the only one that a replication
// connection takes, and returns the last statement's rows. NULL becomes "".
func query(ctx context.Context, conn *pgconn.PgConn, sql string) ([][]string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return nil, err
	}
	var rows [][]string
	for _, values := range results[len(results)-1].Rows {
		row := make([]string, len(values))
		for i, v := range values {
			row[i] = string(v)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// queryRow is query for a result of one row with at least the given columns.
func queryRow(ctx context.Context, conn *pgconn.PgConn, columns int, sql string) ([]string, error) {
	rows, err := query(ctx, conn, sql)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) < columns {
		return nil, fmt.Errorf("%s: expected one row of %d columns, got %q", sql, columns, rows)
	}
	return rows[0], nil
}

func quoteIdentifier(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }

// quoteOption quotes a string for a replication command, which has no escapes.
func quoteOption(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// quoteLiteral quotes a string for SQL, whatever standard_conforming_strings is.
func quoteLiteral(s string) string { return "E" + quoteOption(strings.ReplaceAll(s, `\`, `\\`)) }
