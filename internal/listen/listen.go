// Package listen opens a process's listening sockets, or takes them over from
// the process that has them.
//
// A take-over passes the descriptors themselves, so both processes accept from
// one queue. With SO_REUSEPORT each would have a queue of its own, and the
// kernel resets whatever is in the old one when it closes.
package listen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/pgshunt/pgshunt/internal/config"
)

// Set is the listeners of one process.
type Set struct {
	// Listeners are in the order of their addresses.
	Listeners []net.Listener
	// Predecessor leads to the process that they were taken from, or is nil.
	// After Commit the caller may use it, and must close it.
	Predecessor net.Conn

	log       *slog.Logger
	addresses []config.Address
	successor chan net.Conn

	mu      sync.Mutex
	control net.Listener
	// shared says that another process may be serving the sockets, so their files stay.
	shared bool
	closed bool
}

// Open listens on every address, or on none. With takeOver it gets what it can
// from a process whose first address is the same, which goes on serving until
// Commit.
func Open(addresses []config.Address, takeOver bool, log *slog.Logger) (*Set, error) {
	s := &Set{log: log, addresses: addresses, successor: make(chan net.Conn, 1)}
	var inherited map[config.Address]*os.File
	if takeOver {
		var err error
		if s.Predecessor, inherited, err = borrow(controlName(addresses[0])); err != nil {
			return nil, fmt.Errorf("take over %s: %w", addresses[0], err)
		}
		defer closeFiles(inherited)
		s.shared = s.Predecessor != nil
	}
	for _, address := range addresses {
		listener, err := open(address, inherited[address])
		if errors.Is(err, syscall.EADDRINUSE) && !takeOver {
			err = fmt.Errorf("%w; to replace a running pgshunt, add --take-over", err)
		}
		if err != nil {
			s.Abandon()
			return nil, err
		}
		s.Listeners = append(s.Listeners, listener)
	}
	return s, nil
}

func open(address config.Address, inherited *os.File) (net.Listener, error) {
	switch {
	case inherited != nil:
		return net.FileListener(inherited)
	case address.Network == "unix":
		return openUnix(address.Address, 0o777) // like a server's, it is open to every local user
	}
	var lc net.ListenConfig
	lc.SetMultipathTCP(false) // no PostgreSQL client asks for it
	return lc.Listen(context.Background(), address.Network, address.Address)
}

// openUnix replaces a socket that nobody answers on, as a crash leaves.
func openUnix(path string, mode fs.FileMode) (net.Listener, error) {
	address := &net.UnixAddr{Net: "unix", Name: path}
	info, err := os.Lstat(path)
	if err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("listen on %s: the file exists and is not a socket", path)
	}
	if conn, err := net.DialUnix("unix", nil, address); err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(path)
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Commit says that this process is serving. Its predecessor then drains, and
// the sockets are on offer to a successor.
func (s *Set) Commit() {
	if s.Predecessor != nil {
		if err := relieve(s.Predecessor); err != nil {
			s.log.Warn("the old process did not confirm the take-over", "error", err)
		}
	}
	if _, port, _ := net.SplitHostPort(s.addresses[0].Address); port == "0" {
		return // no other process could name it
	}
	control, err := listenForSuccessors(controlName(s.addresses[0]))
	if err != nil {
		s.log.Warn("a new process will not be able to take over", "error", err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control, s.shared = control, false
	go s.offer(control)
}

// Successor yields a connection to the process that has taken over, once this
// one should drain. The caller may use it, and must close it.
func (s *Set) Successor() <-chan net.Conn { return s.successor }

// Abandon is Close in place of Commit. Any predecessor carries on.
func (s *Set) Abandon() {
	s.Close()
	if s.Predecessor != nil {
		s.Predecessor.Close()
	}
}

// Withdraw ends the offer to successors, and removes the files of the Unix
// sockets unless another process has them. The listeners stay open.
func (s *Set) Withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	if s.control != nil {
		s.control.Close()
	}
	for _, address := range s.addresses[:len(s.Listeners)] {
		if address.Network == "unix" && !s.shared {
			os.Remove(address.Address)
		}
	}
}

// Close is Withdraw, and closes the listeners.
func (s *Set) Close() {
	s.Withdraw()
	for _, listener := range s.Listeners {
		listener.Close()
	}
}
