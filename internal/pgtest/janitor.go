package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// janitorScript remembers the last line it was sent: a process id, then those
// of any frozen children. When its input ends, because the parent closed it or
// died, it signals that process and removes the directory. It tries the removal
// again because initdb or pg_basebackup may still be writing there.
const janitorScript = `
dir=$1 signal=$2 pids=
while read -r line; do pids=$line; done
set -- $pids
if [ $# -gt 0 ]; then
	kill -"$signal" "$1"
	kill -CONT "$@"
	tries=0
	while [ -e "$dir/data/postmaster.pid" ] && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done
fi
rm -rf "$dir" || { sleep 2; rm -rf "$dir"; }
`

// janitor is a process that cleans up after a server. Deferred calls and signal
// handlers cannot do that for a process that is killed or panics.
type janitor struct {
	dir    string
	input  io.Writer
	finish func() error // cleans up now, and waits
}

// TempDir creates a directory that lasts until remove is called or the process
// ends, however it ends.
func TempDir() (dir string, remove func() error, err error) {
	j, err := startJanitor(syscall.SIGTERM)
	if err != nil {
		return "", nil, err
	}
	return j.dir, j.finish, nil
}

// startJanitor creates a temporary directory and a janitor for it.
func startJanitor(stop syscall.Signal) (*janitor, error) {
	dir, err := os.MkdirTemp("", "pgtest-")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", janitorScript, "pgtest-janitor", dir, strconv.Itoa(int(stop)))
	// Out of reach of Ctrl-C and other signals to the parent's group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &janitor{dir: dir, input: input, finish: sync.OnceValue(func() error {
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
