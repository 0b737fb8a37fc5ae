package login

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/pgshunt/pgshunt/codec"
)

// The PROXY protocol, by which a load balancer names the real client:
// https://www.haproxy.org/download/3.0/doc/proxy-protocol.txt
const (
	signatureV1 = "PROXY "
	maxHeaderV1 = 107
	signatureV2 = "\r\n\r\n\x00\r\nQUIT\n"
	// The signature, version and command, family, and a 16-bit length.
	prefixV2 = len(signatureV2) + 4

	commandLocal, commandProxy = 0x20, 0x21
	familyTCP4, familyTCP6     = 0x11, 0x21
)

// nextProxyHeader returns the header at the front of unread, or nil if it
// begins with something else.
func nextProxyHeader(unread []byte) ([]byte, error) {
	begins := func(signature string) bool {
		n := min(len(unread), len(signature))
		return string(unread[:n]) == signature[:n]
	}
	switch {
	case begins(signatureV1):
		if end := bytes.Index(unread[:min(len(unread), maxHeaderV1)], []byte("\r\n")); end >= 0 {
			return unread[:end+len("\r\n")], nil
		}
		if len(unread) >= maxHeaderV1 {
			return nil, codec.ErrTooLarge
		}
	case !begins(signatureV2):
		return nil, nil
	case len(unread) >= prefixV2:
		if size := prefixV2 + int(binary.BigEndian.Uint16(unread[prefixV2-2:])); len(unread) >= size {
			return unread[:size], nil
		}
	}
	return nil, codec.ErrIncomplete
}

// proxiedAddr returns the client that a header names. One that names none,
// such as a health check's, leaves the balancer's own address.
func proxiedAddr(header []byte, balancer net.Addr) (net.Addr, error) {
	parse := parseHeaderV2
	if header[0] == signatureV1[0] {
		parse = parseHeaderV1
	}
	source, err := parse(header)
	if !source.IsValid() {
		return balancer, err
	}
	return net.TCPAddrFromAddrPort(source), nil
}

func parseHeaderV1(header []byte) (netip.AddrPort, error) {
	// PROXY TCP4 source destination source-port destination-port
	fields := strings.Fields(string(header))
	if len(fields) > 1 && fields[1] == "UNKNOWN" {
		return netip.AddrPort{}, nil
	}
	if len(fields) == 6 && (fields[1] == "TCP4" || fields[1] == "TCP6") {
		if source, err := netip.ParseAddrPort(net.JoinHostPort(fields[2], fields[4])); err == nil {
			return source, nil
		}
	}
	return netip.AddrPort{}, fmt.Errorf("%w: expected TCP4 or TCP6, two addresses and two ports", codec.ErrMalformed)
}

func parseHeaderV2(header []byte) (netip.AddrPort, error) {
	command, family, body := header[len(signatureV2)], header[len(signatureV2)+1], header[prefixV2:]
	size := net.IPv4len
	switch {
	case command != commandLocal && command != commandProxy:
		return netip.AddrPort{}, fmt.Errorf("%w: unknown version or command %#x", codec.ErrMalformed, command)
	case command == commandLocal, family != familyTCP4 && family != familyTCP6:
		return netip.AddrPort{}, nil
	case family == familyTCP6:
		size = net.IPv6len
	}
	// Both addresses, and then both ports.
	if len(body) < 2*size+4 {
		return netip.AddrPort{}, fmt.Errorf("%w: too short for its addresses", codec.ErrMalformed)
	}
	ip, _ := netip.AddrFromSlice(body[:size])
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(body[2*size:])), nil
}
