package rewrite

import (
	"cmp"
	"strings"
	"text/template"

	"github.com/pgshunt/pgshunt/router"
)

// Kafka describes the deployment's Kafka. Addresses and files are as the
// streaming engine reaches them, which need not be as the proxy does.
type Kafka struct {
	Brokers  []string
	Registry string
	TLS      bool
	// CAFile, CertFile and KeyFile are for TLS to the brokers.
	CAFile, CertFile, KeyFile string
	// Mechanism is the SASL mechanism, or empty for no SASL.
	Mechanism            string
	Login, RegistryLogin Login

	// TopicName is a text/template for a topic's name. It gets .Database,
	// .Schema, .Name, .Default and the function dashes. Empty means .Default:
	// the name with dashes for underscores, after its schema unless public.
	TopicName string
	// Partitions and Replicas are defaults. Zero leaves them to the broker.
	Partitions, Replicas int
}

// A Login is what the engine is told in order to log in.
type Login struct {
	User string
	// Secret names the engine's SECRET that holds the password.
	Secret, Password string
	// Literal lets Password be written out if there is no Secret. The engine's
	// other users can then read it back.
	Literal bool
}

func (l Login) options(prefix string) options {
	if l.User == "" {
		return nil
	}
	list, key := options{setting(prefix+"username", l.User)}, prefix+"password"
	switch {
	case l.Secret != "":
		var parts []string
		for part := range strings.SplitSeq(l.Secret, ".") {
			parts = append(parts, ident(part).String())
		}
		list = append(list, option{key: key, text: key + "=SECRET " + strings.Join(parts, ".")})
	case l.Literal:
		list = append(list, setting(key, l.Password))
	}
	return list
}

const (
	brokersKey  = "properties.bootstrap.server"
	registryKey = "schema.registry"
)

// brokerOptions returns the address and then the credentials of the brokers.
func (k *Kafka) brokerOptions() options {
	list := options{setting(brokersKey, strings.Join(k.Brokers, ","))}
	protocol := "PLAINTEXT"
	if k.TLS {
		protocol = "SSL"
	}
	if k.Mechanism != "" {
		protocol = "SASL_" + protocol
	}
	if protocol != "PLAINTEXT" {
		list = append(list, setting("properties.security.protocol", protocol))
	}
	if k.Mechanism != "" {
		list = append(list, setting("properties.sasl.mechanism", k.Mechanism))
		list = append(list, k.Login.options("properties.sasl.")...)
	}
	for _, file := range [][2]string{{"ca", k.CAFile}, {"certificate", k.CertFile}, {"key", k.KeyFile}} {
		if file[1] != "" {
			list = append(list, setting("properties.ssl."+file[0]+".location", file[1]))
		}
	}
	return list
}

// registryOptions returns the address and then the credentials of the registry.
func (k *Kafka) registryOptions() options {
	address := option{key: registryKey, value: k.Registry, text: registryKey + " = " + router.QuoteLiteral(k.Registry)}
	return append(options{address}, k.RegistryLogin.options(registryKey+".")...)
}

// A topicPlanner names topics and makes the steps that manage them.
type topicPlanner struct {
	*Kafka
	naming *template.Template // nil for the default
}

func newTopicPlanner(k *Kafka) (*topicPlanner, error) {
	p := &topicPlanner{Kafka: k}
	if k.TopicName == "" {
		return p, nil
	}
	var err error
	if p.naming, err = template.New("topic name").Funcs(template.FuncMap{"dashes": dashes}).Parse(k.TopicName); err != nil {
		return nil, err
	}
	if _, err := p.topicOf(objectName{object: "example"}, Request{Database: "example"}, 0); err != nil {
		return nil, err
	}
	return p, nil
}

func dashes(name string) string { return strings.ReplaceAll(name, "_", "-") }

// topicOf returns the topic that belongs to a SQL name.
func (p *topicPlanner) topicOf(name objectName, req Request, position int) (string, *Error) {
	parts := struct{ Database, Schema, Name, Default string }{
		Database: req.Database,
		Schema:   cmp.Or(string(name.schema), req.Schema, "public"),
		Name:     string(name.object),
	}
	parts.Default = dashes(parts.Name)
	if parts.Schema != "public" {
		parts.Default = dashes(parts.Schema) + "." + parts.Default
	}
	topic := parts.Default
	if p.naming != nil {
		var b strings.Builder
		if err := p.naming.Execute(&b, parts); err != nil {
			return "", errorAt(0, configFileError, "%v", err)
		}
		topic = b.String()
	}
	return topic, checkTopicName(topic, position)
}

func checkTopicName(topic string, position int) *Error {
	const maxLength = 249 // Kafka's limit
	illegal := func(r rune) bool {
		return r > 'z' || !isLetter(byte(r)) && !isDigit(byte(r)) && !strings.ContainsRune("._-", r)
	}
	// Kafka and the registry keep their own state in topics that start with _.
	if strings.Trim(topic, ".") == "" || len(topic) > maxLength || topic[0] == '_' || strings.ContainsFunc(topic, illegal) {
		return errorAt(position, invalidName, "%q cannot be the name of a topic", topic).withHint(
			"A topic's name has up to %d ASCII letters, digits, dots, dashes and underscores, and does not start "+
				"with an underscore. A table, source or view can choose one: WITH (topic = 'name').", maxLength)
	}
	return nil
}

// reference returns how a topic command names a topic: by the SQL name that
// leads to it, or else by a string constant.
func (p *topicPlanner) reference(topic string, name objectName, req Request) string {
	if name.schema == "" && req.Schema != "public" {
		name.schema = ident(req.Schema)
	}
	req.Schema = "" // a topic command has no search path
	if derived, err := p.topicOf(name, req, 0); err == nil && derived == topic {
		return name.String()
	}
	return router.QuoteLiteral(topic)
}
