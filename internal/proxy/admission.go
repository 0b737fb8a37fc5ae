package proxy

import "time"

const (
	// fastRead and smallReply bound what a read may cost those queued behind it.
	fastRead   = time.Millisecond
	smallReply = 32 << 10
	// maxCredit is how many good runs are remembered. A slow one costs two.
	maxCredit = 32
	// largeDebt is how many small replies make up for a large one.
	largeDebt = 8
	// probation is how long a shape that has turned slow runs alone before it
	// gets another try, unless it is fast again sooner.
	probation = time.Second
)

// admission decides from a shape's recent runs whether it may share a connection.
type admission struct {
	// credit is positive once the shape has been seen to be fast and small.
	credit int8
	// stalls counts the runs that are holding up a shared connection right now.
	// One may be the scheduler's doing.
	stalls int32
	// cost is a moving average of the server's time.
	cost                                  time.Duration
	slowUntil, barredUntil, unmergedUntil time.Duration
}

func (a *admission) admitted(now time.Duration) bool { return a.credit > 0 && !a.suspect(now) }

// suspect reports whether the shape has lately held up others.
func (a *admission) suspect(now time.Duration) bool {
	return now < max(a.slowUntil, a.barredUntil) || a.stalls > 1
}

// recordAlone weighs a run on a connection of its own. Many of those at once
// slow each other down, which is just when sharing is wanted: so a fast one
// counts, and a slow one does not.
func (a *admission) recordAlone(now, cost time.Duration, replySize int) {
	if cost <= fastRead || replySize > smallReply {
		a.record(now, cost, replySize)
	}
}

// record weighs one run.
func (a *admission) record(now, cost time.Duration, replySize int) {
	a.cost += (min(cost, 2*fastRead) - a.cost) / 16
	switch {
	case replySize > smallReply:
		a.credit = -largeDebt
	case cost <= fastRead:
		a.credit, a.slowUntil = min(a.credit+1, maxCredit), 0
	case a.credit > 2:
		a.credit -= 2
	default:
		a.slowUntil = now + probation
	}
}

func (a *admission) bar(until time.Duration) { a.barredUntil = max(a.barredUntil, until) }
