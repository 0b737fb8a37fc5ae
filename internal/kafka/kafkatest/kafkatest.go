// Package kafkatest runs stand-ins for Kafka and its schema registry inside
// this process: franz-go's kfake and srfake. It is for tests and the demo, and
// the pgshunt binary does not import it.
package kafkatest

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// Kafka is a stand-in broker and registry, on loopback ports.
type Kafka struct {
	Cluster  *kfake.Cluster
	Registry *srfake.Registry
}

// Start starts one broker with the given options, and a registry.
func Start(options ...kfake.Opt) (*Kafka, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.DefaultNumPartitions(1)}, options...)...)
	if err != nil {
		return nil, err
	}
	return &Kafka{Cluster: cluster, Registry: srfake.New()}, nil
}

// New is like Start, for the length of a test.
func New(tb testing.TB, options ...kfake.Opt) *Kafka {
	tb.Helper()
	k, err := Start(options...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(k.Close)
	return k
}

// Close stops both.
func (k *Kafka) Close() {
	k.Cluster.Close()
	k.Registry.Close()
}

// Broker returns the broker's address.
func (k *Kafka) Broker() string { return k.Cluster.ListenAddrs()[0] }

// YAML returns the kafka section of a configuration. More keys may follow it,
// indented by two spaces.
func (k *Kafka) YAML() string {
	return fmt.Sprintf("kafka:\n  brokers: [%q]\n  schema_registry: %q\n", k.Broker(), k.Registry.URL())
}

// HasTopic reports whether a topic exists.
func (k *Kafka) HasTopic(topic string) bool { return k.Cluster.TopicInfo(topic) != nil }

// Schema returns the newest schema of a subject, or "".
func (k *Kafka) Schema(subject string) string {
	// Short of HTTP, which a test may be failing, srfake goes only by number.
	const maxVersion = 1000
	for version := maxVersion; version > 0 && k.Registry.SubjectExists(subject); version-- {
		if schema, ok := k.Registry.GetSchema(subject, version); ok {
			return schema.Schema.Schema
		}
	}
	return ""
}
