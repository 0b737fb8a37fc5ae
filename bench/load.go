package bench

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A load is a set of clients that each send a request, wait for the reply, and
// send the next.
type load interface {
	// start returns once every client is connected and sending. Ending the
	// context abandons the load; stop must still be called.
	start(ctx context.Context, job job) (stop stopLoad, err error)
}

// stopLoad ends a load and returns every request that it made, or an error if
// any of them failed.
type stopLoad func() ([]sample, error)

// job is what one run asks of a load.
type job struct {
	urls    []url.URL
	clients int
	// limit is when the load ends by itself, should the harness be killed.
	limit time.Duration
	// threads and rate, in requests a second or 0 for no limit, are pgbench's.
	threads int
	rate    float64
	pgbench string
	// scratch is a directory that lasts from run to run.
	scratch string
}

// sample is one request, in microseconds.
type sample struct {
	end     int64 // since the Unix epoch
	latency int64
}

// parseIntegers fills values from the first words of a line.
func parseIntegers(line string, values []int64) (err error) {
	rest := strings.TrimSpace(line)
	for i := range values {
		var word string
		word, rest, _ = strings.Cut(rest, " ")
		if values[i], err = strconv.ParseInt(word, 10, 64); err != nil {
			return fmt.Errorf("unexpected line from the load generator: %q", line)
		}
	}
	return nil
}

// clientCommand prepares a client program, passing it u's password where other
// users cannot see it.
func clientCommand(ctx context.Context, u url.URL, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	password, _ := u.User.Password()
	cmd.Env = append(os.Environ(), "PGPASSWORD="+password, "PGGSSENCMODE=disable")
	return cmd
}

func withoutPassword(u url.URL) string {
	u.User = url.User(u.User.Username())
	return u.String()
}

// window is the part of a run that counts.
type window struct {
	from, to time.Time
}

// summarize counts the requests that ended in the window. Its latencies cover
// all that overlap it, so that one held up until afterwards is not overlooked.
func (w window) summarize(samples []sample) (run Run, completed int) {
	from, to := w.from.UnixMicro(), w.to.UnixMicro()
	var latencies []int64
	for _, s := range samples {
		if s.end < from || s.end-s.latency >= to {
			continue
		}
		latencies = append(latencies, s.latency)
		if s.end < to {
			completed++
		}
	}
	if completed == 0 {
		return nil, 0
	}
	slices.Sort(latencies)
	percentile := func(p int) float64 {
		rank := (len(latencies)*p + 99) / 100
		return float64(latencies[rank-1]) / 1000
	}
	return Run{
		Throughput: float64(completed) / w.to.Sub(w.from).Seconds(),
		P50:        percentile(50),
		P99:        percentile(99),
		Slowest:    percentile(100),
	}, completed
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
