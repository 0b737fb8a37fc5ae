package loop

import (
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/pgshunt/pgshunt/internal/clock"
)

// errLeavePolling is the error that makes Polling return.
var errLeavePolling = gneterrors.ErrEngineShutdown

const (
	// sameBatch is less time than a poll takes, so events this close came together.
	sameBatch = 400 * time.Nanosecond
	// busyStreak is how many events in one batch make a loop busy, and
	// busyEvents for how many events it then stays so.
	busyStreak = 3
	busyEvents = 32
	// probeEvery is how often a loop that is not busy sees a batch through, to find out.
	probeEvery = 16
)

// pace decides when to leave Polling and enter it afresh. Before it sleeps,
// Polling polls once more and then yields to the Go scheduler, which wakes
// another thread; on entry it just sleeps. A lightly loaded loop sleeps after
// every event, and that way saves a quarter of its CPU time. Events that it
// leaves behind are level-triggered, and so come again.
type pace struct {
	lastEnd time.Duration
	streak  int
	// calm counts the events since the loop was last found busy.
	calm uint
}

func (p *pace) begin() {
	p.calm++
	if p.streak++; clock.Now()-p.lastEnd > sameBatch {
		p.streak = 1
	} else if p.streak >= busyStreak {
		p.calm = 0
	}
}

func (p *pace) end() (leave bool) {
	p.lastEnd = clock.Now()
	return !edgeTriggered && p.calm > busyEvents && p.streak == 1 && p.calm%probeEvery != 0
}
