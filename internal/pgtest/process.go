package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const pollInterval = 5 * time.Millisecond

var errStopped = errors.New("the server is not running")

// postmaster is one run of a server's main process.
type postmaster struct {
	process *os.Process
	exited  chan struct{}
	frozen  []int
}

// command prepares a program to run as the server's owner, unaffected by the
// caller's PG* variables.
func (s *Server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Program(program), args...)
	cmd.Dir = s.Dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "HOME="+s.Dir, "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner.credential}
	return cmd
}

// Restart stops the server if it is running, starts it on the same port, and
// waits until it accepts connections.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()

	log, err := openLog(s.Dir)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(context.WithoutCancel(ctx), "postgres", "-D", s.DataDir())
	cmd.Stdout, cmd.Stderr = log, log
	// A SIGKILL aimed at the caller's group would orphan the shared memory.
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &postmaster{process: cmd.Process, exited: make(chan struct{})}
	s.postmaster = p
	go func() {
		_ = cmd.Wait() // The log says more than the exit status.
		close(p.exited)
	}()
	if err := s.janitor.watch(p.process.Pid); err != nil {
		return err
	}

	for !s.ready() {
		select {
		case <-p.exited:
			return fmt.Errorf("postgres exited:\n%s", s.Log())
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// ready reads the status from postmaster.pid, as pg_ctl does.
func (s *Server) ready() bool {
	const pidLine, statusLine = 0, 7
	content, err := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return err == nil && len(lines) > statusLine &&
		lines[pidLine] == strconv.Itoa(s.postmaster.process.Pid) &&
		strings.TrimSpace(lines[statusLine]) == "ready"
}

// Stop shuts the server down in good order: its clients get SQLSTATE 57P01.
// Stopping a stopped server does nothing.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster == nil {
		return nil
	}
	return s.end(syscall.SIGINT)
}

// Kill ends the server as a crash would: its clients see their connections
// close with no message, and the next Restart runs recovery.
func (s *Server) Kill() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster == nil {
		return nil
	}
	// The postmaster is spared SIGKILL so that it frees its shared memory.
	_, err := s.signalFamily(syscall.SIGKILL)
	return errors.Join(err, s.end(syscall.SIGQUIT))
}

func (s *Server) end(sig syscall.Signal) error {
	p := s.postmaster
	_ = p.process.Signal(sig) // It fails only if the process has already ended.
	p.thaw()
	<-p.exited
	s.postmaster = nil
	return s.janitor.watch()
}

// Freeze suspends all of the server's processes. Connections stay open and the
// kernel still accepts new ones, but nothing is answered until Thaw.
func (s *Server) Freeze() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster == nil {
		return errStopped
	}
	children, err := s.signalFamily(syscall.SIGSTOP)
	s.postmaster.frozen = children
	return errors.Join(err, s.janitor.watch(append([]int{s.postmaster.process.Pid}, children...)...))
}

// Thaw resumes a frozen server.
func (s *Server) Thaw() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster == nil {
		return errStopped
	}
	s.postmaster.thaw()
	return s.janitor.watch(s.postmaster.process.Pid)
}

// signalFamily suspends the postmaster, so that it forks no more, and signals
// its children. Each leads a process group of its own.
func (s *Server) signalFamily(sig syscall.Signal) ([]int, error) {
	p := s.postmaster.process
	if err := p.Signal(syscall.SIGSTOP); errors.Is(err, os.ErrProcessDone) {
		return nil, nil
	}
	pids, err := Children(p.Pid)
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // It may have ended by itself.
	}
	return pids, err
}

func (p *postmaster) thaw() {
	for _, pid := range p.frozen {
		_ = syscall.Kill(pid, syscall.SIGCONT) // It may have been killed.
	}
	p.frozen = nil
	_ = p.process.Signal(syscall.SIGCONT)
}
