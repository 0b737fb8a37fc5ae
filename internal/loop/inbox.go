package loop

import (
	"errors"
	"iter"
	"sync"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// inbox carries tasks to a loop, and wakes it through a pipe. The poller's own
// Trigger will not do: its wake-up is edge-triggered, and is lost for good if
// the loop leaves Polling in the middle of a batch (see pace).
type inbox struct {
	pipe [2]int

	mu     sync.Mutex
	tasks  []Task
	closed bool

	spare []Task
}

func newInbox(poller *netpoll.Poller) (*inbox, error) {
	in := &inbox{}
	if err := unix.Pipe(in.pipe[:]); err != nil {
		return nil, err
	}
	unix.CloseOnExec(in.pipe[0])
	unix.CloseOnExec(in.pipe[1])
	err := errors.Join(unix.SetNonblock(in.wakeFD(), true), poller.AddRead(&netpoll.PollAttachment{FD: in.wakeFD()}, false))
	if err != nil {
		in.close()
	}
	return in, err
}

func (in *inbox) wakeFD() int { return in.pipe[0] }

// put reports false if the inbox has had its last task.
func (in *inbox) put(task Task, last bool) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return false
	}
	if len(in.tasks) == 0 {
		_, _ = unix.Write(in.pipe[1], []byte{0}) // the pipe is empty, so this cannot fail
	}
	in.tasks, in.closed = append(in.tasks, task), last
	return true
}

// take yields the tasks posted so far. Those that they post wait for the
// loop's next turn, so that they cannot starve I/O.
func (in *inbox) take() iter.Seq[Task] {
	return func(yield func(Task) bool) {
		var token [1]byte
		_, _ = unix.Read(in.wakeFD(), token[:])
		in.mu.Lock()
		tasks := in.tasks
		in.tasks = in.spare
		in.mu.Unlock()
		for _, task := range tasks {
			if !yield(task) {
				break
			}
		}
		clear(tasks)
		in.spare = tasks[:0]
	}
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	unix.Close(in.pipe[0])
	unix.Close(in.pipe[1])
}
