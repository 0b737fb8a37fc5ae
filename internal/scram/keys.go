// Package scram is both sides of SCRAM-SHA-256 (RFC 5802 and 7677) as
// PostgreSQL speaks it, with no I/O.
//
// A Server that has checked a proof has also learnt the client's key, and a
// Client can log in with that key alone. This is what lets the proxy open
// connections for a user whose password it never sees.
package scram

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/xdg-go/stringprep"
)

const (
	// DefaultIterations is PostgreSQL's default for scram_iterations.
	DefaultIterations = 4096
	// maxIterations holds one derivation to about a second. A role may store
	// its own verifier, with any count that it likes.
	maxIterations = 5_000_000
	// maxCached bounds the cache of derived keys to about a megabyte.
	maxCached = 4096
)

// Key is an HMAC-SHA-256 key or digest.
type Key = [sha256.Size]byte

// Salting says how keys were derived from a password.
type Salting struct {
	Salt       string // raw bytes
	Iterations int
}

// Verifier can check a login, but not make one. It is what a server stores.
type Verifier struct {
	Salting
	StoredKey, ServerKey Key
}

// Keys can log in to a server whose Verifier has the same Salting.
type Keys struct {
	Salting
	ClientKey, ServerKey Key
}

// Verifier returns the verifier that accepts k.
func (k Keys) Verifier() Verifier {
	return Verifier{Salting: k.Salting, StoredKey: sha256.Sum256(k.ClientKey[:]), ServerKey: k.ServerKey}
}

// Accepts reports, in constant time, whether k holds the client key for v.
func (v Verifier) Accepts(k Keys) bool {
	stored := sha256.Sum256(k.ClientKey[:])
	return hmac.Equal(stored[:], v.StoredKey[:])
}

// String returns v in the form of pg_authid.rolpassword.
func (v Verifier) String() string {
	return fmt.Sprintf("%s$%d:%s$%s:%s", Mechanism, v.Iterations, encode([]byte(v.Salt)), encode(v.StoredKey[:]), encode(v.ServerKey[:]))
}

// ParseVerifier reads the form of pg_authid.rolpassword.
func ParseVerifier(text string) (v Verifier, ok bool) {
	rest, ok := strings.CutPrefix(text, Mechanism+"$")
	if !ok {
		return Verifier{}, false
	}
	iterations, rest, _ := strings.Cut(rest, ":")
	salt, rest, _ := strings.Cut(rest, "$")
	stored, server, _ := strings.Cut(rest, ":")
	v.Salting, ok = parseSalting(salt, iterations)
	if !ok || !decodeKey(&v.StoredKey, stored) || !decodeKey(&v.ServerKey, server) {
		return Verifier{}, false
	}
	return v, true
}

func parseSalting(salt, iterations string) (Salting, bool) {
	raw, saltErr := base64.StdEncoding.DecodeString(salt)
	n, countErr := strconv.ParseInt(iterations, 10, 32)
	return Salting{Salt: string(raw), Iterations: int(n)}, saltErr == nil && countErr == nil && len(raw) > 0 && n > 0
}

type derivation struct {
	Salting
	password Key // a digest, so that mistyped passwords are not kept
}

// derived spares each login the millisecond that PBKDF2 is designed to cost.
var derived = struct {
	sync.Mutex
	keys map[derivation]Keys
}{keys: map[derivation]Keys{}}

// Derive returns the keys for a password. Recent results are cached.
func Derive(password string, s Salting) (Keys, error) {
	if s.Iterations > maxIterations {
		return Keys{}, fmt.Errorf("a SCRAM iteration count of %d is over the limit of %d", s.Iterations, maxIterations)
	}
	id := derivation{s, sha256.Sum256([]byte(password))}
	derived.Lock()
	keys, ok := derived.keys[id]
	derived.Unlock()
	if ok {
		return keys, nil
	}

	salted, err := pbkdf2.Key(sha256.New, normalize(password), []byte(s.Salt), s.Iterations, sha256.Size)
	if err != nil {
		return Keys{}, fmt.Errorf("deriving SCRAM keys: %w", err)
	}
	keys = Keys{Salting: s, ClientKey: sign(Key(salted), "Client Key"), ServerKey: sign(Key(salted), "Server Key")}

	derived.Lock()
	defer derived.Unlock()
	if len(derived.keys) >= maxCached {
		clear(derived.keys)
	}
	derived.keys[id] = keys
	return keys, nil
}

// normalize applies SASLprep. Like PostgreSQL, it keeps a password that
// SASLprep refuses as it is.
func normalize(password string) string {
	prepared, err := stringprep.SASLprep.Prepare(password)
	if err != nil || prepared == "" || !utf8.ValidString(password) {
		return password
	}
	return prepared
}

// Binding returns the tls-server-end-point channel binding for a server's
// certificate (RFC 5929), or nil if its signature algorithm defines none.
func Binding(cert *x509.Certificate) []byte {
	switch cert.SignatureAlgorithm {
	case x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1, x509.SHA256WithRSA, x509.SHA256WithRSAPSS, x509.ECDSAWithSHA256:
		sum := sha256.Sum256(cert.Raw)
		return sum[:]
	case x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.ECDSAWithSHA384:
		sum := sha512.Sum384(cert.Raw)
		return sum[:]
	case x509.SHA512WithRSA, x509.SHA512WithRSAPSS, x509.ECDSAWithSHA512:
		sum := sha512.Sum512(cert.Raw)
		return sum[:]
	default:
		return nil
	}
}

func sign(key Key, message string) (sum Key) {
	mac := hmac.New(sha256.New, key[:])
	mac.Write([]byte(message))
	mac.Sum(sum[:0])
	return sum
}

func encode(raw []byte) string { return base64.StdEncoding.EncodeToString(raw) }

func decodeKey(dst *Key, text string) bool {
	raw, err := base64.StdEncoding.DecodeString(text)
	return copy(dst[:], raw) == len(dst) && len(raw) == len(dst) && err == nil
}
