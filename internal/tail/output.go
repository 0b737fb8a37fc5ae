package tail

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/replication"
)

const (
	flushSize = 64 << 10
	// syncInterval spaces out the fsyncs that confirming to a regular file takes.
	syncInterval = time.Second
)

// output buffers whole lines, and confirms a transaction only when its last line
// has left the process or, for a regular file, reached the disk.
type output struct {
	to       io.Writer
	file     *os.File // set if to is a regular file
	pipe     *os.File // set if to is a pipe
	confirm  func(replication.LSN)
	syncedAt time.Time

	lines []byte
	// committed is the end of the last transaction that is wholly in lines or written.
	committed, confirmed replication.LSN
}

func newOutput(to io.Writer, confirm func(replication.LSN)) *output {
	o := &output{to: to, confirm: confirm, syncedAt: time.Now()}
	if f, ok := to.(*os.File); ok {
		switch info, err := f.Stat(); {
		case err != nil: // The first write will report it.
		case info.Mode().IsRegular():
			o.file = f
		case info.Mode()&os.ModeNamedPipe != 0:
			o.pipe = f
		}
	}
	return o
}

// endLine takes back lines, extended by an object that lacks only its closing brace.
func (o *output) endLine(lines []byte) error {
	lines = append(lines, '}', '\n')
	if o.lines = lines; len(o.lines) < flushSize {
		return nil
	}
	return o.flush(false)
}

// flush writes what is buffered. With syncNow it also leaves nothing unconfirmed.
func (o *output) flush(syncNow bool) error {
	if len(o.lines) > 0 {
		if _, err := o.to.Write(o.lines); err != nil {
			return readerGone(err)
		}
		if o.lines = o.lines[:0]; cap(o.lines) > 16*flushSize {
			o.lines = nil
		}
	}
	if o.committed == o.confirmed {
		return nil
	}
	if o.file != nil {
		if !syncNow && time.Since(o.syncedAt) < syncInterval {
			return nil
		}
		if err := o.file.Sync(); err != nil {
			return err
		}
		o.syncedAt = time.Now()
	}
	o.confirmed = o.committed
	o.confirm(o.confirmed)
	return nil
}

// abandoned reports whether a pipe has lost its reader, so that "tail | head"
// ends without waiting for another change.
func (o *output) abandoned() bool {
	if o.pipe == nil {
		return false
	}
	fds := []unix.PollFd{{Fd: int32(o.pipe.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
