package proxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/internal/config"
)

// Listen opens a listener. With takeOver, another process may be listening on
// the same address, and can go on doing so until it has drained.
func Listen(ctx context.Context, address config.Address, takeOver bool) (net.Listener, error) {
	if address.Network == "unix" {
		return listenUnix(address.Address, takeOver)
	}
	var lc net.ListenConfig
	if takeOver {
		lc.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			return errors.Join(raw.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
			}), err)
		}
	}
	return lc.Listen(ctx, address.Network, address.Address)
}

// listenUnix binds beside the path and renames, so that there is no moment
// without a socket. Like a server's, it is open to every local user.
func listenUnix(path string, takeOver bool) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("listen on %s: the file exists and is not a socket", path)
	}
	if conn, err := net.Dial("unix", path); err == nil {
		if conn.Close(); !takeOver {
			return nil, fmt.Errorf("listen on %s: %w", path, syscall.EADDRINUSE)
		}
	}
	temporary := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%d", os.Getpid()))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: temporary})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	info, err := os.Stat(temporary)
	if err = errors.Join(err, os.Chmod(temporary, 0o777), os.Rename(temporary, path)); err != nil {
		listener.Close()
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	return &unixListener{listener, path, info}, nil
}

type unixListener struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

func (l *unixListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

// Close removes the socket's file, unless a successor has replaced it.
func (l *unixListener) Close() error {
	if now, err := os.Stat(l.path); err == nil && os.SameFile(now, l.file) {
		os.Remove(l.path)
	}
	return l.UnixListener.Close()
}
