package proxy

import "time"

const (
	// minWidth keeps the server busy with one batch while the next gathers.
	minWidth = 2
	// A window of measurement takes at least this long, and this many reads.
	windowTime  = 25 * time.Millisecond
	windowReads = 64
	// After a failed trial some windows pass before the next: twice as many each
	// time, between these bounds, since trials are not free.
	minRest = 8
	maxRest = 64
)

// width is how many flights a share may have. Few make large batches, which is
// best while the server is short of processors; many are best while it has
// idle ones, or is far away. The proxy cannot see which holds, so it tries
// twice or half as many now and then, and keeps what works.
type width struct {
	limit int
	// before is the limit to go back to during a trial, and otherwise 0.
	before   int
	baseline performance
	// skip is the number of windows to let pass unjudged.
	skip       int
	rest       int
	narrowNext bool

	// The window being measured.
	began   time.Duration
	reads   int
	latency time.Duration
	// crowded says that a read has had to wait because of the limit.
	crowded bool
}

type performance struct{ rate, latency float64 }

// beats reports whether p is enough better than that of fewer flights to be
// worth the connections, and to be more than noise.
func (p performance) beats(narrower performance) bool {
	gain := p.rate / narrower.rate
	return gain > 1.2 || (gain > 0.97 && p.latency < 0.8*narrower.latency)
}

func newWidth(now time.Duration) width { return width{limit: minWidth, began: now} }

// observe takes in one answered read.
func (w *width) observe(now, latency time.Duration) {
	w.reads++
	w.latency += latency
	if w.reads < windowReads || now-w.began < windowTime {
		return
	}
	w.judge(performance{float64(w.reads) / (now - w.began).Seconds(), w.latency.Seconds() / float64(w.reads)})
	w.began, w.reads, w.latency, w.crowded = now, 0, 0, false
}

func (w *width) judge(latest performance) {
	if w.skip > 0 {
		w.skip--
		return
	}
	if w.before != 0 {
		widened := w.limit > w.before
		kept := (widened && latest.beats(w.baseline)) || (!widened && !w.baseline.beats(latest))
		if w.narrowNext = widened != kept; !kept {
			w.rest = min(max(2*w.rest, minRest), maxRest)
			w.limit, w.before, w.skip = w.before, 0, w.rest
			return
		}
		w.rest = 0
	}
	w.before, w.baseline = w.limit, latest
	w.skip = 1 // connections may have to be opened
	switch {
	case w.crowded && (!w.narrowNext || w.limit == minWidth):
		w.limit *= 2
	case w.limit > minWidth:
		w.limit /= 2
	default:
		w.before, w.skip = 0, 0
	}
}
