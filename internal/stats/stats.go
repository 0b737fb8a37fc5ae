// Package stats counts on the hot path, without locks or allocation. Each
// event loop writes values of its own, and readers add them up.
package stats

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/pgshunt/pgshunt/router"
)

const (
	// Buckets is the number of bounded buckets in a Histogram.
	Buckets = 20
	// firstBound is the upper bound of the first bucket. Each further one
	// doubles it, up to about 26 seconds.
	firstBound = 50 * time.Microsecond
)

// Bound returns the inclusive upper bound of bucket i.
func Bound(i int) time.Duration { return firstBound << i }

// Histogram is a distribution of durations. The zero value is empty.
type Histogram struct {
	counts [Buckets + 1]atomic.Uint64
	sum    atomic.Int64
}

// Observe adds one duration.
func (h *Histogram) Observe(d time.Duration) {
	h.counts[min(bits.Len64(uint64(max(d-1, 0)/firstBound)), Buckets)].Add(1)
	h.sum.Add(int64(d))
}

// Distribution is a reading of one or more Histograms.
type Distribution struct {
	// Counts is not cumulative. Its last entry is for what passed every bound.
	Counts [Buckets + 1]uint64
	Count  uint64
	Sum    time.Duration
}

// Add reads h into d.
func (d *Distribution) Add(h *Histogram) {
	for i := range h.counts {
		n := h.counts[i].Load()
		d.Counts[i] += n
		d.Count += n
	}
	d.Sum += time.Duration(h.sum.Load())
}

// ByCommand holds a Histogram for each command that has been seen. Only one
// goroutine may Observe.
type ByCommand [router.NumCommands]atomic.Pointer[Histogram]

// Observe adds one duration to the command's histogram.
func (b *ByCommand) Observe(command router.Command, d time.Duration) {
	h := b[command].Load()
	if h == nil {
		h = new(Histogram)
		b[command].Store(h)
	}
	h.Observe(d)
}

// Counter names one of the Counters.
type Counter uint8

// The counters of a pool.
const (
	Queries Counter = iota
	// QueryTime is in nanoseconds.
	QueryTime
	Transactions
	// TransactionTime is in nanoseconds, and includes the time between statements.
	TransactionTime
	// Waits counts the times that a client had to wait for a connection, and
	// WaitTime their total in nanoseconds.
	Waits
	WaitTime
	WaitTimeouts
	// Received and Sent are bytes from and to clients.
	Received
	Sent
	// SharedReads counts the reads sent in shared pipelines, and SharedBatches
	// the writes that carried them.
	SharedReads
	SharedBatches
	// MergedReads counts the shared reads that also shared a transaction.
	MergedReads
	Stalls
	// Retries counts reads that were run again on an ordinary connection.
	Retries
	// Intercepts counts the statements that the proxy has rewritten or answered.
	Intercepts
	NumCounters = iota
)

// Counters is a set of counters.
type Counters [NumCounters]atomic.Int64

// Add adds to one counter.
func (c *Counters) Add(counter Counter, n int) { c[counter].Add(int64(n)) }
