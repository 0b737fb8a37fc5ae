package loop

import (
	"os"
	"strconv"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// errLeavePolling is the error that makes Polling return.
var errLeavePolling = gneterrors.ErrEngineShutdown

const sleptAfter = 8 * time.Microsecond

var maxStreak, _ = strconv.Atoi(os.Getenv("STREAK"))

// pace decides when to leave Polling and enter it afresh.
type pace struct {
	lastEnd time.Duration
	streak  int
}

func (p *pace) begin() {
	if p.streak++; clock.Now()-p.lastEnd > sleptAfter {
		p.streak = 0
	}
}

func (p *pace) end() (leave bool) {
	p.lastEnd = clock.Now()
	return !edgeTriggered && p.streak < maxStreak
}
