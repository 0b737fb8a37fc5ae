package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pgshunt/pgshunt/rewrite"
)

// Kafka says how to reach Kafka and its schema registry. docs/streaming.md
// explains each key.
type Kafka struct {
	Brokers        []string `yaml:"brokers"`
	SchemaRegistry string   `yaml:"schema_registry"`
	// Users may use Kafka through the proxy, as may Admin.Users.
	Users   []string      `yaml:"users"`
	Timeout time.Duration `yaml:"timeout"`

	SASL          KafkaSASL  `yaml:"sasl"`
	TLS           *ClientTLS `yaml:"tls"`
	RegistryLogin KafkaLogin `yaml:"registry_login"`
	RegistryTLS   *ClientTLS `yaml:"registry_tls"`

	TopicName  string `yaml:"topic_name"`
	Partitions int    `yaml:"partitions"`
	Replicas   int    `yaml:"replicas"`

	Advertised KafkaAdvertised `yaml:"advertised"`
}

// KafkaLogin is a user name and its password.
type KafkaLogin struct {
	Username string `yaml:"username"`
	Password string `yaml:"password"`
}

// KafkaSASL is the login to the brokers. Its Mechanism is empty for none.
type KafkaSASL struct {
	Mechanism string `yaml:"mechanism"`
	KafkaLogin
}

// The SASL mechanisms.
const (
	SASLPlain    = "PLAIN"
	SASLScram256 = "SCRAM-SHA-256"
	SASLScram512 = "SCRAM-SHA-512"
)

// ClientTLS names the PEM files for connecting out. With no CA, the system's
// roots are trusted.
type ClientTLS struct {
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`

	Config *tls.Config
}

// KafkaAdvertised is Kafka as the streaming engine reaches it.
type KafkaAdvertised struct {
	Brokers        []string `yaml:"brokers"`
	SchemaRegistry string   `yaml:"schema_registry"`
	// CA, Cert and Key are files on the engine's machine.
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// PasswordSecret and RegistryPasswordSecret name SECRETs in the engine.
	PasswordSecret         string `yaml:"password_secret"`
	RegistryPasswordSecret string `yaml:"registry_password_secret"`
	// LiteralPasswords lets a password without a SECRET be written out.
	LiteralPasswords bool `yaml:"literal_passwords"`
}

func (k *Kafka) setDefaults() {
	k.Timeout = 10 * time.Second
}

// validate returns what plans need to know. A preset needs the passwords.
func (k *Kafka) validate(at place, hasPreset bool) *rewrite.Kafka {
	if len(k.Brokers) == 0 {
		at.key("brokers").errorf("expected at least one broker, as host:port")
	}
	at.key("brokers").brokers(k.Brokers)
	at.key("schema_registry").registry(k.SchemaRegistry)
	positive(at.key("timeout"), k.Timeout)
	if k.Partitions > math.MaxInt32 || k.Replicas > math.MaxInt16 {
		at.errorf("expected at most %d partitions and %d replicas", math.MaxInt32, math.MaxInt16)
	}
	k.TLS.load(at.key("tls"))
	k.RegistryTLS.load(at.key("registry_tls"))

	k.SASL.Mechanism = strings.ToUpper(k.SASL.Mechanism)
	if mechanisms := []string{SASLPlain, SASLScram256, SASLScram512}; k.SASL != (KafkaSASL{}) {
		if !slices.Contains(mechanisms, k.SASL.Mechanism) {
			at.key("sasl").key("mechanism").errorf("expected one of %s", strings.Join(mechanisms, ", "))
		}
		k.SASL.check(at.key("sasl"))
	}
	if k.RegistryLogin != (KafkaLogin{}) {
		k.RegistryLogin.check(at.key("registry_login"))
	}
	return k.forEngine(at.key("advertised"), hasPreset)
}

func (k *Kafka) forEngine(at place, hasPreset bool) *rewrite.Kafka {
	a := k.Advertised
	at.key("brokers").brokers(a.Brokers)
	if a.SchemaRegistry != "" {
		at.key("schema_registry").registry(a.SchemaRegistry)
	}
	login := func(l KafkaLogin, key, secret string) rewrite.Login {
		if l.Username != "" && secret == "" && !a.LiteralPasswords && hasPreset {
			at.key(key).errorf("expected the name of a RisingWave SECRET that holds the password; " +
				"or say literal_passwords: true, and any RisingWave user can read it")
		}
		return rewrite.Login{User: l.Username, Password: l.Password, Secret: secret, Literal: a.LiteralPasswords}
	}
	if len(a.Brokers) == 0 {
		a.Brokers = k.Brokers
	}
	return &rewrite.Kafka{
		Brokers: a.Brokers, Registry: cmp.Or(a.SchemaRegistry, k.SchemaRegistry),
		TLS: k.TLS != nil, CAFile: a.CA, CertFile: a.Cert, KeyFile: a.Key,
		Mechanism:     k.SASL.Mechanism,
		Login:         login(k.SASL.KafkaLogin, "password_secret", a.PasswordSecret),
		RegistryLogin: login(k.RegistryLogin, "registry_password_secret", a.RegistryPasswordSecret),
		TopicName:     k.TopicName, Partitions: k.Partitions, Replicas: k.Replicas,
	}
}

func (l KafkaLogin) check(at place) {
	if l.Username == "" || l.Password == "" {
		at.errorf("expected both username and password")
	}
}

func (p place) brokers(addresses []string) {
	for i, address := range addresses {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" {
			p.index(i).errorf("expected host:port, found %q", address)
		}
	}
}

func (p place) registry(address string) {
	switch u, err := url.Parse(address); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		p.errorf("expected a URL such as http://127.0.0.1:8081")
	case u.User != nil:
		p.errorf("expected a URL without a user; give the login in registry_login")
	}
}

// load reads the files into t.Config.
func (t *ClientTLS) load(at place) {
	if t == nil {
		if at.node != nil { // a bare "tls:" must not quietly mean none
			at.errorf("expected a mapping; {} trusts the system's roots")
		}
		return
	}
	t.Config = &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CA = at.key("ca").file(t.CA); t.CA != "" {
		t.Config.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(t.CA); err != nil {
			at.key("ca").errorf("%v", err)
		} else if !t.Config.RootCAs.AppendCertsFromPEM(pem) {
			at.key("ca").errorf("expected PEM certificates in %s", t.CA)
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(at.path(t.Cert), at.path(t.Key))
		if err != nil {
			at.errorf("expected a cert and its key: %v", err)
		}
		t.Config.Certificates = []tls.Certificate{pair}
	}
}
