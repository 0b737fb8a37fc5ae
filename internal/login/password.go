package login

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/scram"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

var errWrongPassword = errors.New("the password does not match")

// saltKey makes salts unguessable, and outlives a reload so that they are stable.
var saltKey = rand.Text()

// ownSalting is for a user with no verifier. Like a real one it is the same at
// each login, so it does not show whether the user exists.
func ownSalting(user string) scram.Salting {
	const saltSize = 16 // as in PostgreSQL
	sum := sha256.Sum256([]byte(saltKey + user))
	return scram.Salting{Salt: string(sum[:saltSize]), Iterations: scram.DefaultIterations}
}

// checkPassword runs the exchange that suits the method and the secret, and
// returns what it yields for logging in to servers. With an empty secret it
// runs one all the same, which fails.
func (g *Gate) checkPassword(c *Client, m method, s Secret) (upstream.Credential, error) {
	cred := upstream.Credential{Password: s.Password, MD5: s.MD5, Trust: upstream.TrustAny}
	var err error
	switch {
	case m == methodPassword:
		cred.Password, err = c.checkCleartext(s)
	case m == methodMD5 && s.Password != "":
		err = c.checkMD5(upstream.HashMD5(s.Password, c.User))
	case m != methodSCRAM && s.MD5 != "":
		err = c.checkMD5(s.MD5)
	default:
		cred.SCRAM, err = c.checkSCRAM(s, g.binding)
	}
	if err != nil {
		return upstream.Credential{}, err
	}
	return cred, nil
}

func (c *Client) askPassword(t codec.AuthType, salt []byte) (string, error) {
	m, err := c.ask(codec.AppendAuthentication(nil, t, salt))
	if err != nil {
		return "", err
	}
	password, err := codec.DecodePasswordMessage(m.Body())
	return string(password), malformed("password message", err)
}

func (c *Client) checkCleartext(s Secret) (string, error) {
	password, err := c.askPassword(codec.AuthCleartextPassword, nil)
	if err != nil {
		return "", err
	}
	// Derived whatever the secret, so that the time taken does not tell.
	keys, err := scram.Derive(password, cmp.Or(s.Verifier.Salting, ownSalting(c.User)))
	right := err == nil && s.Verifier.Accepts(keys) || same(upstream.HashMD5(password, c.User), s.MD5) || same(password, s.Password)
	if !right || password == "" {
		return "", errWrongPassword
	}
	return password, nil
}

func (c *Client) checkMD5(hash string) error {
	salt := make([]byte, 4)
	_, _ = rand.Read(salt) // never fails
	answer, err := c.askPassword(codec.AuthMD5Password, salt)
	if err == nil && !same(answer, upstream.AnswerMD5(hash, salt)) {
		return errWrongPassword
	}
	return err
}

func (c *Client) checkSCRAM(s Secret, binding []byte) (scram.Keys, error) {
	server := scram.Server{Verifier: s.Verifier, Nonce: rand.Text()}
	// With no secret the stored key stays zero, and no proof hashes to that.
	server.Verifier.Salting = cmp.Or(s.Verifier.Salting, ownSalting(c.User))
	if s.Password != "" {
		keys, err := scram.Derive(s.Password, server.Verifier.Salting)
		if err != nil {
			return scram.Keys{}, err
		}
		server.Verifier = keys.Verifier()
	}
	if c.tls != nil {
		server.Binding = binding
	}

	mechanism, first, err := c.askSASL(server.Mechanisms())
	if err != nil {
		return scram.Keys{}, err
	}
	challenge, err := server.First(mechanism, first)
	if err != nil {
		return scram.Keys{}, violation(err.Error())
	}
	m, err := c.ask(codec.AppendAuthentication(nil, codec.AuthSASLContinue, []byte(challenge)))
	if err != nil {
		return scram.Keys{}, err
	}
	signature, keys, err := server.Final(string(m.Body()))
	switch {
	case errors.Is(err, scram.ErrWrongPassword):
		return scram.Keys{}, errWrongPassword
	case err != nil:
		return scram.Keys{}, violation(err.Error())
	default:
		return keys, c.send(codec.AppendAuthentication(nil, codec.AuthSASLFinal, []byte(signature)))
	}
}

// askSASL offers mechanisms, and returns the client's choice and first message.
func (c *Client) askSASL(offer []string) (mechanism, first string, err error) {
	m, err := c.ask(codec.AppendAuthenticationSASL(nil, offer...))
	if err != nil {
		return "", "", err
	}
	initial, err := codec.DecodeSASLInitialResponse(m.Body())
	return string(initial.Mechanism), string(initial.Data), malformed("SASL response", err)
}

// same compares secrets in a time that tells nothing of them, not even length.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
