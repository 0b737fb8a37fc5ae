package plan_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgshunt/pgshunt/internal/kafka/kafkatest"
	"github.com/pgshunt/pgshunt/internal/standin"
)

// faultPlans lists each plan that changes anything, after what it needs.
var faultPlans = map[string][]string{
	"raw-keyed table":     {createStockItems},
	"table":               {createMoves},
	"table on its topic":  {createMoves, "DROP TABLE moves", createMoves},
	"source":              {createOrderTopic, createOrders},
	"view":                {createOrderTopic, createOrders, createOpenOrders},
	"view on its topic":   {createOrderTopic, createOrders, createOpenOrders, dropOpenOrders, createOpenOrders},
	"view that is there":  {createOrderTopic, createOrders, createOpenOrders, strings.Replace(createOpenOrders, "VIEW", "VIEW IF NOT EXISTS", 1)},
	"function":            {"CREATE FUNCTION gcd(INT, INT) RETURNS INT LANGUAGE java AS 'gcd'"},
	"add column":          {createMoves, addColumn},
	"drop view":           {createOrderTopic, createOrders, createOpenOrders, dropOpenOrders},
	"drop table":          {createMoves, "DROP TABLE moves"},
	"create topic":        {"CREATE TOPIC events (id INT PRIMARY KEY, note TEXT)"},
	"alter topic":         {createOrderTopic, "ALTER TOPIC orders ADD COLUMN note TEXT"},
	"drop evolved topic":  {createMoves, addColumn, "DROP TOPIC moves"},
	"topic that is there": {createOrderTopic, strings.Replace(createOrderTopic, "TOPIC", "TOPIC IF NOT EXISTS", 1)},
}

// A fault picks requests to fail by their number, counted from 1 over
// RisingWave, the broker and the registry together.
type fault struct {
	// fails reports whether a request fails, given the number that was picked.
	fails func(request, picked int) bool
	// applied makes a write to Kafka or the registry happen although it fails.
	applied bool
}

// inject sets a fault until heal is called, which reports whether it struck.
func (s *stack) inject(f fault, picked int) (heal func() bool) {
	var requests atomic.Int32
	strikes := func() bool { return f.fails(int(requests.Add(1)), picked) }
	s.standIn.Before(func(string) error {
		if strikes() {
			return errors.New("injected")
		}
		return nil
	})
	s.kafka.Registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		const again = "X-Passed"
		if r.Header.Get(again) != "" || !strikes() {
			return false
		}
		if f.applied {
			r.Header.Set(again, "yes")
			s.kafka.Registry.Handler().ServeHTTP(httptest.NewRecorder(), r)
		}
		http.Error(w, "injected", http.StatusInternalServerError)
		return true
	})
	refusal := kerr.PolicyViolation
	if f.applied {
		refusal = kerr.RequestTimedOut
	}
	broker := s.kafka.Cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.CreateTopics, kmsg.DeleteTopics}, Err: refusal, Count: -1,
		When: func(kmsg.Request) bool { return strikes() },
	})
	return func() bool {
		s.standIn.Before(nil)
		s.kafka.Registry.ClearInterceptors()
		broker.Remove()
		return int(requests.Load()) >= picked
	}
}

// sweep fails each request of each plan in turn. If that leaves any work behind,
// leftBehind is called and the statement is sent again. The end must be the same
// as with no fault.
func sweep(t *testing.T, m mode, f fault, leftBehind func(t *testing.T, err error, before, after []string)) {
	t.Helper()
	for name, statements := range faultPlans {
		t.Run(name, func(t *testing.T) {
			sql := statements[len(statements)-1]
			prepare := func() *stack {
				s := startStandIn(t, m, "")
				s.run(statements[:len(statements)-1]...)
				return s
			}
			s := prepare()
			before := s.state()
			s.run(sql)
			want, failures := s.state(), 0
			s = prepare()
			for picked := 1; ; picked++ {
				heal := s.inject(f, picked)
				_, err := s.try(sql)
				struck := heal()
				if err != nil && struck {
					failures++
					after := s.state()
					if slices.Equal(after, before) {
						continue
					}
					leftBehind(t, err, before, after)
					s.run(sql)
				}
				wantLines(t, fmt.Sprintf("with a fault at request %d: %v", picked, err), s.state(), want...)
				if !struck {
					break
				}
				s = prepare()
			}
			if failures == 0 {
				t.Error("no fault made the statement fail")
			}
		})
	}
}

func TestFailureOfEachRequestLeavesThingsAsTheyWere(t *testing.T) {
	once := func(request, picked int) bool { return request == picked }
	never := func(t *testing.T, err error, before, after []string) { wantLines(t, describe(err), after, before...) }
	t.Run("refused", func(t *testing.T) { sweep(t, mode{"session", false}, fault{fails: once}, never) })
	t.Run("answer lost", func(t *testing.T) { sweep(t, mode{"transaction", true}, fault{fails: once, applied: true}, never) })
}

// When every request fails from some point on, undo included, what is left is
// what a crash of the proxy at that point would leave.
func TestStatementConvergesAfterACrash(t *testing.T) {
	fromThenOn := func(request, picked int) bool { return request >= picked }
	halfDone := 0
	sweep(t, mode{"session", true}, fault{fails: fromThenOn}, func(t *testing.T, err error, _, _ []string) {
		if halfDone++; !strings.Contains(describe(err), "could not be undone") {
			t.Errorf("work was left, and the error does not say so: %s", describe(err))
		}
	})
	if halfDone == 0 {
		t.Error("no plan was left half done")
	}
}

func TestAnotherViewOfTheSameNameIsNotAdopted(t *testing.T) {
	s := startStack(t, mode{pool: "session"})
	s.run(createOrderTopic, createOrders)
	s.direct.run(strings.Replace(createOpenOrders, "'open'", "'Open'", 1))
	before := s.state()
	s.wantError(createOpenOrders, "42710")
	wantLines(t, "afterwards", s.state(), before...)
}

// As on a direct connection, the client goes with its server.
func TestLosingTheServerUndoesTheTopic(t *testing.T) {
	s := startStandIn(t, mode{pool: "transaction"}, "")
	s.standIn.Before(func(sql string) error {
		if strings.HasPrefix(sql, "CREATE TABLE") {
			return standin.ErrHangUp
		}
		return nil
	})
	s.wantError(createMoves, "08006")
	// This waits for the other plan's hold on the topic, and fails if it was left.
	connect(t, s.url, false).run("CREATE TOPIC moves (other INT)")
}

func TestLosingAnotherServerIsReported(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		p := startPair(t, m, createTableThen+`
  - {to: copy, standalone: true, sql: "SELECT pg_terminate_backend(pg_backend_pid())"}
`)
		_, err := p.client.try("CREATE TABLE t (n int)")
		if text := describe(err); !strings.Contains(text, `Step 2, on server "copy", may have taken effect`) {
			t.Error(text)
		}
		p.client.wantRows(tables)
	})
}

// stall holds the broker's answer to the next CreateTopics until release.
func stall(t *testing.T, k *kafkatest.Kafka) (stalled <-chan struct{}, release func()) {
	t.Helper()
	arrived, released := make(chan struct{}), make(chan struct{})
	var once sync.Once
	k.Cluster.ControlKey(int16(kmsg.CreateTopics), func(kmsg.Request) (kmsg.Response, error, bool) {
		once.Do(func() {
			close(arrived)
			k.Cluster.SleepControl(func() { <-released })
		})
		return nil, nil, false
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return arrived, release
}

func TestCancelWhileKafkaIsAtWorkUndoesThePlan(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		s := startStandIn(t, m, "")
		s.run(createOrderTopic, createOrders)
		before := s.state()
		stalled, release := stall(t, s.kafka)
		wait := s.start(createOpenOrders)
		<-stalled
		s.cancel()
		release()
		wantError(t, wait(), "57014")
		wantLines(t, "after the cancel", s.state(), before...)
	})
}

// There is one loop and one server connection, so the others could not be
// served if the waiting plan held either.
func TestPlanWaitingOnKafkaDelaysNoOtherClient(t *testing.T) {
	k := kafkatest.New(t)
	p := startPair(t, mode{pool: "transaction, size: 1"}, twoServers+"loops: 1\n"+k.YAML()+`  users: [postgres]
  timeout: 5m
rewrites: [{commands: [CREATE VIEW], steps: [{sql: "{{.Statement}}"}, {sql: "SELECT 1"}]}]`)
	stalled, release := stall(t, k)
	wait := p.client.start("CREATE TOPIC slow (n INT)")
	<-stalled
	other := connect(t, p.proxy.URL("postgres"), true)
	for i := range 100 {
		other.wantRows(fmt.Sprint("SELECT ", i), fmt.Sprint(i))
	}
	other.run("CREATE VIEW planned AS SELECT 1")
	release()
	if err := wait(); err != nil {
		t.Fatal(err)
	}
}

// The loser's undo must not take away the topic that the winner's table needs.
func TestRacingPlansLeaveOneWholeTable(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, "")
	var waits []func() error
	for range 8 {
		waits = append(waits, connect(t, s.url, false).start(createMoves))
	}
	created := 0
	for _, wait := range waits {
		if err := wait(); err == nil {
			created++
		} else {
			wantError(t, err, "42710")
		}
	}
	if created != 1 || !s.kafka.HasTopic("moves") || s.kafka.Schema("moves-key") == "" {
		t.Errorf("%d succeeded, and left %q", created, s.state())
	}
}

func TestUnreachableKafkaIsNamedAndTheClientLivesOn(t *testing.T) {
	inEveryMode(t, func(t *testing.T, m mode) {
		t.Parallel()
		s := startStandIn(t, m, "")
		s.run(createOrderTopic, createOrders)
		broker, registry := s.kafka.Broker(), s.kafka.Registry.URL()
		s.kafka.Registry.Close()
		s.wantError(createMoves, "58030", registry)
		s.kafka.Cluster.Close()
		s.wantError(createOpenOrders, "58030", broker, "step 3 of 4")
		s.wantRows("SHOW MATERIALIZED VIEWS")
		s.wantRows("SHOW TABLES")
	})
}

func TestSilentBrokerTimesOut(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, "  timeout: 200ms")
	s.kafka.Cluster.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		s.kafka.Cluster.KeepControl()
		return nil, nil, true
	})
	s.wantError("SHOW TOPICS", "58030", s.kafka.Broker())
	s.wantRows("SHOW TABLES")
}
