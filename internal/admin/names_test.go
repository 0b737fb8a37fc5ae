package admin

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgshunt/pgshunt/internal/source"
)

func TestManualAndDashboardNameRealThings(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operating.md")
	if err != nil {
		t.Fatal(err)
	}
	dashboard, err := os.ReadFile("../../docs/deploy/grafana.json")
	if err != nil || !json.Valid(dashboard) {
		t.Fatalf("the dashboard is missing or not JSON: %v", err)
	}

	descs := make(chan *prometheus.Desc, 100)
	collector{}.Describe(descs)
	new(source.Manager).Describe(descs)
	close(descs)
	name := regexp.MustCompile(`pgshunt_(\w+?)(?:_bucket|_count)?\b`)
	var metrics []string
	for desc := range descs {
		metric := name.FindStringSubmatch(desc.String())[1]
		if metrics = append(metrics, metric); !strings.Contains(string(manual), "`"+metric+"`") {
			t.Errorf("the manual lacks the metric %s", metric)
		}
	}
	for _, used := range name.FindAllStringSubmatch(string(dashboard), -1) {
		if !slices.Contains(metrics, used[1]) {
			t.Errorf("the dashboard uses %s, which does not exist", used[0])
		}
	}
	for _, command := range listCommands(nil) {
		if words, _, _ := strings.Cut(command.name, " ["); !strings.Contains(string(manual), "`"+words) {
			t.Errorf("the manual lacks %s", words)
		}
	}
}
