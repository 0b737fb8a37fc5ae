package health

import (
	"fmt"
	"sort"
	"sync"
	"time"
)

// An lsn is a position in the write-ahead log.
type lsn uint64

func parseLSN(text string) (lsn, error) {
	var high, low uint32
	if _, err := fmt.Sscanf(text, "%X/%X", &high, &low); err != nil {
		return 0, fmt.Errorf("WAL position %q: %w", text, err)
	}
	return lsn(high)<<32 | lsn(low), nil
}

// geometry holds the sizes of a WAL page and segment.
type geometry struct{ page, segment lsn }

// recordEnd turns an insert position into the end of the record before it. They
// differ when that record filled its page: the next goes after the new page's
// header, where replay does not get until there is such a record.
func (g geometry) recordEnd(inserted lsn) lsn {
	const pageHeader, segmentHeader = 24, 40
	switch {
	case inserted%g.segment == segmentHeader:
		return inserted - segmentHeader
	case inserted%g.page == pageHeader:
		return inserted - pageHeader
	}
	return inserted
}

// A lineage is a stretch of WAL within which positions can be compared.
type lineage struct {
	system   string // empty if the role may not read it
	timeline string
}

// A sample is the primary's positions at or just after an instant.
type sample struct {
	at                time.Duration
	inserted, flushed lsn
}

// maxSamples holds about a minute in full. Older samples are thinned out, which
// only makes a replica that is so far behind seem further behind.
const maxSamples = 1024

// A history is the primary's recent samples, oldest first.
type history struct {
	mu      sync.Mutex
	lineage lineage
	samples []sample
}

func (h *history) add(l lineage, s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.samples); n > 0 {
		switch last := h.samples[n-1]; {
		case l != h.lineage, s.inserted < last.inserted, s.flushed < last.flushed:
			h.samples = h.samples[:0] // a failover or a crash has reused positions
		case s.inserted == last.inserted && s.flushed == last.flushed:
			h.samples = h.samples[:n-1]
		case n == maxSamples:
			for i := range n / 2 {
				h.samples[i] = h.samples[2*i]
			}
			h.samples = h.samples[:n/2]
		}
	}
	h.lineage, h.samples = l, append(h.samples, s)
}

// A standing is how a replay position compares with the history. Its instants
// are zero if the position is before every sample.
type standing struct {
	lineage lineage
	latest  sample
	// inserted and flushed are the last instants by which the primary had
	// inserted, or flushed, nothing beyond the position.
	inserted, flushed time.Duration
}

func (h *history) standing(replayed lsn) standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	n := len(h.samples)
	if n == 0 {
		return standing{}
	}
	lastReached := func(position func(sample) lsn) time.Duration {
		if i := sort.Search(n, func(i int) bool { return position(h.samples[i]) > replayed }); i > 0 {
			return h.samples[i-1].at
		}
		return 0
	}
	return standing{
		lineage:  h.lineage,
		latest:   h.samples[n-1],
		inserted: lastReached(func(s sample) lsn { return s.inserted }),
		flushed:  lastReached(func(s sample) lsn { return s.flushed }),
	}
}
