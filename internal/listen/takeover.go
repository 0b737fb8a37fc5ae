package listen

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/peer"
)

// A take-over has three steps on the old process's control socket. The old one
// sends its addresses and their descriptors. The new one sends a byte once it
// is serving. The old one closes the control socket, and sends a byte to say
// that its name is free.
const (
	// stepTimeout bounds each step, so that a stuck process holds up no other.
	stepTimeout = 30 * time.Second
	// maxSockets is the most descriptors that Linux passes in one message.
	maxSockets = 253
	// retryPause is the wait after accept fails, as it does for want of descriptors.
	retryPause = 100 * time.Millisecond
)

// controlName is where the process that listens on an address can be found. On
// Linux it is abstract, and so seen by just those that share the port's network
// namespace, whatever their file systems.
func controlName(address config.Address) string {
	if path, err := filepath.Abs(address.Address); err == nil && address.Network == "unix" {
		address.Address = path
	}
	name := fmt.Sprintf("pgshunt-%d-%x", os.Geteuid(), xxhash.Sum64String(address.Address))
	if runtime.GOOS == "linux" {
		return "@" + name
	}
	return filepath.Join(os.TempDir(), name)
}

func listenForSuccessors(name string) (net.Listener, error) {
	if name[0] == '@' {
		return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
	}
	return openUnix(name, 0o600)
}

// checkOwner keeps the sockets among the processes of one user.
func checkOwner(conn net.Conn) error {
	uid, err := peer.UID(conn)
	if err == nil && int(uid) != os.Geteuid() {
		err = fmt.Errorf("the other process belongs to user %d", uid)
	}
	return err
}

// offer lends the sockets to each process that asks, until one has taken over.
func (s *Set) offer(control net.Listener) {
	for {
		conn, err := control.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(retryPause)
			continue
		}
		if err := s.lend(conn); err != nil {
			s.log.Warn("a new process has not taken over", "error", err)
			s.share(false)
			conn.Close()
			continue
		}
		s.Withdraw()
		_, _ = conn.Write([]byte{0}) // it is serving, whether or not it hears this
		_ = conn.SetDeadline(time.Time{})
		s.successor <- conn
		return
	}
}

// share notes whether another process has the sockets. It reports false if
// they are no longer on offer.
func (s *Set) share(shared bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared = shared
	return !s.closed
}

// lend sends the sockets, and waits until the other process is serving them.
func (s *Set) lend(conn net.Conn) error {
	if err := errors.Join(checkOwner(conn), conn.SetDeadline(time.Now().Add(stepTimeout))); err != nil {
		return err
	}
	if !s.share(true) {
		return net.ErrClosed
	}
	var fds []int
	for _, listener := range s.Listeners {
		fd, err := duplicate(listener)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		fds = append(fds, fd)
	}
	names := make([][2]string, len(s.addresses))
	for i, address := range s.addresses {
		names[i] = [2]string{address.Network, address.Address}
	}
	message, err := json.Marshal(names)
	if err == nil {
		_, _, err = conn.(*net.UnixConn).WriteMsgUnix(message, unix.UnixRights(fds...), nil)
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return err
}

func duplicate(listener net.Listener) (fd int, err error) {
	raw, err := listener.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

// borrow asks for the sockets at a control socket. If no process is there it
// returns none, so that one command line serves for a first start too.
func borrow(name string) (net.Conn, map[config.Address]*os.File, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	files, err := receive(conn)
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, files, nil
}

func receive(conn *net.UnixConn) (map[config.Address]*os.File, error) {
	if err := errors.Join(checkOwner(conn), conn.SetDeadline(time.Now().Add(stepTimeout))); err != nil {
		return nil, err
	}
	message, rights := make([]byte, maxSockets*256), make([]byte, unix.CmsgSpace(4*maxSockets))
	n, rightsLen, _, _, err := conn.ReadMsgUnix(message, rights)
	if err != nil {
		return nil, err
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil || len(controls) != 1 {
		return nil, errors.Join(errors.New("the old process sent no sockets"), err)
	}
	fds, err := unix.ParseUnixRights(&controls[0])
	var names [][2]string
	if err = errors.Join(err, json.Unmarshal(message[:n], &names)); err == nil && len(names) != len(fds) {
		err = fmt.Errorf("expected %d sockets, received %d", len(names), len(fds))
	}
	files := make(map[config.Address]*os.File)
	for i, fd := range fds {
		if err != nil {
			unix.Close(fd)
		} else {
			files[config.Address{Network: names[i][0], Address: names[i][1]}] = os.NewFile(uintptr(fd), names[i][1])
		}
	}
	return files, err
}

func closeFiles(files map[config.Address]*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// relieve tells the old process to drain, and waits until its control socket has gone.
func relieve(old net.Conn) error {
	_ = old.SetDeadline(time.Now().Add(stepTimeout)) // fails only on a closed socket, as the write will
	_, err := old.Write([]byte{0})
	if err == nil {
		_, err = io.ReadFull(old, make([]byte, 1))
	}
	return errors.Join(err, old.SetDeadline(time.Time{}))
}
