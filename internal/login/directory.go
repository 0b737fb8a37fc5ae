package login

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

const (
	// maxLookups bounds a directory's connections. A second opens only while
	// the first is busy.
	maxLookups = 2
	// lookupIdle and lookupLife close a connection that is unused, or so old
	// that its host name may have moved.
	lookupIdle = 30 * time.Second
	lookupLife = 5 * time.Minute
	// guestLife is for a database that someone may drop or copy. DROP DATABASE
	// and CREATE DATABASE wait five seconds for other sessions to leave.
	guestLife = 2 * time.Second
	// lookupTimeout gives up on a connection whose server has gone silent.
	lookupTimeout = 5 * time.Second
	// maxRoleAge keeps a client from holding on to an answer by logging in slowly.
	maxRoleAge = 100 * time.Millisecond
	// unablePause is how long a directory that could not open stays shut.
	unablePause = 5 * time.Second

	statementName = "role"
	nameOID       = 19

	defaultSecretQuery = `SELECT rolname, rolpassword FROM pg_catalog.pg_authid WHERE rolname OPERATOR(pg_catalog.=) $1`
	noSecretQuery      = `SELECT NULL, NULL`
)

// roleQuery returns the query for user $1 in database $2, around one that gives
// a name and a secret. Every name in it is qualified, operators too.
func roleQuery(secretQuery string) string {
	return `SELECT (SELECT secret FROM (` + strings.TrimRight(secretQuery, "; \t\r\n") + `
		) AS found(name, secret) LIMIT 1),
		r.rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now(),
		r.rolcanlogin AND d.datallowconn AND pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT')
	FROM pg_catalog.pg_roles r
	LEFT JOIN pg_catalog.pg_database d ON d.datname OPERATOR(pg_catalog.=) $2
	WHERE r.rolname OPERATOR(pg_catalog.=) $1`
}

// role is what a server's catalog says of a user. It is zero for no such user.
type role struct {
	secret  Secret
	expired bool
	// mayConnect says that the role has LOGIN, and CONNECT on a database that
	// exists and is open.
	mayConnect bool
}

// errUnable means that the server is up, but will not run the look-up.
var errUnable = errors.New("cannot look up roles")

// door is one way to open a directory's connection.
type door struct {
	open func(context.Context) (*pgconn.PgConn, error)
	life time.Duration
}

// directory looks up roles on a few lasting connections, which never see a
// client's settings.
type directory struct {
	query    string
	onUnable func(cause error) // called when it stops working, not each time
	slots    chan struct{}
	roles    answers[subject, *role]

	mu        sync.Mutex
	idle      []*lookupConn
	shutUntil time.Time // zero while it works
	closed    bool
}

// subject is whom a look-up is about.
type subject struct{ user, database string }

type lookupConn struct {
	*pgconn.PgConn
	expires time.Time
	reaper  *time.Timer // runs while idle
}

func newDirectory(query string, onUnable func(error)) *directory {
	return &directory{query: query, onUnable: onUnable, slots: make(chan struct{}, maxLookups)}
}

// find returns the role of a client that arrived at the given time. Any look-up
// begun since then will do, so a crowd shares one, and yet a change counts for
// every client that connects after it.
func (d *directory) find(ctx context.Context, doors []door, who subject, arrived time.Time) (*role, error) {
	after := time.Now().Add(-maxRoleAge)
	if arrived.After(after) {
		after = arrived
	}
	return d.roles.get(ctx, who, after, func(bool) (*role, error) { return d.lookUp(ctx, doors, who) })
}

// lookUp asks the server, through the first door that works if it needs a new
// connection.
func (d *directory) lookUp(ctx context.Context, doors []door, who subject) (*role, error) {
	select {
	case d.slots <- struct{}{}:
		defer func() { <-d.slots }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	conn, shut := d.take()
	if conn != nil {
		if r, err := d.ask(ctx, conn, who); err == nil {
			return r, nil
		}
		// It may have died while idle, so a new one has the last word.
	} else if shut {
		return nil, errUnable
	}

	var cause error
	for _, door := range doors {
		conn, err := d.open(ctx, door)
		if err == nil {
			return d.ask(ctx, conn, who)
		}
		if ctx.Err() != nil || upstream.Transient(err) || pgerr.Code(err) == pgerr.TooManyConnections {
			return nil, err
		}
		if cause == nil || errors.Is(cause, upstream.ErrNoUser) {
			cause = err
		}
	}
	d.shut(cause)
	return nil, errUnable
}

// open connects, and tries the query, as only running it checks privileges.
func (d *directory) open(ctx context.Context, door door) (*lookupConn, error) {
	pg, err := door.open(ctx)
	if err != nil {
		return nil, err
	}
	conn := &lookupConn{PgConn: pg, expires: time.Now().Add(door.life)}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if _, err = conn.Prepare(ctx, statementName, d.query, []uint32{nameOID, nameOID}); err == nil {
		_, err = conn.find(ctx, subject{})
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

// ask runs the query, and then keeps or closes the connection.
func (d *directory) ask(ctx context.Context, conn *lookupConn, who subject) (*role, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	r, err := conn.find(ctx, who)
	if err != nil || !d.keep(conn) {
		conn.close()
	}
	return r, err
}

func (d *directory) take() (conn *lookupConn, shut bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.idle); n > 0 {
		conn, d.idle = d.idle[n-1], d.idle[:n-1]
		conn.reaper.Stop()
	}
	return conn, time.Now().Before(d.shutUntil)
}

func (d *directory) keep(conn *lookupConn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shutUntil = time.Time{}
	left := min(lookupIdle, time.Until(conn.expires))
	if d.closed || left <= 0 {
		return false
	}
	d.idle = append(d.idle, conn)
	conn.reaper = time.AfterFunc(left, func() { d.reap(conn) })
	return true
}

func (d *directory) reap(conn *lookupConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.Index(d.idle, conn); i >= 0 {
		d.idle = slices.Delete(d.idle, i, i+1)
		conn.close()
	}
}

func (d *directory) shut(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shutUntil.IsZero() {
		d.onUnable(cause)
	}
	d.shutUntil = time.Now().Add(unablePause)
}

func (d *directory) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.idle {
		conn.reaper.Stop()
		conn.close()
	}
	d.idle, d.closed = nil, true
}

func (c *lookupConn) find(ctx context.Context, who subject) (*role, error) {
	result := c.ExecPrepared(ctx, statementName, [][]byte{[]byte(who.user), []byte(who.database)}, nil, nil).Read()
	const dataException = "22" // such as a name that is not in the server's encoding
	switch {
	case result.Err != nil && !strings.HasPrefix(pgerr.Code(result.Err), dataException):
		return nil, result.Err
	case len(result.Rows) == 0:
		return new(role), nil
	}
	row := result.Rows[0]
	secret, _ := parseSecret(string(row[0])) // a broken verifier is no secret
	return &role{secret: secret, expired: string(row[1]) == "t", mayConnect: string(row[2]) == "t"}, nil
}

// close does not block: an idle socket has room for a goodbye.
func (c *lookupConn) close() { _ = c.Close(context.Background()) }
