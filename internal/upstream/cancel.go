package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/pgshunt/pgshunt/codec"
)

// CancelKey cancels what one connection is running. It is zero if the server
// sent no key, as RisingWave does not after a password login.
type CancelKey struct {
	PID    uint32
	secret []byte
	at     *endpoint
}

// Address returns the address that the connection uses, or "" for a zero key.
func (k CancelKey) Address() string {
	if k.at == nil {
		return ""
	}
	return k.at.address
}

// Cancel sends a cancel request to the very address that the connection uses,
// over TLS if it does. It returns nil only once the server has hung up, which
// it does after signalling the backend, so a later query is safe from it.
func (k CancelKey) Cancel(ctx context.Context) error {
	if k.at == nil {
		return errors.New("the server gave this connection no cancel key")
	}
	l, err := dial(ctx, *k.at, nil)
	if err == nil {
		err = l.release(ctx, k.send(ctx, l))
	}
	if err != nil {
		return fmt.Errorf("could not cancel at %s: %w", k.at.address, err)
	}
	_ = l.conn.Close() // the server has hung up, so a TLS goodbye may fail
	return nil
}

func (k CancelKey) send(ctx context.Context, l *link) error {
	if err := l.secure(ctx); err != nil {
		return err
	}
	if _, err := l.conn.Write(codec.AppendCancelRequest(nil, k.PID, k.secret)); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, l.conn)
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}
