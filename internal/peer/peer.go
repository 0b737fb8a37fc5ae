// Package peer says who is at the other end of a Unix socket.
package peer

import (
	"errors"
	"net"
	"syscall"
)

// UID returns the user id of the process that conn leads to.
func UID(conn net.Conn) (uid uint32, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { uid, err = socketUID(int(fd)) })
	return uid, errors.Join(controlErr, err)
}
