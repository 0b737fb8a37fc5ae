package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/pgshunt/pgshunt/internal/pgerr"
)

// topicLocks gives each topic to one plan at a time. Otherwise a plan could
// build on a topic that another has just created, and is about to undo.
type topicLocks struct {
	mu sync.Mutex
	// held maps a topic to a channel that is closed when it is let go.
	held map[string]chan struct{}
}

func (l *topicLocks) lock(ctx context.Context, topic string) error {
	for {
		l.mu.Lock()
		released, taken := l.held[topic]
		if !taken {
			if l.held == nil {
				l.held = make(map[string]chan struct{})
			}
			l.held[topic] = make(chan struct{})
		}
		l.mu.Unlock()
		if !taken {
			return nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return ctx.Err()
			}
			return pgerr.New(pgerr.LockNotAvailable, fmt.Sprintf("another statement is still at work on topic %q", topic), "Try again.")
		}
	}
}

func (l *topicLocks) unlock(topic string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[topic])
	delete(l.held, topic)
}
