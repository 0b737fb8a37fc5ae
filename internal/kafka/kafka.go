// Package kafka carries out topic commands on Kafka and its schema registry.
//
// Neither has transactions. So each command does what can be taken back first,
// returns the way to take it back, and accepts the leftovers of an earlier
// attempt that was interrupted.
package kafka

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pgshunt/pgshunt/internal/config"
)

// requestRetries is enough to try another broker or find a new controller. The
// library's default would hide a dead cluster until the timeout.
const requestRetries = 3

// Client reaches one cluster and its registry. It is safe for concurrent use.
type Client struct {
	brokers  brokers
	registry registry
	timeout  time.Duration
	locks    topicLocks
	http     *http.Transport
}

// New returns a client, which connects when it is first used.
func New(cfg *config.Kafka) (*Client, error) {
	c := &Client{timeout: cfg.Timeout, http: http.DefaultTransport.(*http.Transport).Clone()}
	if cfg.RegistryTLS != nil {
		c.http.TLSClientConfig = cfg.RegistryTLS.Config
	}
	registryOptions := []sr.ClientOpt{sr.URLs(cfg.SchemaRegistry), sr.HTTPClient(&http.Client{Transport: c.http}), sr.UserAgent("pgshunt")}
	if login := cfg.RegistryLogin; login.Username != "" {
		registryOptions = append(registryOptions, sr.BasicAuth(login.Username, login.Password))
	}
	schemas, err := sr.NewClient(registryOptions...)
	if err != nil {
		return nil, fmt.Errorf("kafka.schema_registry: %w", err)
	}
	admin, err := kadm.NewOptClient(brokerOptions(cfg)...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	c.brokers, c.registry = brokers{admin, cfg.Brokers}, registry{schemas, cfg.SchemaRegistry}
	return c, nil
}

func brokerOptions(cfg *config.Kafka) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(cfg.Brokers...), kgo.ClientID("pgshunt"), kgo.DisableClientMetrics(),
		kgo.RequestRetries(requestRetries), kgo.DialTimeout(cfg.Timeout / requestRetries),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(tries) * 100 * time.Millisecond }),
	}
	if cfg.TLS != nil {
		options = append(options, kgo.DialTLSConfig(cfg.TLS.Config))
	}
	user, password := cfg.SASL.Username, cfg.SASL.Password
	switch cfg.SASL.Mechanism {
	case config.SASLPlain:
		options = append(options, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case config.SASLScram256:
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case config.SASLScram512:
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	}
	return options
}

// Close drops the client's connections.
func (c *Client) Close() {
	c.brokers.admin.Close()
	c.http.CloseIdleConnections()
}

// write makes a request that changes something, unless ctx has ended. It then
// waits for the answer regardless, since only that says what there is to undo.
func (c *Client) write(ctx context.Context, request func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
	defer cancel()
	return request(ctx)
}
