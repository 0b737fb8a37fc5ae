package plan_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/pgshunt/pgshunt/internal/kafka/kafkatest"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

func TestTopicCommands(t *testing.T) { testTopicCommands(t, kafkatest.New(t).Broker()) }

// testTopicCommands needs a broker with no topics, and leaves it so.
func testTopicCommands(t *testing.T, broker string) {
	t.Helper()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(broker))
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	wantConfig := func(t *testing.T, topic, key, want string) {
		t.Helper()
		topics, err := admin.DescribeTopicConfigs(t.Context(), topic)
		if err != nil {
			t.Fatal(err)
		}
		for _, config := range topics[0].Configs {
			if config.Key == key && config.MaybeValue() == want {
				return
			}
		}
		t.Errorf("%s of %s is not %s", key, topic, want)
	}

	inEveryMode(t, func(t *testing.T, m mode) {
		registry := srfake.New()
		defer registry.Close()
		c := startPair(t, m, twoServers+fmt.Sprintf(`
kafka: {brokers: [%q], schema_registry: %q, users: [postgres], topic_name: "test.{{.Default}}", partitions: 2, timeout: 1m}
rewrites:
- commands: [CREATE TABLE]
  steps: [{kafka: "CREATE TOPIC {{.Name}} ({{.Columns}})"}, {sql: "{{.Statement}}"}]
`, broker, registry.URL())).client

		const create = "CREATE TOPIC IF NOT EXISTS page_views (site INT, url VARCHAR(80) NOT NULL, cost NUMERIC(9, 2), PRIMARY KEY (site))"
		c.wantTags(create+" WITH (partitions = 3, replicas = 1, retention.ms = 60000, 'segment.ms' = '70000')", "CREATE TOPIC")
		c.run("CREATE TOPIC ops.log (line TEXT)", "CREATE TOPIC raw (k BYTEA PRIMARY KEY, v JSONB) WITH (key_format = 'raw')")
		c.wantRows("SHOW TOPICS", "test.ops.log|2|1", "test.page-views|3|1", "test.raw|2|1")
		wantConfig(t, "test.page-views", "cleanup.policy", "compact")
		wantConfig(t, "test.page-views", "retention.ms", "60000")
		wantConfig(t, "test.page-views", "segment.ms", "70000")
		wantConfig(t, "test.ops.log", "cleanup.policy", "delete")
		if !registry.SubjectExists("test.page-views-key") || registry.SubjectExists("test.raw-key") {
			t.Error("only an Avro key has a subject")
		}
		c.wantRows("DESCRIBE TOPIC raw", "v|character varying|true|false")

		c.run(create)
		c.wantNotice("already exists, skipping")
		c.wantError("CREATE TOPIC page_views (site INT)", "42710")
		c.wantError(strings.Replace(create, "site INT", "site BIGINT", 1), "42710", "- site integer not null\n+ site bigint not null")
		c.wantError(strings.Replace(create, ", PRIMARY KEY (site)", "", 1), "42710", "test.page-views-key:")

		c.wantTags("ALTER TOPIC page_views ADD COLUMN tags TEXT[]", "ALTER TOPIC")
		c.wantError("ALTER TOPIC page_views ADD COLUMN tags TEXT[]", "42701")
		c.wantRows("DESCRIBE TOPIC 'test.page-views'", "site|integer|false|true", "url|character varying|false|false",
			"cost|numeric(9,2)|true|false", "tags|character varying[]|true|false")

		c.wantError("CREATE TOPIC wide (n INT) WITH (replicas = 5)", "58000", "INVALID_REPLICATION_FACTOR")
		c.wantError("CREATE TABLE pg_catalog.wide (n INT)", "42501", "step 2 of 2")
		if registry.SubjectExists("test.wide-value") || registry.SubjectExists("test.pg-catalog.wide-value") {
			t.Error("a subject was left")
		}
		c.run("BEGIN", "SHOW TOPICS")
		c.wantError("DROP TOPIC raw", "25001")
		c.run("ROLLBACK")
		for _, sql := range []string{"DROP TOPIC raw, missing", "DESCRIBE TOPIC missing", "ALTER TOPIC missing ADD n INT"} {
			c.wantError(sql, "42704", "test.missing")
		}
		c.wantTags("DROP TOPIC raw, ops.log", "DROP TOPIC")
		c.run("CREATE TOPIC raw (other INT)", "DROP TOPIC IF EXISTS page_views, missing, raw")
		c.wantNotice(`"test.missing" does not exist, skipping`)
		c.wantRows("SHOW TOPICS")
	})
}

func TestAlterTopicKeepsAForeignSchemaWhole(t *testing.T) {
	s := startStandIn(t, mode{pool: "session"}, "")
	if err := s.kafka.Cluster.CreateTopic("events", 1, nil); err != nil {
		t.Fatal(err)
	}
	s.kafka.Registry.SeedSchema("events-value", 1, 1, sr.Schema{Schema: `{"type": "record", "name": "Event", "doc": "kept", "fields": [
		{"name": "id", "type": {"type": "string", "avro.java.string": "String"}, "aliases": ["key"]}]}`})
	s.run("CREATE TOPIC IF NOT EXISTS events (id TEXT NOT NULL)", "ALTER TOPIC events ADD n INT")
	for _, want := range []string{`"kept"`, `"Event"`, `"aliases"`, `"avro.java.string"`, `"default":null`} {
		if got := s.kafka.Schema("events-value"); !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestSASLAndTLS(t *testing.T) {
	const password = "pa55w0rd"
	certs := pgtest.NewCerts(t)
	pair, err := tls.LoadX509KeyPair(certs.Server.Cert, certs.Server.Key)
	if err != nil {
		t.Fatal(err)
	}
	serverTLS := &tls.Config{Certificates: []tls.Certificate{pair}}
	login := "Basic " + base64.StdEncoding.EncodeToString([]byte("app:"+password))
	registry := httptest.NewUnstartedServer(srfake.NewRegistry(srfake.WithAuth(login)).Handler())
	registry.TLS = serverTLS
	registry.StartTLS()
	t.Cleanup(registry.Close)

	for _, tt := range []struct{ mechanism, password, ca, code string }{
		{"PLAIN", password, certs.CA, ""},
		{"SCRAM-SHA-256", password, certs.CA, ""},
		{"SCRAM-SHA-512", password, certs.CA, ""},
		{"PLAIN", "wrong-" + password, certs.CA, "58"},
		{"PLAIN", password, pgtest.NewCerts(t).CA, "58"},
	} {
		k := kafkatest.New(t, kfake.TLS(serverTLS), kfake.EnableSASL(), kfake.Superuser(tt.mechanism, "app", password))
		c := startPair(t, mode{pool: "session"}, twoServers+fmt.Sprintf(`
kafka:
  brokers: [%q]
  sasl: {mechanism: %s, username: app, password: %s}
  tls: {ca: %q}
  schema_registry: %s
  registry_login: {username: app, password: %s}
  registry_tls: {ca: %q}
  users: [postgres]
`, k.Broker(), strings.ToLower(tt.mechanism), tt.password, tt.ca, registry.URL, password, certs.CA)).client
		_, err := c.try("CREATE TOPIC secured (n INT)")
		text := describe(err)
		if k.HasTopic("secured") != (tt.code == "") || err != nil && (!strings.Contains(text, "Code:"+tt.code) || strings.Contains(text, password)) {
			t.Errorf("%+v: %s", tt, text)
		}
	}
}
