package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// pgbenchLoad is pgbench, running a built-in script or the given ones.
//
// Its own summary has no percentiles, and its run time is whole seconds that
// include connecting. So it runs until told to stop and logs every request.
type pgbenchLoad struct {
	protocol string
	builtin  string
	scripts  []string
}

func scripted(scripts ...string) load { return pgbenchLoad{protocol: "simple", scripts: scripts} }
func prepared(scripts ...string) load { return pgbenchLoad{protocol: "prepared", scripts: scripts} }

func (l pgbenchLoad) start(ctx context.Context, job job) (_ stopLoad, err error) {
	dir, err := os.MkdirTemp(job.scratch, "pgbench-")
	if err != nil {
		return nil, err
	}
	var running []*pgbenchProcess
	stop := func() ([]sample, error) {
		defer os.RemoveAll(dir)
		var errs []error
		for _, p := range running {
			errs = append(errs, p.stop())
		}
		if err := errors.Join(errs...); err != nil {
			return nil, err
		}
		return readPgbenchLogs(dir)
	}
	defer func() {
		if err != nil {
			_, cause := stop()
			err = errors.Join(cause, err)
		}
	}()

	args, err := l.args(job, dir)
	if err != nil {
		return nil, err
	}
	for _, u := range job.urls {
		p, err := startPgbench(ctx, job.pgbench, u, dir, args)
		if err != nil {
			return nil, err
		}
		running = append(running, p)
	}
	for _, p := range running {
		if err := p.awaitLog(); err != nil {
			return nil, err
		}
	}
	return stop, nil
}

func (l pgbenchLoad) args(job job, dir string) ([]string, error) {
	args := []string{
		"--no-vacuum", "--log", fmt.Sprintf("--time=%.0f", job.limit.Seconds()), "--protocol=" + l.protocol,
		"--client=" + strconv.Itoa(job.clients/len(job.urls)), "--jobs=" + strconv.Itoa(job.threads),
	}
	if job.rate > 0 {
		args = append(args, fmt.Sprintf("--rate=%.0f", job.rate))
	}
	if l.builtin != "" {
		args = append(args, "--builtin="+l.builtin)
	}
	for i, script := range l.scripts {
		name := strconv.Itoa(i) + ".sql"
		if err := os.WriteFile(filepath.Join(dir, name), []byte(script+"\n"), 0o600); err != nil {
			return nil, err
		}
		args = append(args, "--file="+name)
	}
	return args, nil
}

type pgbenchProcess struct {
	process *os.Process
	log     string // the first thread's
	exited  chan struct{}
	err     error
}

func startPgbench(ctx context.Context, program string, u url.URL, dir string, args []string) (*pgbenchProcess, error) {
	cmd := clientCommand(ctx, u, program, args...)
	cmd.Args = append(cmd.Args, withoutPassword(u))
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &pgbenchProcess{
		process: cmd.Process,
		log:     filepath.Join(dir, "pgbench_log."+strconv.Itoa(cmd.Process.Pid)),
		exited:  make(chan struct{}),
	}
	go func() {
		defer close(p.exited)
		if err := cmd.Wait(); err != nil {
			first, _, _ := strings.Cut(stderr.String(), "\n")
			p.err = fmt.Errorf("pgbench: %w: %s", err, first)
		}
	}()
	return p, nil
}

// awaitLog waits for the first block of the log. No thread sends before all
// have connected.
func (p *pgbenchProcess) awaitLog() error {
	for {
		if info, err := os.Stat(p.log); err == nil && info.Size() > 0 {
			return nil
		}
		select {
		case <-p.exited:
			return errors.New("pgbench ended early")
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// stop ends the run as pgbench's own timer would.
func (p *pgbenchProcess) stop() error {
	_ = p.process.Signal(syscall.SIGALRM) // If it has ended, p.err says why.
	<-p.exited
	return p.err
}

func readPgbenchLogs(dir string) ([]sample, error) {
	logs, err := filepath.Glob(filepath.Join(dir, "pgbench_log.*"))
	if err != nil {
		return nil, err
	}
	const latency, seconds, microseconds = 2, 4, 5
	var samples []sample
	var fields [6]int64
	for _, log := range logs {
		content, err := os.ReadFile(log)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(content)) {
			if err := parseIntegers(line, fields[:]); err != nil {
				return nil, err
			}
			samples = append(samples, sample{end: fields[seconds]*1e6 + fields[microseconds], latency: fields[latency]})
		}
	}
	return samples, nil
}
