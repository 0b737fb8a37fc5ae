//go:build interop

package plan_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const kafkaVersion = "4.1.0"

const kafkaProject = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pgshunt</groupId><artifactId>kafka-broker</artifactId><version>0</version><packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>` + kafkaVersion + `</version></dependency>
  </dependencies>
</project>`

// The registry is still the stand-in: Confluent's is not on Maven Central.
func TestTopicCommandsOnApacheKafka(t *testing.T) { testTopicCommands(t, startApacheKafka(t)) }

func runProgram(t *testing.T, dir string, command ...string) error {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command[0], err, out)
	}
	return nil
}

// kafkaClassPath fetches the broker's jars with Maven, once.
func kafkaClassPath(t *testing.T) string {
	t.Helper()
	cache, err := pgtest.CacheDir()
	if err != nil {
		t.Fatal(err)
	}
	jars := filepath.Join(cache, "kafka-"+kafkaVersion)
	err = pgtest.WithLock(jars+".lock", func() error {
		if _, err := os.Stat(jars); err == nil {
			return nil
		}
		project := t.TempDir()
		if err := os.WriteFile(filepath.Join(project, "pom.xml"), []byte(kafkaProject), 0o600); err != nil {
			return err
		}
		if err := runProgram(t, project, "mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory="+jars+".part"); err != nil {
			return err
		}
		return os.Rename(jars+".part", jars)
	})
	if err != nil {
		t.Fatalf("this test needs Maven and Java 17: %v", err)
	}
	return filepath.Join(jars, "*")
}

// startApacheKafka runs one process that is both broker and KRaft controller.
func startApacheKafka(t *testing.T) (address string) {
	t.Helper()
	var addresses [2]string
	for i := range addresses {
		var err error
		if addresses[i], err = pgtest.FreeAddr(); err != nil {
			t.Fatal(err)
		}
	}
	dir, address := t.TempDir(), addresses[0]
	settings := filepath.Join(dir, "server.properties")
	err := os.WriteFile(settings, fmt.Appendf(nil, `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%s,CONTROLLER://%s
controller.quorum.voters=1@%[2]s
controller.listener.names=CONTROLLER
log.dirs=%s/data
`, address, addresses[1], dir), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	java := func(args ...string) []string {
		return append([]string{"java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", kafkaClassPath(t)}, args...)
	}
	if err := runProgram(t, dir, java("kafka.tools.StorageTool", "format", "-c", settings, "-t", "pgshuntpgshuntpgshuntA")...); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	broker, err := pgtest.StartDaemon(ctx, pgtest.DaemonOptions{Command: java("kafka.Kafka", settings), Addr: address})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { broker.Close() })
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(address))
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if brokers, _ := admin.ListBrokers(kadm.WithAuthorizedOps(ctx)); len(brokers) > 0 {
			return address
		}
	}
	t.Fatalf("the broker did not come up:\n%s", broker.Log())
	return ""
}
