package config_test

import (
	"os"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/pgshunt/pgshunt/internal/config"
)

func TestKubernetesExample(t *testing.T) {
	t.Setenv("POD_INDEX", "2")
	manifests, err := os.ReadFile("../../docs/deploy/kubernetes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var configMap struct{ Data map[string]string } // the first document
	if err := yaml.Unmarshal(manifests, &configMap); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse([]byte(configMap.Data["pgshunt.yaml"]), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if cfg.Instance != 2 || len(cfg.Peers) != 2 {
		t.Errorf("got instance %d of %d, want 2 of 2", cfg.Instance, len(cfg.Peers))
	}
}

func TestComposeExample(t *testing.T) {
	text, err := os.ReadFile("../../docs/deploy/streaming-compose.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var compose struct {
		Configs map[string]struct{ Content string }
	}
	if err := yaml.Unmarshal(text, &compose); err != nil {
		t.Fatal(err)
	}
	equal(t, parse(t, compose.Configs["pgshunt"].Content).Servers["stream"].Preset, config.PresetRisingWave)
}
