package login

import (
	"context"
	"sync"
	"time"
)

// maxAnswers bounds the memory that made-up user names can take.
const maxAnswers = 4096

// answers keeps a server's latest answer to each question, so that logins that
// come together ask it once. The zero value is empty.
type answers[Q comparable, A any] struct {
	mu     sync.Mutex
	latest map[Q]*answer[A]
}

type answer[A any] struct {
	turn  chan struct{} // a mutex that a context can interrupt
	asked time.Time     // zero if there is no value
	value A
}

// get returns an answer for which the server was asked after the given time.
// Failing that it calls ask, and tells it whether there was an older one.
func (as *answers[Q, A]) get(ctx context.Context, question Q, after time.Time, ask func(answered bool) (A, error)) (value A, err error) {
	a := as.to(question)
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
	if a.asked.After(after) {
		return a.value, nil
	}
	answered := !a.asked.IsZero()
	a.asked = time.Now()
	if a.value, err = ask(answered); err != nil {
		a.asked = time.Time{}
	}
	return a.value, err
}

func (as *answers[Q, A]) to(question Q) *answer[A] {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.latest[question] == nil {
		if as.latest == nil || len(as.latest) >= maxAnswers {
			as.latest = make(map[Q]*answer[A])
		}
		as.latest[question] = &answer[A]{turn: make(chan struct{}, 1)}
	}
	return as.latest[question]
}
