package proxy

import (
	"fmt"
	"math"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

const (
	// fixedFiles is for standard streams, listeners, health checks and look-ups,
	// and loopFiles for each loop's poller.
	fixedFiles = 16
	loopFiles  = 4
	// maxStrangers bounds the memory that connections take before they say a word.
	maxStrangers = 8192
)

// budget shares out the limit on open files. An eighth is kept for pooled
// connections, and an eighth for strangers, so that cancel requests and the
// console get in when the proxy is full. Clients may have the rest.
type budget struct{ limit, files int }

func readBudget(loops int) (budget, error) {
	var rlimit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit); err != nil {
		return budget{}, fmt.Errorf("read the limit on open files: %w", err)
	}
	limit := int(min(rlimit.Cur, math.MaxInt32))
	return budget{limit, max(limit-fixedFiles-loops*loopFiles, 8)}, nil
}

func filesPerClient(cfg *config.Config) int {
	if cfg.Pool.Mode == config.Session {
		return 2
	}
	return 1
}

// clients is the most clients that may be connected.
func (b budget) clients(cfg *config.Config) int {
	return min(cfg.Limits.Clients, (b.files-b.files/4)/filesPerClient(cfg))
}

// strangers is the most that there may be, beside the given number of clients.
func (b budget) strangers(cfg *config.Config, clients int) int {
	return min(max(b.files-b.files/8-clients*filesPerClient(cfg), b.files/8), maxStrangers)
}

// errFull names whichever limit has refused a client.
func (b budget) errFull(cfg *config.Config) *pgconn.PgError {
	clients := b.clients(cfg)
	if clients == cfg.Limits.Clients {
		return errTooMany("clients", clients, "limits.clients")
	}
	return pgerr.New(pgerr.TooManyConnections,
		fmt.Sprintf("the proxy's limit of %d open files has room for only %d clients", b.limit, clients),
		"Raise that limit (ulimit -n, or LimitNOFILE under systemd), and restart the proxy.")
}
