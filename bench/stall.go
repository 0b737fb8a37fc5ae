package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/jackc/pgx/v5/pgconn"
)

// A disturbance begins just before a run's window and is ended just after it.
type disturbance func(ctx context.Context, s *server, in *instance) (end func() error, err error)

// stallOneRead teaches the proxy that a read is fast, and then makes that read
// wait for a table lock until the window closes.
func stallOneRead(ctx context.Context, s *server, in *instance) (_ func() error, err error) {
	const lessons = 50
	// A new shape each time: a proxy may distrust one that has stalled before.
	read := fmt.Sprintf("SELECT id AS c%d FROM pgshunt_bench.locked", rand.Uint32())

	reader, err := pgconn.Connect(ctx, in.urls[0].String())
	if err != nil {
		return nil, err
	}
	locker, err := pgconn.Connect(ctx, s.url.String())
	if err != nil {
		return nil, errors.Join(err, reader.Close(ctx))
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, reader.Close(ctx), locker.Close(ctx))
		}
	}()
	for range lessons {
		if err := readRows(reader.Exec(ctx, read), 1, ignoreRow); err != nil {
			return nil, err
		}
	}
	if err := locker.Exec(ctx, "BEGIN; LOCK TABLE pgshunt_bench.locked").Close(); err != nil {
		return nil, err
	}
	stalled := reader.Exec(ctx, read)
	return func() error {
		return errors.Join(locker.Close(ctx), readRows(stalled, 1, ignoreRow), reader.Close(ctx))
	}, nil
}
