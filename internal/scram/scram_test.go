package scram_test

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/scram"
)

var salting = scram.Salting{Salt: "salt", Iterations: 2}

func derive(t *testing.T, password string, s scram.Salting) scram.Keys {
	t.Helper()
	keys, err := scram.Derive(password, s)
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

// The exchange in section 3 of RFC 7677.
func TestPublishedExchange(t *testing.T) {
	const nonces = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	salt, _ := base64.StdEncoding.DecodeString("W22ZaJ0SNY7soEsUEjb6gQ==")
	want := derive(t, "pencil", scram.Salting{Salt: string(salt), Iterations: 4096})
	s := scram.Server{Verifier: want.Verifier(), Nonce: "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"}
	if got, err := s.First(scram.Mechanism, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO"); got != nonces+",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096" {
		t.Fatalf("First = %q, %v", got, err)
	}
	got, keys, err := s.Final("c=biws," + nonces + ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
	if got != "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" || keys != want {
		t.Errorf("Final = %q, %v; recovered the keys: %t", got, err, keys == want)
	}
}

func TestExchange(t *testing.T) {
	right, one, other := derive(t, "right", salting), []byte("one"), []byte("other")
	impostor := right.Verifier()
	impostor.ServerKey[0]++
	for name, tt := range map[string]struct {
		keys           scram.Keys
		verifier       scram.Verifier
		client, server []byte
		offer          []string
		want           error
	}{
		"unbound":             {keys: right, verifier: right.Verifier()},
		"bound":               {keys: right, verifier: right.Verifier(), client: one, server: one},
		"only client can":     {keys: right, verifier: right.Verifier(), client: one},
		"only server can":     {keys: right, verifier: right.Verifier(), server: one},
		"another certificate": {keys: right, verifier: right.Verifier(), client: one, server: other, want: scram.ErrBinding},
		"offer removed":       {keys: right, verifier: right.Verifier(), client: one, server: one, offer: []string{scram.Mechanism}, want: scram.ErrBinding},
		"wrong password":      {keys: derive(t, "wrong", salting), verifier: right.Verifier(), want: scram.ErrWrongPassword},
		"no secret":           {verifier: scram.Verifier{Salting: salting}, want: scram.ErrWrongPassword},
		"impostor":            {keys: right, verifier: impostor, want: scram.ErrWrongServer},
	} {
		c := scram.Client{Keys: func(scram.Salting) (scram.Keys, error) { return tt.keys, nil }, Binding: tt.client, Nonce: "c"}
		s := scram.Server{Verifier: tt.verifier, Binding: tt.server, Nonce: "s"}
		if tt.offer == nil {
			tt.offer = s.Mechanisms()
		}
		mechanism, message, err := c.First(tt.offer)
		if err == nil {
			message, err = s.First(mechanism, message)
		}
		if err == nil {
			message, err = c.Final(message)
		}
		if err == nil {
			message, _, err = s.Final(message)
		}
		if err == nil {
			err = c.Verify(message)
		}
		if !errors.Is(err, tt.want) {
			t.Errorf("%s: got %v, want %v", name, err, tt.want)
		}
	}
}

func TestVerifierText(t *testing.T) {
	want := derive(t, "secret", salting).Verifier()
	text := want.String()
	if got, ok := scram.ParseVerifier(text); !ok || got != want {
		t.Errorf("%s did not parse back", text)
	}
	for _, bad := range []string{"", text[:len(text)-4], text + "AAAA", strings.Replace(text, "$2:", "$0:", 1), strings.ToLower(text)} {
		if _, ok := scram.ParseVerifier(bad); ok {
			t.Errorf("accepted %q", bad)
		}
	}
}

func TestCostIsBounded(t *testing.T) {
	if _, err := scram.Derive("x", scram.Salting{Salt: "s", Iterations: 1 << 30}); err == nil {
		t.Error("derived with 2^30 iterations")
	}
}
