package pgtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// KeyPair is the paths of a PEM certificate and its private key.
type KeyPair struct{ Cert, Key string }

// Certs is a throwaway certificate authority and the files it has issued.
type Certs struct {
	// CA is the path of the authority's certificate.
	CA string
	// Server is valid for localhost, 127.0.0.1 and ::1.
	Server KeyPair

	dir       string
	authority *x509.Certificate
	key       *ecdsa.PrivateKey
}

// MakeCerts writes a new authority and a server certificate into dir.
func MakeCerts(dir string) (*Certs, error) {
	c := &Certs{dir: dir}
	authority := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pgshunt test authority"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	pair, err := c.issue("ca", authority)
	if err != nil {
		return nil, err
	}
	c.CA = pair.Cert
	c.Server, err = c.issue("server", &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(Host), net.IPv6loopback},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	return c, err
}

// Client issues a client certificate whose common name is user.
func (c *Certs) Client(user string) (KeyPair, error) {
	return c.issue("client-"+user, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// issue signs and writes a certificate. The first one becomes the authority.
func (c *Certs) issue(name string, template *x509.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	if c.authority == nil {
		c.authority, c.key = template, key
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, c.authority, key.Public(), c.key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return KeyPair{}, err
	}
	pair := KeyPair{Cert: filepath.Join(c.dir, name+".crt"), Key: filepath.Join(c.dir, name+".key")}
	return pair, errors.Join(
		os.WriteFile(pair.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600),
		os.WriteFile(pair.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600),
	)
}
