package bench

import (
	"context"
	"embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

//go:embed configs clients sql
var files embed.FS

// embedded returns one of the files built into the harness.
func embedded(name string) string {
	content, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(content)
}

const (
	pgshuntName   = "pgshunt"
	withRulesName = "pgshunt+rules"
	pgbouncerName = "pgbouncer"
	haproxyName   = "haproxy"
	directName    = "direct"
)

// contender is one way to reach the server: a proxy that the harness starts
// with command, one that already listens at addr, or, with neither, none.
type contender struct {
	name, version string
	// missing says why it cannot run at all.
	missing string
	addr    string
	// command and the contents of configs are templates over a setup.
	command []string
	configs map[string]string

	unprivileged bool // refuses to run as root
	relay        bool // gives each client a server connection of its own
	noPrepared   bool // lacks prepared statements in transaction mode
	isPgshunt    bool
	rules        int  // rewrite rules to load, beside the preset
	added        bool // named by the user, and so on every row
}

// findContenders returns the built-in contenders and those that opts adds.
func findContenders(ctx context.Context, opts Options) ([]contender, error) {
	shunt := builtIn(ctx, pgshuntName, opts.Pgshunt, "version", "pgshunt.yaml", "serve", "--config")
	shunt.isPgshunt = true
	withRules := shunt
	withRules.name, withRules.rules = withRulesName, 100
	bouncer := builtIn(ctx, pgbouncerName, opts.PgBouncer, "--version", "pgbouncer.ini")
	bouncer.unprivileged, bouncer.noPrepared = true, olderThan(bouncer.version, 1, 21)
	haproxy := builtIn(ctx, haproxyName, opts.HAProxy, "-v", "haproxy.cfg", "-db", "-f")
	haproxy.relay = true

	all := []contender{withRules, shunt, bouncer, haproxy, {name: directName, relay: true}}
	for _, spec := range opts.Proxies {
		c, err := parseProxy(spec)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(all, named(c.name)) {
			return nil, fmt.Errorf("there is already a contender named %q", c.name)
		}
		if c.addr != "" && opts.Server == "" {
			return nil, fmt.Errorf("proxy %q is given by address, so -server must name the server behind it", c.name)
		}
		all = append(all, c)
	}
	for _, name := range opts.Contenders {
		if name != "all" && !slices.ContainsFunc(all, named(name)) {
			return nil, fmt.Errorf("unknown contender %q: expected all, %s or a name given to -proxy", name, strings.Join(withReferences, ", "))
		}
	}
	return all, nil
}

func named(name string) func(contender) bool {
	return func(c contender) bool { return c.name == name }
}

func builtIn(ctx context.Context, name, program, versionArg, config string, args ...string) contender {
	path, err := exec.LookPath(program)
	if err != nil && filepath.Base(program) == program {
		// Daemons live here, which is not on an ordinary user's PATH.
		path, err = exec.LookPath(filepath.Join("/usr/sbin", program))
	}
	if err != nil {
		return contender{name: name, missing: program + " is not installed"}
	}
	return contender{
		name:    name,
		version: versionOf(ctx, path, versionArg),
		command: slices.Concat([]string{path}, args, []string{config}),
		configs: map[string]string{config: embedded("configs/" + config)},
	}
}

// versionOf returns the first line of what a program says of its version.
func versionOf(ctx context.Context, program, arg string) string {
	out, err := exec.CommandContext(ctx, program, arg).Output()
	if err != nil {
		return "unknown version"
	}
	line, _, _ := strings.Cut(string(out), "\n")
	line, _, _ = strings.Cut(line, " - ") // HAProxy adds its web address.
	return line
}

var majorMinor = regexp.MustCompile(`(\d+)\.(\d+)`)

func olderThan(version string, major, minor int) bool {
	match := majorMinor.FindStringSubmatch(version)
	if match == nil {
		return false
	}
	gotMajor, _ := strconv.Atoi(match[1]) // The pattern admits only digits.
	gotMinor, _ := strconv.Atoi(match[2])
	return slices.Compare([]int{gotMajor, gotMinor}, []int{major, minor}) < 0
}

// parseProxy reads NAME=HOST:PORT or NAME=COMMAND. A word of the command that
// starts with @ is a template file, and stands for the filled-in copy.
func parseProxy(spec string) (contender, error) {
	name, value, _ := strings.Cut(spec, "=")
	words := strings.Fields(value)
	if name == "" || len(words) == 0 {
		return contender{}, fmt.Errorf("proxy %q: expected NAME=HOST:PORT or NAME=COMMAND", spec)
	}
	c := contender{name: strings.ToLower(name), added: true}
	if _, _, err := net.SplitHostPort(words[0]); err == nil && len(words) == 1 {
		c.addr = words[0]
		return c, nil
	}
	if _, err := exec.LookPath(words[0]); err != nil {
		c.missing = words[0] + " is not installed"
	}
	c.configs = map[string]string{}
	for _, word := range words {
		if path, isFile := strings.CutPrefix(word, "@"); isFile {
			content, err := os.ReadFile(path)
			if err != nil {
				return contender{}, fmt.Errorf("proxy %q: %w", name, err)
			}
			word = filepath.Base(path)
			c.configs[word] = string(content)
		}
		c.command = append(c.command, word)
	}
	return c, nil
}

// takesPart reports whether c is to be measured on a row.
func (c contender) takesPart(w workload, chosen []string) bool {
	switch {
	case slices.Contains(w.contenders, withRulesName):
		return slices.Contains(w.contenders, c.name)
	case slices.Contains(chosen, "all"):
		return c.name != withRulesName
	case len(chosen) > 0:
		return slices.Contains(chosen, c.name)
	case w.contenders != nil:
		return c.added || slices.Contains(w.contenders, c.name)
	}
	return c.added || c.name == pgshuntName || c.name == pgbouncerName
}

// cannotRun says why c cannot run a row, or returns "".
func (c contender) cannotRun(w workload) string {
	switch {
	case c.missing != "":
		return c.missing
	case c.noPrepared && w.prepares:
		return c.version + " lacks prepared statements in transaction mode"
	case c.command == nil && w.probe != nil:
		return "it has no process to watch"
	case c.relay && w.name == "idle":
		return "it has no pool"
	case c.addr != "" && (w.session || w.tls || w.delayed):
		return "it would have to be reconfigured"
	}
	return ""
}

// hasPoolSize reports whether the harness can set c's pool size.
func (c contender) hasPoolSize() bool {
	return strings.Contains(fmt.Sprint(c.command, c.configs), ".PoolSize")
}
