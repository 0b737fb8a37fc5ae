package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

// standInAddress is what the stand-in for DNS answers for every name.
var standInAddress atomic.Pointer[netip.Addr]

// dialStandInDNS answers one question, framed as over TCP, within this process.
func dialStandInDNS(context.Context, string, string) (net.Conn, error) {
	const headerSize, typeA = 12, 1
	address := standInAddress.Load()
	if address == nil {
		return nil, errors.New("the stand-in for DNS is down")
	}
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		var question [512]byte
		n, err := server.Read(question[:])
		if err != nil {
			return
		}
		message := question[2:n]
		end := headerSize + bytes.IndexByte(message[headerSize:], 0) + 5
		message = message[:end]
		copy(message[2:], []byte{0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0})
		if message[end-3] == typeA {
			message[7] = 1
			message = append(append(message, 0xc0, headerSize, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), address.AsSlice()...)
		}
		_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	}()
	return client, nil
}

func TestHostNameMoves(t *testing.T) {
	t.Parallel()
	blue := pgtest.New(t, pgtest.Options{})
	green := blue.NewReplica(t)
	check(t, green.Promote(t.Context()))
	moved := netip.MustParseAddr("127.0.0.2")
	forward(t, fmt.Sprintf("%s:%d", moved, blue.Port), green.Addr(), "")

	standInAddress.Store(new(netip.MustParseAddr(pgtest.Host)))
	p := proxytest.Start(t, serverConfig(urlAt(fmt.Sprintf("db.pgshunt.test:%d", blue.Port), ""))+"pool: {mode: transaction, dns_interval: 20ms}")
	idle, busy := pgtest.Connect(t, p.URL("postgres")), pgtest.Connect(t, p.URL("postgres"))
	const port = "SELECT setting FROM pg_settings WHERE name = 'port'"
	check(t, run(t, busy, "BEGIN", "SELECT 1"))
	if got := value(t, idle, port); got != fmt.Sprint(blue.Port) {
		t.Fatalf("reached port %s", got)
	}
	awaitState(t, p, "up")

	standInAddress.Store(&moved)
	pgtest.Eventually(t, "the pool moves", func() bool { return value(t, idle, port) == fmt.Sprint(green.Port) })
	if got := value(t, busy, port); got != fmt.Sprint(blue.Port) {
		t.Errorf("a transaction moved to port %s", got)
	}
	check(t, run(t, busy, "COMMIT"))
	if got := value(t, busy, port); got != fmt.Sprint(green.Port) {
		t.Errorf("after its transaction a client reached port %s", got)
	}
	direct := pgtest.Connect(t, green.URL("postgres"))
	pgtest.Eventually(t, "the health check moves", func() bool {
		return value(t, direct, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgshunt' AND query LIKE '%pg_is_in_recovery()'") == "1"
	})
}
