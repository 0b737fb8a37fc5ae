// Package clock is the process's monotonic clock. Its instants are plain
// durations, so they fit an atomic integer and compare with <.
package clock

import "time"

var start = time.Now()

// Now returns the time since the process started. It never goes back, whatever
// happens to the wall clock.
func Now() time.Duration { return time.Since(start) }
