//go:build !linux

package loop

import (
	"errors"

	"golang.org/x/sys/unix"
)

// edgeTriggered is needed because gnet cannot remove a kqueue filter, so a
// paused connection would spin. Filters are added again after each event,
// which reports whatever is still ready.
const edgeTriggered = true

func recv(fd int, p []byte) (int, unix.Errno) { return withErrno(unix.Read(fd, p)) }

func send(fd int, p []byte) (int, unix.Errno) { return withErrno(unix.Write(fd, p)) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}
