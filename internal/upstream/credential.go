package upstream

import (
	"crypto/md5" //nolint:gosec // PostgreSQL's md5 method is defined on it
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// Trust says where a Credential may log in without being asked for a password.
// Such a server is trusting the proxy, which says nothing about the client.
type Trust uint8

// The levels of trust.
const (
	// TrustNone is for a client that only a server can check.
	TrustNone Trust = iota
	// TrustLoopback is for an unchecked local client. It may use a server on
	// loopback TCP, which it could have reached by itself, unless the proxy
	// showed that server a certificate.
	TrustLoopback
	// TrustAny is for a client that has been checked, or that the
	// configuration lets in unchecked.
	TrustAny
)

// Credential is what the proxy holds to log in as one user. It is comparable.
type Credential struct {
	// Password can answer any request.
	Password string
	// MD5 is a hash in the form of HashMD5. It can answer only an MD5 request.
	MD5 string
	// SCRAM can answer only a server that stores the same verifier.
	SCRAM scram.Keys
	Trust Trust
}

// HasSecret reports whether c can answer any password request.
func (c Credential) HasSecret() bool { return c != Credential{Trust: c.Trust} }

// String keeps the secrets out of logs.
func (Credential) String() string { return "(credential)" }

// MarshalText keeps the secrets out of JSON logs.
func (c Credential) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// Refusals on a Credential's behalf. Each comes wrapped with a *pgconn.PgError
// for the client.
var (
	ErrNoPassword = errors.New("no password to give")
	ErrUntrusted  = errors.New("no password asked for")
)

// HashMD5 returns "md5" and the hex digest of secret and salt. Of a password
// and its user's name, that is what a server stores.
func HashMD5(secret, salt string) string {
	sum := md5.Sum([]byte(secret + salt)) //nolint:gosec // see the import
	return "md5" + hex.EncodeToString(sum[:])
}

// AnswerMD5 returns the answer to an MD5 request, given the stored hash.
func AnswerMD5(hash string, salt []byte) string {
	return HashMD5(hash[len("md5"):], string(salt))
}

func (c Credential) scramKeys(user string, s scram.Salting) (scram.Keys, error) {
	switch {
	case c.SCRAM.Salting == s:
		return c.SCRAM, nil
	case c.Password != "":
		return scram.Derive(c.Password, s)
	default:
		return scram.Keys{}, fmt.Errorf("%w: %w", ErrNoPassword, pgerr.New(pgerr.InvalidPassword,
			fmt.Sprintf("the server's SCRAM verifier for user %q is not the one that the client logged in with", user),
			"If the password has changed, connect again. Otherwise give every server the same verifier, or put the password itself in auth.users_file."))
	}
}

func noPassword(user, method string) error {
	return fmt.Errorf("%w: %w", ErrNoPassword, pgerr.New(pgerr.InvalidPassword,
		fmt.Sprintf("the server asks user %q for a password (%s), and pgshunt has none that fits", user, method),
		"Put the user's password in auth.users_file, or in session mode let the server check it with auth.lookup: false."))
}

func untrusted(user string) error {
	return fmt.Errorf("%w: %w", ErrUntrusted, pgerr.New(pgerr.InvalidAuthorization,
		fmt.Sprintf("the server asks user %q for no password, so nothing would have checked this client", user),
		"Make the server ask for one, or put the user's password in auth.users_file. To let clients in unchecked, set auth.allow_passwordless or write a trust rule in auth.hba_file."))
}
