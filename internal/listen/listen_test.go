package listen_test

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/listen"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

var log = slog.New(slog.DiscardHandler)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddresses(t *testing.T) (tcp, unix config.Address) {
	t.Helper()
	addr, err := pgtest.FreeAddr()
	check(t, err)
	dir, remove, err := pgtest.TempDir() // short enough for a socket's name
	check(t, err)
	t.Cleanup(func() { check(t, remove()) })
	return config.Address{Network: "tcp", Address: addr}, config.Address{Network: "unix", Address: filepath.Join(dir, "s")}
}

func open(t *testing.T, takeOver bool, addresses ...config.Address) *listen.Set {
	t.Helper()
	s, err := listen.Open(addresses, takeOver, log)
	check(t, err)
	t.Cleanup(s.Abandon)
	return s
}

func dial(t *testing.T, address config.Address) {
	t.Helper()
	conn, err := net.Dial(address.Network, address.Address)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
}

func TestSuccessorGetsTheQueue(t *testing.T) {
	tcp, unix := freeAddresses(t)
	s := open(t, true, tcp, unix)
	s.Commit()
	for range 3 {
		dial(t, tcp)
		dial(t, unix)
		next := open(t, true, tcp, unix)
		next.Commit()
		check(t, (<-s.Successor()).Close())
		s.Close()
		for _, listener := range next.Listeners {
			conn, err := listener.Accept()
			check(t, err)
			conn.Close()
		}
		s = next
	}
	s.Close()
	if _, err := os.Stat(unix.Address); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the last process left its socket: %v", err)
	}
}

func TestFailedStartsLeaveTheFirstAlone(t *testing.T) {
	tcp, unix := freeAddresses(t)
	first := open(t, false, tcp, unix)
	first.Commit()
	for _, address := range []config.Address{tcp, unix} {
		if _, err := listen.Open([]config.Address{address}, false, log); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("a second start on %s: %v", address, err)
		}
	}
	open(t, true, tcp, unix).Abandon()
	open(t, true, tcp, unix).Abandon() // by now the first has seen the other go
	if len(first.Successor()) > 0 {
		t.Error("it gave way to a process that failed")
	}
	dial(t, tcp)
	dial(t, unix)
}

func TestUnixSocketFiles(t *testing.T) {
	_, unix := freeAddresses(t)
	crashed := open(t, false, unix)
	check(t, crashed.Listeners[0].Close())
	open(t, false, unix).Close()

	check(t, os.WriteFile(unix.Address, []byte("precious"), 0o600))
	_, err := listen.Open([]config.Address{unix}, false, log)
	if text, _ := os.ReadFile(unix.Address); err == nil || string(text) != "precious" {
		t.Errorf("a plain file was replaced: %v", err)
	}
}
