package tail_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

var faults = flag.Int("faults", 6, "how many kills and restarts TestFaultsLoseNothing makes")

var downAtStart = regexp.MustCompile(`(?m)^pgshunt: .*(connect|conn closed|57P0|EOF|broken pipe)`)

func TestFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	s := pgtest.New(t, pgtest.Options{Logical: true})
	d := newDatabase(t, s, "CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid())")
	d.drain()

	ctx, stopLoad := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stopLoad()
	for seed := range uint64(2) {
		load.Go(func() { insertUntilDone(ctx, d.url, seed) })
	}

	var out []byte
	// start returns a function that kills tail and keeps its whole lines.
	start := func() (kill func()) {
		cmd, pipe := d.start("--slot", d.name)
		printed := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(pipe)
			printed <- all[:bytes.LastIndexByte(all, '\n')+1]
		}()
		return func() {
			_ = cmd.Process.Kill()
			out = append(out, <-printed...)
			_ = cmd.Wait()
			// Only a server that is down at the very start may end it.
			if stderr := fmt.Sprint(cmd.Stderr); cmd.ProcessState.Exited() && !downAtStart.MatchString(stderr) {
				t.Errorf("tail gave up: %s", stderr)
			}
		}
	}
	random, kill := rand.New(rand.NewPCG(1, 2)), start()
	for i := range *faults {
		time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
		switch i % 4 {
		case 0, 2:
			kill()
			kill = start()
		case 1:
			check(t, s.Kill())
			fallthrough
		default:
			check(t, s.Restart(t.Context()))
		}
	}
	stopLoad()
	load.Wait()
	kill()
	check(t, s.Restart(t.Context())) // This settles any commit still in flight.
	checkEveryRowOnce(t, d, append(out, d.drain()...))
}

func insertUntilDone(ctx context.Context, url string, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			continue
		}
		for ; err == nil; time.Sleep(5 * time.Millisecond) {
			_, err = conn.Exec(ctx, "INSERT INTO t SELECT FROM generate_series(1, $1::int)", 1+random.IntN(20))
		}
		conn.Close(ctx)
	}
}

// checkEveryRowOnce drops repeats as a consumer would, by position alone.
func checkEveryRowOnce(t *testing.T, d database, out []byte) {
	t.Helper()
	type event struct {
		LSN replication.LSN
		Seq int
		New struct{ ID string }
	}
	var last event
	seen, repeats := map[string]event{}, 0
	for line := range bytes.Lines(out) {
		var e event
		check(t, json.Unmarshal(line, &e))
		first, known := seen[e.New.ID]
		repeat := e.LSN < last.LSN || e.LSN == last.LSN && e.Seq <= last.Seq
		switch {
		case repeat != known || known && first != e:
			t.Fatalf("%+v follows %+v, and was seen before as %+v", e, last, first)
		case repeat:
			repeats++
		default:
			seen[e.New.ID], last = e, e
		}
	}
	rows, _ := pgtest.Connect(t, d.url).Query(t.Context(), "SELECT id::text FROM t")
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	check(t, err)
	for _, id := range ids {
		if _, ok := seen[id]; !ok {
			t.Fatalf("row %s was lost", id)
		}
	}
	if len(ids) == 0 || len(seen) != len(ids) {
		t.Fatalf("%d rows were printed, and the table has %d", len(seen), len(ids))
	}
	t.Logf("%d faults, %d rows, %d repeats", *faults, len(ids), repeats)
}
