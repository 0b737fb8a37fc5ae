package pgtest

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// janitorScript remembers the last line it was sent: the postmaster's id, then
// those of any frozen children. When its input ends, because the parent closed
// it or died, it shuts that server down and removes the directory. It tries the
// removal again because initdb or pg_basebackup may still be writing there.
const janitorScript = `
dir=$1
while read -r line; do pids=$line; done
set -- $pids
if [ $# -gt 0 ]; then
	kill -QUIT "$1"
	kill -CONT "$@"
	tries=0
	while [ -e "$dir/data/postmaster.pid" ] && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done
fi
rm -rf "$dir" || { sleep 2; rm -rf "$dir"; }
`

// janitor is a process that cleans up after a server. Deferred calls and signal
// handlers cannot do that for a process that is killed or panics.
type janitor struct {
	input  io.Writer
	finish func() error // cleans up now, and waits
}

func startJanitor(dir string) (*janitor, error) {
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", janitorScript, "pgtest-janitor", dir)
	// Out of reach of Ctrl-C and other signals to the parent's group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &janitor{input: input, finish: sync.OnceValue(func() error {
		if err := input.Close(); err != nil {
			return err
		}
		return cmd.Wait()
	})}, nil
}

// watch replaces the processes that the janitor looks after.
func (j *janitor) watch(pids ...int) error {
	_, err := fmt.Fprintln(j.input, strings.Trim(fmt.Sprint(pids), "[]"))
	return err
}
