package scram

import (
	"crypto/hmac"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The SASL mechanisms, without and with channel binding.
const (
	Mechanism     = "SCRAM-SHA-256"
	MechanismPlus = "SCRAM-SHA-256-PLUS"
)

// The GS2 headers, by which a client says what it does about channel binding.
const (
	headerUnable    = "n,,"
	headerUnoffered = "y,," // it could bind, but saw no offer
	headerBound     = "p=tls-server-end-point,,"
)

// Ways for an exchange to fail.
var (
	ErrMalformed     = errors.New("malformed SCRAM message")
	ErrBinding       = errors.New("SCRAM channel binding check failed")
	ErrWrongPassword = errors.New("wrong SCRAM proof")
	ErrWrongServer   = errors.New("the server's SCRAM signature is wrong, so it does not know the password")
)

// Server checks one client. Set its fields, then call First and Final.
type Server struct {
	Verifier Verifier
	// Binding is the channel binding, or nil if there is none.
	Binding []byte
	// Nonce is fresh, random, printable text with no comma.
	Nonce string

	channel    string // what the client must send as c=
	nonces     string
	transcript string
}

// Mechanisms returns what the server offers, best first.
func (s *Server) Mechanisms() []string {
	if s.Binding != nil {
		return []string{MechanismPlus, Mechanism}
	}
	return []string{Mechanism}
}

// First answers the client's first message.
func (s *Server) First(mechanism, message string) (string, error) {
	if !slices.Contains(s.Mechanisms(), mechanism) {
		return "", fmt.Errorf("%w: the mechanism was not offered", ErrMalformed)
	}
	flag, bare, _ := strings.Cut(message, ",,")
	header := flag + ",,"
	switch {
	case header != headerUnable && header != headerUnoffered && header != headerBound:
		return "", fmt.Errorf("%w: unsupported channel binding type or authorization identity", ErrMalformed)
	case (header == headerBound) != (mechanism == MechanismPlus), header == headerUnoffered && s.Binding != nil:
		return "", ErrBinding // someone in between may have removed the offer
	case header == headerBound:
		header += string(s.Binding)
	}
	// PostgreSQL ignores the name, in favour of the start-up packet's.
	values, ok := attributes(bare, "nr")
	if !ok || values[1] == "" || strings.ContainsFunc(values[1], func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%w: expected a name and a printable nonce", ErrMalformed)
	}
	s.channel, s.nonces = encode([]byte(header)), values[1]+s.Nonce
	reply := "r=" + s.nonces + ",s=" + encode([]byte(s.Verifier.Salt)) + ",i=" + strconv.Itoa(s.Verifier.Iterations)
	s.transcript = bare + "," + reply + ","
	return reply, nil
}

// Final checks the client's proof, and returns the reply and the keys that the
// proof reveals.
func (s *Server) Final(message string) (string, Keys, error) {
	signed, proofText, _ := strings.Cut(message, ",p=")
	var proof Key
	values, ok := attributes(signed, "cr")
	switch {
	case !ok || !decodeKey(&proof, proofText):
		return "", Keys{}, fmt.Errorf("%w: expected a channel binding, a nonce and a proof", ErrMalformed)
	case values[0] != s.channel:
		return "", Keys{}, ErrBinding
	case values[1] != s.nonces:
		return "", Keys{}, fmt.Errorf("%w: the nonce does not match", ErrMalformed)
	}
	transcript := s.transcript + signed
	keys := Keys{Salting: s.Verifier.Salting, ClientKey: xor(proof, sign(s.Verifier.StoredKey, transcript)), ServerKey: s.Verifier.ServerKey}
	if !s.Verifier.Accepts(keys) {
		return "", Keys{}, ErrWrongPassword
	}
	signature := sign(keys.ServerKey, transcript)
	return "v=" + encode(signature[:]), keys, nil
}

// Client logs in once. Set its fields, then call First, Final and Verify.
type Client struct {
	// Keys returns the keys for the salt that the server names.
	Keys func(Salting) (Keys, error)
	// Binding is the channel binding, or nil if there is none.
	Binding []byte
	// Nonce is fresh, random, printable text with no comma.
	Nonce string

	channel   string
	bare      string
	signature []byte // what the server must send; nil until Final
}

// First picks one of the offered mechanisms and returns the first message.
func (c *Client) First(offered []string) (mechanism, message string, err error) {
	mechanism, header, binding := Mechanism, headerUnable, ""
	switch {
	case c.Binding != nil && slices.Contains(offered, MechanismPlus):
		mechanism, header, binding = MechanismPlus, headerBound, string(c.Binding)
	case !slices.Contains(offered, Mechanism):
		return "", "", fmt.Errorf("none of the SASL mechanisms %q is supported", offered)
	case c.Binding != nil:
		header = headerUnoffered
	}
	c.channel, c.bare = encode([]byte(header+binding)), "n=,r="+c.Nonce
	return mechanism, header + c.bare, nil
}

// Final answers the server's first message with the proof.
func (c *Client) Final(message string) (string, error) {
	values, ok := attributes(message, "rsi")
	if !ok || !strings.HasPrefix(values[0], c.Nonce) {
		return "", fmt.Errorf("%w: expected our nonce, a salt and an iteration count", ErrMalformed)
	}
	salting, ok := parseSalting(values[1], values[2])
	if !ok {
		return "", fmt.Errorf("%w: bad salt or iteration count", ErrMalformed)
	}
	keys, err := c.Keys(salting)
	if err != nil {
		return "", err
	}
	signed := "c=" + c.channel + ",r=" + values[0]
	transcript := c.bare + "," + message + "," + signed
	proof, signature := xor(keys.ClientKey, sign(keys.Verifier().StoredKey, transcript)), sign(keys.ServerKey, transcript)
	c.signature = signature[:]
	return signed + ",p=" + encode(proof[:]), nil
}

// Verify checks the server's final message.
func (c *Client) Verify(message string) error {
	var signature Key
	values, ok := attributes(message, "v")
	if !ok || !decodeKey(&signature, values[0]) || !hmac.Equal(signature[:], c.signature) {
		return ErrWrongServer
	}
	return nil
}

// WouldBind reports whether a client's first message says that it could have
// bound the channel. A server that did offer binding refuses such a message.
func WouldBind(first string) bool { return strings.HasPrefix(first, headerUnoffered) }

// attributes returns the values of a message's leading attributes, which must
// have the given one-letter names in order. Extensions after them are ignored.
func attributes(message, names string) ([]string, bool) {
	values := strings.SplitN(message, ",", len(names)+1)
	if len(values) < len(names) {
		return nil, false
	}
	for i := range len(names) {
		if v := values[i]; len(v) < 2 || v[0] != names[i] || v[1] != '=' {
			return nil, false
		}
		values[i] = values[i][2:]
	}
	return values, true
}

func xor(a, b Key) Key {
	subtle.XORBytes(a[:], a[:], b[:])
	return a
}
