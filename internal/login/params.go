package login

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/upstream"
)

// maxName is where a server cuts a user's or database's name. Rules and routes
// must see the name that the server will, or padding would slip past them.
const maxName = 63

// connectOnly holds the settings that SET refuses, or accepts too late to have
// their effect: those of context backend and superuser-backend, and preloading.
var connectOnly = map[string]bool{
	"ignore_system_indexes":     true,
	"jit_debugging_support":     true,
	"jit_profiling_support":     true,
	"local_preload_libraries":   true,
	"log_connections":           true,
	"log_disconnections":        true,
	"post_auth_delay":           true,
	"session_preload_libraries": true,
}

// takeParams sets the user, database and Params, and returns the names of the
// protocol extensions asked for, of which the proxy knows none.
func (c *Client) takeParams(message codec.StartupMessage) (extensions []string) {
	for rawName, value := range message.Parameters() {
		switch name := string(rawName); {
		case name == "user":
			c.User = string(value[:min(len(value), maxName)])
		case name == "database":
			c.Database = string(value[:min(len(value), maxName)])
		case strings.HasPrefix(name, "_pq_."):
			extensions = append(extensions, name)
		default:
			c.Params = append(c.Params, upstream.Param{Name: name, Value: string(value)})
		}
	}
	c.Database = cmp.Or(c.Database, c.User)
	return extensions
}

// sortParams divides Params into Settings and Fixed. A server reads only the
// last options, and applies it before the other parameters, wherever it stands.
func (c *Client) sortParams() error {
	var options, replication string
	var named []upstream.Param
	for _, p := range c.Params {
		switch p.Name {
		case "options":
			options = p.Value
		case "replication":
			if err := c.setReplication(p.Value); err != nil {
				return err
			}
			replication = p.Value
		default:
			named = append(named, p)
		}
	}
	settings, switches, err := parseOptions(options)
	if err != nil {
		return err
	}
	if c.Replication {
		c.Fixed = append(c.Fixed, upstream.Param{Name: "replication", Value: replication})
	}
	if switches != "" {
		c.Fixed = append(c.Fixed, upstream.Param{Name: "options", Value: switches})
	}
	for _, p := range lastOfEach(append(settings, named...)) {
		if connectOnly[p.Name] {
			c.Fixed = append(c.Fixed, p)
		} else {
			c.Settings = append(c.Settings, p)
		}
	}
	return nil
}

func (c *Client) setReplication(value string) error {
	on, isBool := parseBool(value)
	if !isBool && value != "database" {
		return pgerr.New(pgerr.InvalidParameterValue, fmt.Sprintf(`invalid value for parameter "replication": %q`, value),
			`Valid values are: "false", 0, "true", 1, "database".`)
	}
	// As on a server, "database" outlasts a later "true".
	logical := !isBool || c.Replication && !c.physical
	c.Replication, c.physical = on || !isBool, on && !logical
	return nil
}

// parseBool reads a boolean as a server does, by any unambiguous prefix.
func parseBool(text string) (value, ok bool) {
	text = lowerASCII(text)
	begins := func(word string) bool { return strings.HasPrefix(word, text) }
	yes, no := slices.ContainsFunc([]string{"true", "yes", "on", "1"}, begins), slices.ContainsFunc([]string{"false", "no", "off", "0"}, begins)
	return yes && !no, yes != no
}

// lastOfEach folds names to lower case and drops the values that lose.
func lastOfEach(params []upstream.Param) []upstream.Param {
	var winners []upstream.Param
	seen := map[string]bool{}
	for _, p := range slices.Backward(params) {
		if p.Name = lowerASCII(p.Name); !seen[p.Name] {
			seen[p.Name] = true
			winners = append(winners, p)
		}
	}
	slices.Reverse(winners)
	return winners
}

// lowerASCII leaves other bytes alone, which may be in any encoding.
func lowerASCII(text string) string {
	b := []byte(text)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}

// parseOptions splits the options parameter into its settings (-c name=value
// and --name=value) and the other switches, which it leaves for a server to judge.
func parseOptions(options string) (settings []upstream.Param, switches string, err error) {
	var others []string
	for {
		var word, raw string
		if word, raw, options = nextWord(options); raw == "" {
			return settings, strings.Join(others, " "), nil
		}
		flag := word[:min(len(word), 2)]
		if flag != "-c" && flag != "--" || word == "--" {
			others = append(others, raw)
			continue
		}
		setting := word[len(flag):]
		if setting == "" {
			flag += " "
			setting, _, options = nextWord(options)
		}
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return nil, "", pgerr.New(pgerr.SyntaxError, flag+setting+" requires a value", "In options, write -c name=value.")
		}
		settings = append(settings, upstream.Param{Name: strings.ReplaceAll(name, "-", "_"), Value: value})
	}
}

// nextWord returns the first word of options, without and with its backslash
// escapes, and what follows it.
func nextWord(options string) (word, raw, rest string) {
	const spaces = " \t\n\v\f\r"
	options = strings.TrimLeft(options, spaces)
	var b []byte
	i := 0
	for ; i < len(options) && strings.IndexByte(spaces, options[i]) < 0; i++ {
		if options[i] == '\\' {
			if i++; i == len(options) {
				break
			}
		}
		b = append(b, options[i])
	}
	return string(b), options[:i], options[i:]
}
