package bench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/pgshunt/pgshunt/internal/drivers"
)

// programLoad is a load that one of the programs under clients/ makes. The
// function installs the program and returns its command.
//
// The program's arguments are a URL, the number of clients, a query with one
// parameter, and that parameter's highest value. It prints "ready" once its
// clients are sending. When its input ends it prints a sample for each request:
// the end and the latency.
type programLoad func(ctx context.Context, scratch string) ([]string, error)

// errNoDriver marks a row that this machine lacks the tools for.
var errNoDriver = errors.New("the driver could not be installed")

func psycopgCommand(ctx context.Context, _ string) ([]string, error) {
	python, err := drivers.Python(ctx)
	return []string{python, "-c", embedded("clients/reads.py")}, err
}

func jdbcCommand(ctx context.Context, scratch string) ([]string, error) {
	jar, err := drivers.JDBC(ctx)
	if err != nil {
		return nil, err
	}
	// The optimizing compiler would still be at work when a run ends.
	command := []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jar + ":" + scratch, "Reads"}
	if _, err := os.Stat(filepath.Join(scratch, "Reads.class")); err == nil {
		return command, nil
	}
	source := filepath.Join(scratch, "Reads.java")
	if err := os.WriteFile(source, []byte(embedded("clients/Reads.java")), 0o600); err != nil {
		return nil, err
	}
	if out, err := exec.CommandContext(ctx, "javac", source).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("javac: %w\n%s", err, out)
	}
	return command, nil
}

func (install programLoad) start(ctx context.Context, job job) (stopLoad, error) {
	command, err := install(ctx, job.scratch)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoDriver, err)
	}
	cmd := clientCommand(ctx, job.urls[0], command[0], command[1:]...)
	cmd.Args = append(cmd.Args, withoutPassword(job.urls[0]), strconv.Itoa(job.clients), driverQuery, strconv.Itoa(customerCount))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	lines := bufio.NewScanner(stdout)
	lines.Scan() // If this is not "ready", the program has failed, and stop says why.
	return func() (samples []sample, err error) {
		stdin.Close()
		var fields [2]int64
		for lines.Scan() {
			if err == nil {
				err = parseIntegers(lines.Text(), fields[:])
			}
			samples = append(samples, sample{end: fields[0], latency: fields[1]})
		}
		if err := cmd.Wait(); err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(command[0]), err, &stderr)
		}
		return samples, err
	}, nil
}
