package config_test

import (
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/config"
)

func TestMistakesInRewritesAndKafka(t *testing.T) {
	const (
		server = "servers: {main: {url: 'postgres://127.0.0.1', preset: RisingWave}}\n"
		rule   = "rewrites:\n- commands: [CREATE TABLE]\n  steps:\n  - sql: X\n  - "
		kafka  = "kafka:\n  brokers: [a:1]\n  schema_registry: http://b\n  "
	)
	for yaml, want := range map[string]string{
		rule + "sql: '{{.Title}}'":                                    "line 6: rewrites[0].steps[1]: expected one of .Before",
		rule + "sql: '{{ident .Vars.missing}}'":                       `line 6: rewrites[0].steps[1]: expected one of the names in .Vars (), found "missing"`,
		rule + "sql: '{{len (.Steps.later)}}'":                        `found "later"`,
		rule + "sql: '{{if}}'":                                        "line 6: rewrites[0].steps[1]: template:",
		rule + "{sql: X, kafka: Y}":                                   "either sql or kafka",
		rule + "kafka: SHOW TOPICS":                                   "no Kafka is configured",
		rule + "{sql: X, to: other}":                                  "steps[1].to: expected the name of a server",
		"rewrites: [{commands: [SELECT], steps: [{sql: X}]}]":         "line 2: rewrites[0]: expected only DDL commands",
		"rewrites: [{steps: [{sql: X}]}]":                             "expected at least one command",
		"rewrites: [{commands: [DROP]}]":                              "expected at least one step",
		"risingwave: {key_format: json}":                              "expected raw or avro",
		"kafka: {brokers: [a], schema_registry: 'http://b'}":          "expected host:port",
		"kafka: {brokers: [a:1], schema_registry: 'http://u:p@b'}":    "registry_login",
		kafka + "topic_name: 'a b'":                                   "cannot be the name of a topic",
		kafka + "tls:":                                                "line 5: kafka.tls: expected a mapping",
		kafka + "tls: {ca: missing.pem}":                              "line 5: kafka.tls.ca:",
		kafka + "sasl: {mechanism: gssapi, username: u, password: p}": "expected one of PLAIN",
		kafka + "sasl: {mechanism: plain, username: u, password: p}":  "advertised.password_secret: expected the name of a RisingWave SECRET",
	} {
		if _, err := config.Parse([]byte(server+yaml), t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got: %v\nwant: %s", yaml, err, want)
		}
	}
}
