package faults

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// relay is a stand-in for a load balancer or a NAT.
type relay struct {
	// armed makes it drop the next connection that sends the word "doomed", as
	// if it had forgotten that connection long ago.
	armed atomic.Bool
}

// forward relays an address to another, after sending it any preamble.
func forward(t *testing.T, from, to, preamble string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", from)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	r := new(relay)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.serve(client, to, preamble)
		}
	}()
	return r
}

func (r *relay) serve(client net.Conn, to, preamble string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	fmt.Fprint(server, preamble)
	go func() {
		_, _ = io.Copy(client, server)
		client.Close()
	}()
	buffer := make([]byte, 4096)
	for n, err := client.Read(buffer); err == nil; n, err = client.Read(buffer) {
		if bytes.Contains(buffer[:n], []byte("doomed")) && r.armed.Swap(false) {
			return
		}
		_, _ = server.Write(buffer[:n]) // the other direction notices a failure
	}
}
