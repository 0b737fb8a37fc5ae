package login_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/login"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// recordedClient is a connection from 10.0.0.1 that ignores its replies.
type recordedClient struct {
	net.Conn
	sends io.Reader
}

func (c recordedClient) Read(p []byte) (int, error) { return c.sends.Read(p) }
func (recordedClient) Write(p []byte) (int, error)  { return len(p), nil }
func (recordedClient) RemoteAddr() net.Addr         { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1)} }

func loginGate(f *testing.F, yaml string) *login.Gate {
	f.Helper()
	cfg, err := config.Parse([]byte("servers: {main: {url: 'postgres://db'}}\n"+yaml), "")
	if err != nil {
		f.Fatal(err)
	}
	gate, err := login.NewGate(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		f.Fatal(err)
	}
	return gate
}

func startupWithOptions(options string) []byte {
	return codec.AppendStartupMessage(nil, codec.Version30, codec.Parameter{Name: "user", Value: "al"}, codec.Parameter{Name: "options", Value: options})
}

// A PROXY header and start-up packet mean the same however they are split.
func FuzzGreeting(f *testing.F) {
	for _, header := range []string{"", "PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\n", "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0cabcdefghijkl"} {
		f.Add(append([]byte(header), startupWithOptions(`-c a=b\ c -e`)...))
		f.Add(codec.AppendCancelRequest([]byte(header), 1, []byte("keys")))
	}
	gate := loginGate(f, "proxy_protocol_from: 10.0.0.1")
	f.Fuzz(func(t *testing.T, data []byte) {
		outcome := func(sends io.Reader) string {
			c, err := gate.Greet(recordedClient{sends: sends})
			if err != nil {
				return "refused"
			}
			unread, _ := io.ReadAll(sends)
			return fmt.Sprint(c.Addr, c.Cancel, c.User, c.Database, c.Minor, c.Settings, c.Fixed, string(c.Rest())+string(unread))
		}
		// A client must wait for the answer to these, so there splitting matters.
		if bytes.Contains(data, []byte("\x04\xd2\x16\x2f")) || bytes.Contains(data, []byte("\x04\xd2\x16\x30")) {
			outcome(bytes.NewReader(data))
			return
		}
		if whole, split := outcome(bytes.NewReader(data)), outcome(iotest.OneByteReader(bytes.NewReader(data))); whole != split {
			t.Fatalf("whole: %s\nsplit: %s", whole, split)
		}
	})
}

// An escaped value in options arrives intact, and wins, whatever settings precede it.
func FuzzOptions(f *testing.F) {
	f.Add(`-c x.y=1 --work-mem=2 -S 3`, `a b\ -c c=d`)
	gate := loginGate(f, "")
	f.Fuzz(func(t *testing.T, before, value string) {
		greet := func(options string) (*login.Client, error) {
			return gate.Greet(recordedClient{sends: bytes.NewReader(startupWithOptions(options))})
		}
		if _, err := greet(before + " x"); err != nil || strings.Contains(before+value, "\x00") || len(before+value) > 4000 {
			return
		}
		var escaped []byte
		for _, b := range []byte(value) {
			escaped = append(escaped, '\\', b)
		}
		c, err := greet(before + " x -c X.y=" + string(escaped))
		if err != nil || slices.Index(c.Settings, codec.Parameter{Name: "x.y", Value: value}) != len(c.Settings)-1 || len(c.Settings) == 0 {
			t.Fatalf("got %q, %v", c.Settings, err)
		}
	})
}

// Only the very messages of a client that has the password log in.
func FuzzSCRAM(f *testing.F) {
	keys, err := scram.Derive("pw", scram.Salting{Salt: "salt", Iterations: 1})
	if err != nil {
		f.Fatal(err)
	}
	newClient := func() (*scram.Client, string) {
		c := &scram.Client{Keys: func(scram.Salting) (scram.Keys, error) { return keys, nil }, Nonce: "c"}
		_, first, _ := c.First([]string{scram.Mechanism})
		return c, first
	}
	const challenge = "r=cs,s=c2FsdA==,i=1"
	client, rightFirst := newClient()
	rightFinal, _ := client.Final(challenge)
	signed := func(final string) string { return strings.Split(final, ",p=")[0] }
	f.Add(rightFirst, rightFinal)
	f.Add(challenge, keys.Verifier().String())
	f.Fuzz(func(t *testing.T, first, final string) {
		s := scram.Server{Verifier: keys.Verifier(), Nonce: "s"}
		if _, err := s.First(scram.Mechanism, first); err == nil {
			_, _, err = s.Final(final)
			if err == nil && (first != rightFirst || signed(final) != signed(rightFinal)) || err != nil && first == rightFirst && final == rightFinal {
				t.Fatalf("the server answered %v", err)
			}
		}
		c, _ := newClient()
		if _, err := c.Final(first); err == nil && c.Verify(final) == nil && first != challenge {
			t.Fatal("the client accepted a forged signature")
		}
		if v, ok := scram.ParseVerifier(final); ok {
			if again, _ := scram.ParseVerifier(v.String()); again != v {
				t.Fatalf("%v became %v", v, again)
			}
		}
	})
}

// sameWithCRLF checks that line endings change neither a result nor a mistake.
func sameWithCRLF[T any](t *testing.T, text string, parse func(name, text string) (T, error)) {
	t.Helper()
	text = strings.ReplaceAll(text, "\r", "")
	want, wantErr := parse("", text)
	got, gotErr := parse("", strings.ReplaceAll(text, "\n", "\r\n"))
	if !reflect.DeepEqual(got, want) || fmt.Sprint(gotErr) != fmt.Sprint(wantErr) {
		t.Fatalf("with LF: %v, %v\nwith CRLF: %v, %v", want, wantErr, got, gotErr)
	}
}

func FuzzUsers(f *testing.F) {
	f.Add("; c\n\"a\" \"md5\" x\n", `b"ob`, `p" "w`)
	f.Fuzz(func(t *testing.T, text, user, password string) {
		sameWithCRLF(t, text, login.ParseUsers)
		user, password = "u"+user, "p"+password // neither empty nor a hash
		if len(user) > 63 || strings.ContainsAny(user+password, "\r\n") || !utf8.ValidString(user+password) {
			return
		}
		quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
		users, err := login.ParseUsers("", quote(user)+" "+quote(password))
		if err != nil || !reflect.DeepEqual(users, login.Users{user: {Password: password}}) {
			t.Fatalf("got %+v, %v", users, err)
		}
	})
}

// No line of a rules file is skipped in silence.
func FuzzRules(f *testing.F) {
	f.Add("local all all peer # c\n\nhostssl a,\"b c\" /^u 10.0.0.0 255.0.0.0 md5 clientcert=verify-ca")
	f.Add("host all \\\n all ::1/128 reject")
	f.Fuzz(func(t *testing.T, text string) {
		sameWithCRLF(t, text, login.ParseRules)
		rules, err := login.ParseRules("", text)
		if err != nil || strings.ContainsAny(text, "\\\r") {
			return
		}
		lines := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool {
			line = strings.TrimSpace(line)
			return line == "" || line[0] == '#'
		})
		if len(rules) != len(lines) {
			t.Fatalf("%d lines gave %d rules", len(lines), len(rules))
		}
	})
}
