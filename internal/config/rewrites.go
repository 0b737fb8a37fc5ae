package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

// Rewrite is one rule as written. docs/rewriting.md explains each key.
type Rewrite struct {
	Name      string        `yaml:"name"`
	Commands  []string      `yaml:"commands"`
	Names     []string      `yaml:"names"`
	Users     []string      `yaml:"users"`
	Databases []string      `yaml:"databases"`
	Servers   []string      `yaml:"servers"`
	Steps     []RewriteStep `yaml:"steps"`
}

// RewriteStep is one step as written.
type RewriteStep struct {
	Name       string `yaml:"name"`
	Server     string `yaml:"to"`
	SQL        string `yaml:"sql"`
	Kafka      string `yaml:"kafka"`
	Undo       string `yaml:"undo"`
	Standalone bool   `yaml:"standalone"`
}

// Preset names a set of built-in rewrite rules.
type Preset string

// PresetRisingWave marks a server as RisingWave.
const PresetRisingWave Preset = "risingwave"

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Preset) UnmarshalText(text []byte) error {
	if *p = Preset(strings.ToLower(string(text))); *p != PresetRisingWave {
		return fmt.Errorf("expected %s, found %q", PresetRisingWave, text)
	}
	return nil
}

// RisingWave holds the options of the risingwave preset.
type RisingWave struct {
	Startup       map[string]string `yaml:"startup"`
	KeyFormat     string            `yaml:"key_format"`
	FunctionLinks map[string]string `yaml:"function_links"`
}

// StepServers returns the servers that steps name, which a client may need
// though no route leads there.
func (c *Config) StepServers() []string {
	var names []string
	for _, rule := range c.Rewrites {
		for _, step := range rule.Steps {
			if step.Server != "" && !slices.Contains(names, step.Server) {
				names = append(names, step.Server)
			}
		}
	}
	return names
}

func (c *Config) validateRewrites(at place) {
	compiled := rewrite.Config{Vars: c.Vars, Secrets: c.Secrets, RisingWave: c.validateRisingWave(at.key("risingwave"))}
	if c.Kafka != nil {
		compiled.Kafka = c.Kafka.validate(at.key("kafka"), len(compiled.RisingWave.Servers) > 0)
	}
	for i, entry := range c.Rewrites {
		compiled.Rules = append(compiled.Rules, c.validateRewrite(at.key("rewrites").index(i), entry))
	}

	var err error
	c.Rewriter, err = rewrite.New(compiled)
	if mistake, ok := errors.AsType[*rewrite.RuleError](err); ok {
		here := at.key("rewrites").index(mistake.Rule)
		if mistake.Step >= 0 {
			here = here.key("steps").index(mistake.Step)
		}
		here.errorf("%v", mistake.Err)
	} else if err != nil {
		at.key("kafka").errorf("%v", err)
	}
}

func (c *Config) validateRewrite(at place, entry Rewrite) rewrite.Rule {
	rule := rewrite.Rule{
		Name:      entry.Name,
		Names:     at.key("names").condition(entry.Names),
		Users:     at.key("users").condition(entry.Users),
		Databases: at.key("databases").condition(entry.Databases),
		Servers:   at.key("servers").condition(entry.Servers),
	}
	commands := at.key("commands")
	if rule.Commands = commands.commands(entry.Commands); len(entry.Commands) == 0 {
		commands.errorf("expected at least one command, such as %s", router.CreateTable)
	}
	for i, name := range entry.Servers {
		c.checkServer(at.key("servers").index(i), name)
	}
	for i, step := range entry.Steps {
		if step.Server != "" {
			c.checkServer(at.key("steps").index(i).key("to"), step.Server)
		}
		rule.Steps = append(rule.Steps, rewrite.RuleStep(step))
	}
	return rule
}

func (c *Config) validateRisingWave(at place) rewrite.RisingWave {
	options := c.RisingWave
	preset := rewrite.RisingWave{
		Startup: options.Startup, FunctionLinks: options.FunctionLinks, AvroKeys: strings.EqualFold(options.KeyFormat, "avro"),
	}
	for _, name := range c.ServerNames() {
		if c.Servers[name].Preset == PresetRisingWave {
			preset.Servers = append(preset.Servers, name)
		}
	}
	if at.node != nil && preset.Servers == nil {
		at.errorf("never used, as no server has preset: %s", PresetRisingWave)
	}
	if options.KeyFormat != "" && !preset.AvroKeys && !strings.EqualFold(options.KeyFormat, "raw") {
		at.key("key_format").errorf("expected raw or avro, found %q", options.KeyFormat)
	}
	for _, key := range slices.Sorted(maps.Keys(options.Startup)) {
		if !strings.HasPrefix(key, "scan.startup.") {
			at.key("startup").key(key).errorf("expected an option such as scan.startup.mode")
		}
	}
	for _, language := range slices.Sorted(maps.Keys(options.FunctionLinks)) {
		if language != "java" && language != "python" {
			at.key("function_links").key(language).errorf("expected java or python")
		}
	}
	return preset
}
