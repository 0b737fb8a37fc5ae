package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A probe is the connection to one server. It belongs to one goroutine.
type probe struct {
	connect Connect
	timeout time.Duration
	conn    *pgconn.PgConn
}

// A pollFunc questions the server. fresh is true on a new connection.
type pollFunc func(ctx context.Context, fresh bool) error

// run polls until ctx ends, and calls fail each time that does not work.
func (p *probe) run(ctx context.Context, interval time.Duration, poll pollFunc, fail func(error)) {
	defer p.hangUp()
	for {
		reused := p.conn != nil
		err := p.try(ctx, poll)
		if err != nil && reused && !pgconn.Timeout(err) && ctx.Err() == nil {
			// One connection ending says little about the server.
			err = p.try(ctx, poll)
		}
		if err != nil && ctx.Err() == nil {
			fail(err)
		}
		pause := interval
		if p.conn == nil {
			pause = max(interval, redialPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (p *probe) try(ctx context.Context, poll pollFunc) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	fresh := p.conn == nil
	if fresh {
		conn, err := p.connect(ctx)
		if err != nil {
			return err
		}
		p.conn = conn
	}
	err := poll(ctx, fresh)
	if err != nil {
		p.hangUp()
	}
	return err
}

func (p *probe) hangUp() {
	if p.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
	defer cancel()
	_ = p.conn.Close(ctx) // the descriptor is closed whatever the error
	p.conn = nil
}

// row runs a query that returns one row of n columns. NULL comes back as "".
func (p *probe) row(ctx context.Context, n int, sql string) ([]string, error) {
	results, err := p.conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) != n {
		return nil, fmt.Errorf("expected one row of %d columns from %q", n, sql)
	}
	row := make([]string, n)
	for i, value := range results[0].Rows[0] {
		row[i] = string(value)
	}
	return row, nil
}

// optional returns the value of an expression, or "" if this role may not
// evaluate it or this kind of server cannot.
func (p *probe) optional(ctx context.Context, expression string) (string, error) {
	row, err := p.row(ctx, 1, "SELECT "+expression)
	if _, refused := errors.AsType[*pgconn.PgError](err); refused && !p.conn.IsClosed() {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return row[0], nil
}

func (p *probe) systemID(ctx context.Context) (string, error) {
	return p.optional(ctx, "system_identifier FROM pg_catalog.pg_control_system()")
}
