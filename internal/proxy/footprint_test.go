//go:build !race

// The race detector makes sync.Pool drop what it is given, so these run without it.

package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/stats"
)

var readyIdle = codec.AppendReadyForQuery(nil, codec.TxIdle)

// exchange sends a request on every socket and then reads the replies, without allocating.
func exchange(t *testing.T, sockets []net.Conn, request, buffer []byte) {
	for _, socket := range sockets {
		if _, err := socket.Write(request); err != nil {
			t.Fatal(err)
		}
	}
	for _, socket := range sockets {
		n := 0
		for n < len(readyIdle) || buffer[n-len(readyIdle)] != readyIdle[0] || buffer[n-2] != readyIdle[4] {
			more, err := socket.Read(buffer[n:])
			if err != nil {
				t.Fatal(err)
			}
			n += more
		}
		if bytes.Contains(buffer[:n], []byte("ERROR")) {
			t.Fatalf("%q", buffer[:n])
		}
	}
}

func TestFootprintOfAQueryIsNoAllocation(t *testing.T) {
	const read, write = "SELECT n FROM t WHERE n = 1", "UPDATE t SET n = 2 WHERE n = 2"
	run := func(dst []byte, name string) []byte {
		dst = codec.AppendDescribe(codec.AppendBind(dst, "", name, nil, nil, nil), codec.KindPortal, "")
		return codec.AppendSync(codec.AppendExecute(dst, "", 0))
	}
	const withPreset = `
servers: {main: {url: '%[1]s'}, stream: {url: '%[1]s', preset: risingwave}}
routes: [{databases: [streaming], to: stream}, {to: main}]
kafka: {brokers: ['127.0.0.1:1'], schema_registry: 'http://127.0.0.1:1'}
pool: {%[2]s}`
	rules := "\nrewrites:" + strings.Repeat("\n  - {commands: [CREATE TABLE], steps: [{sql: '{{.Statement}}'}]}", 100)
	for _, pool := range []string{"mode: session", "mode: transaction, size: 8", "mode: transaction, size: 2, share_reads: false"} {
		r := newRig(t, "", "CREATE TABLE t AS SELECT 1 AS n")
		if err := r.Reload(r.Config(fmt.Sprintf(withPreset, r.server.URL(""), pool) + rules)); err != nil {
			t.Fatal(err)
		}
		sockets, buffer := make([]net.Conn, 8), make([]byte, 4096)
		for i := range sockets {
			sockets[i] = r.connect().Conn()
		}
		exchange(t, sockets, codec.AppendSync(codec.AppendParse(nil, "s", read, nil)), buffer)
		for name, request := range map[string][]byte{
			"simple": codec.AppendQuery(nil, read), "extended": run(codec.AppendParse(nil, "", read, nil), ""),
			"prepared": run(nil, "s"), "write": codec.AppendQuery(nil, write),
			"extended write": run(codec.AppendParse(nil, "", write, nil), ""),
		} {
			// Timers, health checks and new connections allocate now and then, but not in every round.
			const exchanges = 50
			least := ^uint64(0)
			for round := 0; round < 100 && least >= exchanges/2; round++ {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for range exchanges {
					exchange(t, sockets, request, buffer)
				}
				runtime.ReadMemStats(&after)
				if shared := r.count(stats.SharedReads) > 0; shared || !strings.HasSuffix(pool, "8") || strings.HasSuffix(name, "write") {
					least = min(least, after.Mallocs-before.Mallocs)
				}
			}
			if least >= exchanges/2 {
				t.Errorf("%s, %s: %d allocations in %d queries", pool, name, least, exchanges*len(sockets))
			}
		}
	}
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestFootprintOfLargeMessagesIsBounded(t *testing.T) {
	const size, allowed = 64 << 20, 8 << 20
	r := newRig(t, "pool: {mode: transaction}")
	admin := r.direct()
	for _, sql := range []string{
		fmt.Sprintf("SELECT repeat('x', %d)", size),
		fmt.Sprintf("SELECT repeat('x', 1024) FROM generate_series(1, %d)", size/1024),
		fmt.Sprintf("COPY (SELECT repeat('x', 1024) FROM generate_series(1, %d)) TO STDOUT", size/1024),
	} {
		socket, before := r.connect().Conn(), liveHeap()
		if _, err := socket.Write(codec.AppendTerminate(codec.AppendQuery(nil, sql))); err != nil {
			t.Fatal(err)
		}
		r.eventually("the server blocked on the client", func() bool {
			return r.value(admin, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'") == "1"
		})
		if added := liveHeap() - before; added > allowed {
			t.Errorf("%s: an unread result added %d bytes", sql, added)
		}
		if n, err := io.Copy(io.Discard, socket); n < size || err != nil {
			t.Errorf("%s: got %d bytes, %v", sql, n, err)
		}
	}

	large := "SELECT length('" + strings.Repeat("x", 1<<20) + "')"
	before := liveHeap()
	for range 30 {
		conn := r.connect()
		r.value(conn, large)
		if err := conn.ExecParams(t.Context(), large, nil, nil, nil, nil).Read().Err; err != nil {
			t.Fatal(err)
		}
	}
	if added := liveHeap() - before; added > allowed {
		t.Errorf("30 idle clients keep %d bytes after sending large statements", added)
	}
}
