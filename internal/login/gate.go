// Package login takes a client from its first byte to just before
// AuthenticationOk. Its calls block, so each client has a goroutine until then.
//
// No client gets in that neither the proxy nor a server has checked, and a
// server's trust in the proxy does not pass to clients. docs/login.md has the
// rules in full.
package login

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/scram"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// alpn is PostgreSQL's registered TLS protocol name.
const alpn = "postgresql"

// Gate admits clients under one configuration. It reads its files once, so a
// reload is a new Gate. It is safe for concurrent use.
type Gate struct {
	cfg     *config.Config
	log     *slog.Logger
	tls     *tls.Config // nil if TLS is off
	binding []byte      // the certificate's SCRAM channel binding
	users   Users       // nil without a users file
	rules   Rules       // nil without a rules file

	mu          sync.Mutex
	authorities map[string]*authority // by URL
	closed      bool
}

// NewGate loads the certificates, users and access rules that cfg names, and
// reports every mistake in them. It connects to nothing.
func NewGate(cfg *config.Config, log *slog.Logger) (*Gate, error) {
	g := &Gate{cfg: cfg, log: log, authorities: map[string]*authority{}}
	var usersErr, rulesErr error
	g.users, usersErr = loadFile("auth.users_file", cfg.Auth.UsersFile, ParseUsers)
	g.rules, rulesErr = loadFile("auth.hba_file", cfg.Auth.HBAFile, ParseRules)
	errs := []error{g.loadTLS(), usersErr, rulesErr}
	for _, r := range g.rules {
		if r.clientCert != certIgnored && cfg.TLS.ClientCA == "" {
			errs = append(errs, lineError(cfg.Auth.HBAFile, r.line, errors.New("checking a client certificate needs tls.client_ca")))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return g, nil
}

// String sums up what the Gate has loaded.
func (g *Gate) String() string {
	return fmt.Sprintf("users: %d; access rules: %d; TLS: %t", len(g.users), len(g.rules), g.tls != nil)
}

// Close closes the look-up connections. Logins under way still finish.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for _, a := range g.authorities {
		a.close()
	}
}

func (g *Gate) authority(server *upstream.Server) *authority {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.authorities[server.URL()]
	if a == nil {
		a = newAuthority(server, g.cfg, g.log)
		g.authorities[server.URL()] = a
		if g.closed {
			a.close()
		}
	}
	return a
}

func (g *Gate) loadTLS() error {
	files := g.cfg.TLS
	if files.Cert == "" {
		return nil
	}
	cert, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	g.binding = scram.Binding(cert.Leaf)
	g.tls = &tls.Config{
		Certificates: []tls.Certificate{cert},
		NextProtos:   []string{alpn},
		MinVersion:   tls.VersionTLS12,
		// As in PostgreSQL. A resumed session would skip the certificate check.
		SessionTicketsDisabled: true,
		// Small first records help a browser, and cost a driver system calls.
		DynamicRecordSizingDisabled: true,
	}
	if files.ClientCA == "" {
		return nil
	}
	pem, err := os.ReadFile(files.ClientCA)
	if err != nil {
		return fmt.Errorf("tls.client_ca: %w", err)
	}
	g.tls.ClientAuth, g.tls.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
	if !g.tls.ClientCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("tls.client_ca: expected PEM certificates in %s", files.ClientCA)
	}
	return nil
}

// loadFile parses the file that a configuration key names, if it names one.
func loadFile[T Users | Rules](key, path string, parse func(name, text string) (T, error)) (T, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return parse(path, string(data))
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// numberedLines yields each line of text, trimmed, with its number.
func numberedLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(lineEndings.Replace(text), "\n") {
			if !yield(i+1, strings.TrimSpace(line)) {
				return
			}
		}
	}
}

func lineError(file string, line int, err error) error {
	return fmt.Errorf("%s: line %d: %w", file, line, err)
}
