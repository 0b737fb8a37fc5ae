package pool_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pgshunt/pgshunt/internal/pool"
)

// owner has connections that are numbers and waiters that are names.
type owner struct {
	*pool.Pool[int, string]
	dials, opened int
	served        []string
}

func newOwner(limits pool.Limits) *owner {
	o := &owner{}
	o.Pool = pool.New[int, string](o, limits, 2)
	return o
}

func (o *owner) Dial()                     { o.dials++ }
func (o *owner) Deliver(_ int, who string) { o.served = append(o.served, who) }

func (o *owner) wait(who string, fit pool.Fit, since time.Duration) *pool.Waiter[int, string] {
	w := &pool.Waiter[int, string]{Value: who, Fit: fit, Since: since}
	if _, ok := o.Acquire(w); ok {
		o.served = append(o.served, who)
	}
	return w
}

func (o *owner) release(conn int, fit pool.Fit) {
	if who, ok := o.Release(conn, fit, time.Second); ok {
		o.served = append(o.served, who)
	}
}

func (o *owner) finishDials() {
	for o.opened < o.dials {
		o.opened++
		o.Dialed(o.opened, pool.Fit{}, time.Second)
	}
}

func (o *owner) want(t *testing.T, opened int, served ...string) {
	t.Helper()
	if o.finishDials(); o.opened != opened || !slices.Equal(o.served, served) {
		t.Fatalf("opened %d and served %v; want %d and %v", o.opened, o.served, opened, served)
	}
}

func TestWaitersAreServedInOrderAcrossLoops(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1})
	var waiters []*pool.Waiter[int, string]
	for i, who := range []string{"a", "b", "gone", "c", "d"} {
		waiters = append(waiters, o.wait(who, pool.Fit{Loop: i % 2}, time.Duration(i)*time.Second))
	}
	if !o.Withdraw(waiters[2]) {
		t.Fatal("a queued waiter could not withdraw")
	}
	o.want(t, 1, "a")
	if o.Withdraw(waiters[0]) {
		t.Fatal("a served waiter withdrew")
	}
	o.release(1, pool.Fit{})
	o.release(1, pool.Fit{})
	o.want(t, 1, "a", "b", "c")
	if expired := o.Expire(time.Hour); !slices.Equal(expired, []string{"d"}) {
		t.Errorf("expired %v", expired)
	}
}

func TestAWaitThatIsTriedAgainKeepsItsPlace(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1})
	for _, since := range []time.Duration{4, 8, 6, 2, 9} {
		o.wait(since.String(), pool.Fit{}, since)
	}
	if expired := o.Expire(7); !slices.Equal(expired, []string{"2ns", "4ns", "6ns"}) {
		t.Errorf("expired %v", expired)
	}
	o.want(t, 1, "8ns")
}

func TestOneWaiterOpensOneConnection(t *testing.T) {
	o := newOwner(pool.Limits{Size: 5})
	o.wait("a", pool.Fit{}, 1)
	o.want(t, 1, "a")
}

func TestReserveIsOnlyForGuardedUseDuringAStall(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1, Reserve: 1})
	o.wait("first", pool.Fit{}, 1)
	o.want(t, 1, "first")
	o.wait("ordinary", pool.Fit{}, 2)
	o.wait("guarded", pool.Fit{Guarded: true}, 3)
	o.wait("beyond", pool.Fit{Guarded: true}, 4)
	o.want(t, 1, "first")
	o.AddStalled(2)
	o.want(t, 2, "first", "guarded")
	o.AddStalled(-2)
	o.release(2, pool.Fit{})
	if reaped := o.Reap(0, 0); !slices.Equal(reaped, []int{2}) {
		t.Errorf("reaped %v, want the connection beyond the size", reaped)
	}
	o.release(1, pool.Fit{})
	o.want(t, 2, "first", "guarded", "ordinary")
}

func TestAPinnedConnectionMakesRoom(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1, Pinned: 1})
	o.wait("a", pool.Fit{}, 1)
	o.wait("b", pool.Fit{}, 2)
	o.want(t, 1, "a")
	if !o.Pin() || o.Pin() {
		t.Fatal("want room for exactly one pin")
	}
	o.Forget()
	o.want(t, 2, "a", "b")
	if o.Adopt(0) {
		t.Error("a pool whose every place is taken adopted a connection")
	}
}

func TestShortPinsOpenNoMoreConnections(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1, Pinned: 1})
	o.wait("a", pool.Fit{}, 1)
	o.want(t, 1, "a")
	served := []string{"a"}
	for i := range 5 {
		o.wait("next", pool.Fit{}, 2)
		o.Pin()
		o.Forget()
		served = append(served, "next")
		o.want(t, 2, served...)
		if o.Unpin(); !o.Adopt(time.Second) {
			t.Fatal("no room for a connection whose pin has ended")
		}
		if o.release(1+i%2, pool.Fit{}); len(o.Reap(0, time.Second)) > 0 {
			t.Fatal("the connection was closed at once")
		}
	}
	if reaped := o.Reap(0, time.Minute); len(reaped) != 1 {
		t.Errorf("reaped %v, want the connection beyond the size", reaped)
	}
}

func TestAPausedPoolHoldsItsWaiters(t *testing.T) {
	o := newOwner(pool.Limits{Size: 1})
	o.wait("a", pool.Fit{}, 1)
	o.want(t, 1, "a")
	o.SetPaused(true)
	o.wait("b", pool.Fit{}, 2)
	o.release(1, pool.Fit{})
	o.want(t, 1, "a")
	o.SetPaused(false)
	o.want(t, 1, "a", "b")
}

func TestTheBestFitIsTaken(t *testing.T) {
	o := newOwner(pool.Limits{Size: 3})
	fits := []pool.Fit{{Settings: 7}, {Settings: 8, Loop: 1}, {Settings: 9}}
	for range fits {
		o.wait("", pool.Fit{}, 1)
	}
	o.finishDials()
	for i, fit := range fits {
		o.release(i+1, fit)
	}
	if conn, _ := o.Acquire(&pool.Waiter[int, string]{Fit: pool.Fit{Settings: 8}}); conn != 2 {
		t.Errorf("took %d, not the one with the settings", conn)
	}
	if conn, _ := o.Acquire(&pool.Waiter[int, string]{Fit: pool.Fit{Settings: 9}, Prefer: 1}); conn != 1 {
		t.Errorf("took %d, not the preferred one", conn)
	}
}
