package pgtest

import (
	"testing"
	"time"
)

// Patience is how long a test waits for what should be quick, on a loaded machine.
const Patience = 30 * time.Second

// Eventually waits until the condition holds, or fails the test.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
