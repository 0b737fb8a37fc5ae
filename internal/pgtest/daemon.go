package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// DaemonOptions describes a program that serves on a TCP address, such as a proxy.
type DaemonOptions struct {
	// Command is the program and its arguments. It must stay in the foreground.
	Command []string
	// Addr is where it will listen.
	Addr string
	// Files are written, by name, into its working directory.
	Files map[string]string
	// Unprivileged is for programs that refuse to run as root.
	Unprivileged bool
}

// Daemon is a running program. Like a Server, it never outlives this process.
type Daemon struct {
	// PID is the program's process id.
	PID int
	// Dir is its temporary working directory.
	Dir string

	janitor *janitor
	kill    context.CancelFunc
	exited  chan struct{}
}

// StartDaemon starts a program and waits until it accepts connections. The
// context bounds only the start.
func StartDaemon(ctx context.Context, opts DaemonOptions) (*Daemon, error) {
	j, err := startJanitor(syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	d := &Daemon{Dir: j.dir, janitor: j}
	if err := d.launch(opts); err != nil {
		return nil, errors.Join(err, j.finish())
	}
	if err := d.await(ctx, opts.Addr); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w\n%s", opts.Command[0], err, d.Log()), d.Close())
	}
	return d, nil
}

func (d *Daemon) launch(opts DaemonOptions) error {
	// Resolve the path here: the program starts in another directory.
	program, err := exec.LookPath(opts.Command[0])
	if err != nil {
		return err
	}
	if program, err = filepath.Abs(program); err != nil {
		return err
	}
	var owner account
	if opts.Unprivileged {
		if owner, err = serverAccount(); err != nil {
			return err
		}
	}
	for name, content := range opts.Files {
		if err := owner.writeFile(filepath.Join(d.Dir, name), content); err != nil {
			return err
		}
	}
	if err := owner.own(d.Dir); err != nil {
		return err
	}
	log, err := openLog(d.Dir)
	if err != nil {
		return err
	}
	defer log.Close()

	var ctx context.Context
	ctx, d.kill = context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, opts.Command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = d.Dir, log, log
	// A group of its own, so that any workers it forks end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: owner.credential, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		return err
	}
	d.PID, d.exited = cmd.Process.Pid, make(chan struct{})
	err = d.janitor.watch(-d.PID)
	go func() {
		_ = cmd.Wait()        // The log says more than the exit status.
		_ = d.janitor.watch() // If the janitor is gone, it kills nothing.
		close(d.exited)
	}()
	return err
}

func (d *Daemon) await(ctx context.Context, addr string) error {
	for {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr); err == nil {
			return conn.Close()
		}
		select {
		case <-d.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return fmt.Errorf("nothing listens on %s: %w", addr, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// Log returns what the program has written to standard output and error.
func (d *Daemon) Log() string { return readLog(d.Dir) }

// Close kills the program and removes its directory. It may be called twice.
func (d *Daemon) Close() error {
	d.kill()
	<-d.exited
	return d.janitor.finish()
}
