package config

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// PoolMode says for how long a client keeps a server connection.
type PoolMode string

// The pool modes.
const (
	Session     PoolMode = "session"
	Transaction PoolMode = "transaction"
)

// UnmarshalText reads a mode in any letter case.
func (m *PoolMode) UnmarshalText(text []byte) error { return choose(m, text, Session, Transaction) }

// LogFormat is the form of a log line.
type LogFormat string

// The log formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// UnmarshalText reads a format in any letter case.
func (f *LogFormat) UnmarshalText(text []byte) error { return choose(f, text, LogText, LogJSON) }

// LogLevel is a slog.Leveler.
type LogLevel slog.Level

// Level returns l as a slog.Level.
func (l LogLevel) Level() slog.Level { return slog.Level(l) }

// UnmarshalText reads a level in any letter case.
func (l *LogLevel) UnmarshalText(text []byte) error {
	var name string
	if err := choose(&name, text, "debug", "info", "warn", "error"); err != nil {
		return err
	}
	return (*slog.Level)(l).UnmarshalText([]byte(name))
}

func choose[T ~string](dst *T, text []byte, choices ...T) error {
	word := T(strings.ToLower(string(text)))
	if !slices.Contains(choices, word) {
		return fmt.Errorf("expected one of %q, found %q", choices, text)
	}
	*dst = word
	return nil
}

// Address holds the arguments of net.Listen or net.Dial.
type Address struct {
	Network string // "tcp" or "unix"
	Address string
}

func (a Address) String() string { return a.Address }

// UnmarshalText reads host:port, a port on 127.0.0.1, or a socket's path,
// which is anything with a slash.
func (a *Address) UnmarshalText(text []byte) error {
	address := string(text)
	if strings.Contains(address, "/") && !strings.Contains(address, ":") {
		*a = Address{Network: "unix", Address: address}
		return nil
	}
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("expected host:port, or the path of a Unix socket such as /tmp/.s.PGSQL.6432, found %q", text)
	}
	*a = Address{Network: "tcp", Address: net.JoinHostPort(strings.TrimPrefix(host, "*"), port)}
	return nil
}

// Network is a range of IP addresses.
type Network struct{ netip.Prefix }

// UnmarshalText reads a CIDR range or a single address.
func (n *Network) UnmarshalText(text []byte) (err error) {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		n.Prefix = netip.PrefixFrom(addr, addr.BitLen())
		return nil
	}
	if n.Prefix, err = netip.ParsePrefix(string(text)); err != nil {
		return fmt.Errorf("expected an address or a range such as 10.0.0.0/8, found %q", text)
	}
	return nil
}
