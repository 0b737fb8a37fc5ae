package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// shownKeys is the top-level keys that can hold no password.
var shownKeys = []string{"listen", "loops", "pool", "tls", "auth", "limits", "admin", "log", "proxy_protocol_from", "instance", "peers"}

// fixedKeys is those that only a new process can change. A cancel key holds the instance.
var fixedKeys = []string{"listen", "loops", "admin.listen", "log.format", "instance"}

// Setting is one key, such as pool.size, with its values as text.
type Setting struct {
	Key, Value, Default string
	// Fixed says that a reload cannot change it.
	Fixed bool
}

// Settings lists the keys outside servers and rules, which may hold secrets.
func (c *Config) Settings() (settings []Setting) {
	var defaults Config
	defaults.setDefaults()
	var walk func(prefix string, value, usual reflect.Value)
	walk = func(prefix string, value, usual reflect.Value) {
		for i := range value.NumField() {
			key, field := prefix+value.Type().Field(i).Tag.Get("yaml"), value.Field(i)
			switch {
			case prefix == "" && !slices.Contains(shownKeys, key):
			case field.Kind() == reflect.Struct && field.Type() != reflect.TypeFor[Address]():
				walk(key+".", field, usual.Field(i))
			default:
				settings = append(settings, Setting{key, show(field), show(usual.Field(i)), slices.Contains(fixedKeys, key)})
			}
		}
	}
	walk("", reflect.ValueOf(c).Elem(), reflect.ValueOf(defaults))
	return settings
}

func show(value reflect.Value) string {
	if level, ok := reflect.TypeAssert[LogLevel](value); ok {
		return strings.ToLower(level.Level().String())
	}
	text := fmt.Sprint(value)
	if value.Kind() == reflect.Slice || value.Kind() == reflect.Map {
		return text[strings.Index(text, "[")+1 : len(text)-1]
	}
	return text
}

// CheckReload says why a process that is running with c cannot move to next.
func (c *Config) CheckReload(next *Config) error {
	now := c.Settings()
	for i, s := range next.Settings() {
		if s.Fixed && s.Value != now[i].Value {
			return fmt.Errorf("%s cannot change from %q to %q without a new process", s.Key, now[i].Value, s.Value)
		}
	}
	return nil
}
