package pgtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the kernel's ephemeral range. One from inside it could
// be taken by any outgoing connection before it is bound, or during a restart.
const (
	firstPort = 12000
	portCount = 20000
	portTries = 100
)

var portsGiven sync.Map

// FreeAddr returns host:port for a FreePort.
func FreeAddr() (string, error) {
	port, err := FreePort()
	return net.JoinHostPort(Host, strconv.Itoa(port)), err
}

// FreePort returns a TCP port that is free on Host, and never the same twice.
func FreePort() (port int, err error) {
	for range portTries {
		port = firstPort + rand.IntN(portCount)
		if _, given := portsGiven.LoadOrStore(port, true); given {
			continue
		}
		var listener net.Listener
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", net.JoinHostPort(Host, strconv.Itoa(port)))
		if err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("no free port: %w", err)
}
