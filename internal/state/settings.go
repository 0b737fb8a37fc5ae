// Package state holds what makes one session differ from another, and the SQL
// that reads it from a server connection or puts it there. It does no I/O.
package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/router"
)

const (
	role            = "role"
	authorization   = "session_authorization"
	applicationName = "application_name"
	readOnly        = "default_transaction_read_only"

	guardSQL = "SET " + readOnly + " = on"
	// promptly begins each Query that may take a snapshot. Under the session's
	// defaults that could mean a wait for other transactions.
	promptly = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "

	// defined stands for the value of a custom setting that has been reset: it
	// exists, and has its default. No real value holds a NUL.
	defined = "\x00"
)

// Settings is an immutable set of run-time settings, with lower-case names and
// values in the server's encoding.
type Settings struct {
	values   map[string]string
	text     string
	hash     uint64
	planning *Settings
}

// NoSettings is the state of a new connection.
var NoSettings = NewSettings(nil)

// NewSettings returns the given settings. Of duplicates the last wins.
func NewSettings(list []codec.Parameter) *Settings {
	values := make(map[string]string, len(list))
	for _, p := range list {
		values[p.Name] = p.Value
	}
	return fromMap(values)
}

func fromMap(values map[string]string) *Settings {
	s := &Settings{values: values}
	var text strings.Builder
	for _, name := range s.names() {
		text.WriteString(name + "\x00" + values[name] + "\x00")
	}
	s.text, s.planning = text.String(), s
	s.hash = xxhash.Sum64String(s.text)
	if _, ok := values[applicationName]; ok {
		rest := maps.Clone(values)
		delete(rest, applicationName)
		s.planning = fromMap(rest)
	}
	return s
}

// Hash is the same for Equal settings.
func (s *Settings) Hash() uint64 { return s.hash }

// Equal reports whether both hold the same names and values.
func (s *Settings) Equal(other *Settings) bool {
	return s == other || (s.hash == other.hash && s.text == other.text)
}

// Key is a string that only Equal settings share.
func (s *Settings) Key() string { return s.text }

// Len is the number of settings.
func (s *Settings) Len() int { return len(s.values) }

// Has reports whether a setting is among them.
func (s *Settings) Has(name string) bool {
	_, ok := s.values[name]
	return ok
}

// ApplicationName returns that setting, or "".
func (s *Settings) ApplicationName() string { return s.values[applicationName] }

// WithApplicationName returns the settings with another value for that one, if they have it.
func (s *Settings) WithApplicationName(name string) *Settings {
	if !s.Has(applicationName) {
		return s
	}
	values := maps.Clone(s.values)
	values[applicationName] = name
	return fromMap(values)
}

// Planning returns the settings that may change what a statement means: all
// but application_name, which often differs between otherwise equal clients.
func (s *Settings) Planning() *Settings { return s.planning }

func (s *Settings) names() []string { return inOrder(s.values) }

// inOrder lists settings in the order to apply them. The role goes last, as it
// may lack the privilege to set the others.
func inOrder[V any](settings map[string]V) []string {
	names := slices.Sorted(maps.Keys(settings))
	for _, last := range []string{authorization, role} {
		if i := slices.Index(names, last); i >= 0 {
			names = append(slices.Delete(names, i, i+1), last)
		}
	}
	return names
}

// RestoreSQL returns one Query that takes a connection from any settings to
// these, wholly or not at all. With guard, it leaves the connection read-only.
func (s *Settings) RestoreSQL(guard bool) string {
	statements := []string{"SET SESSION AUTHORIZATION DEFAULT", "RESET ROLE", "RESET ALL"}
	for _, name := range s.names() {
		statements = append(statements, s.setSQL(name, false))
	}
	if guard {
		statements = append(statements, guardSQL)
	}
	return promptly + strings.Join(statements, "; ")
}

// RelabelSQL is RestoreSQL for a connection that already has the Planning
// settings. No server refuses what it sets.
func (s *Settings) RelabelSQL(guard bool) string {
	if guard {
		return s.restoreOneSQL(applicationName) + "; " + guardSQL
	}
	return s.restoreOneSQL(applicationName) + "; " + s.restoreOneSQL(readOnly)
}

func (s *Settings) restoreOneSQL(name string) string {
	if s.Has(name) {
		return s.setSQL(name, false)
	}
	return "RESET " + name
}

// ChangeSQL is RestoreSQL for a connection that only one client has used, whose
// tracked settings are from. It spares whatever else that client has set.
func (s *Settings) ChangeSQL(from *Settings) string {
	var statements []string
	if from.Has(authorization) || from.Has(role) {
		statements = []string{"SET SESSION AUTHORIZATION DEFAULT", "RESET ROLE"}
	}
	for _, name := range from.names() {
		if !s.Has(name) && !isIdentity(name) {
			statements = append(statements, "SELECT pg_catalog.set_config("+literal(name)+", NULL, false)")
		}
	}
	for _, name := range s.names() {
		if old, had := from.values[name]; !had || old != s.values[name] || isIdentity(name) {
			statements = append(statements, s.setSQL(name, false))
		}
	}
	return promptly + strings.Join(statements, "; ")
}

// portable is the settings that are carried to a server that is not PostgreSQL.
var portable = []string{applicationName, "search_path", "timezone"}

// Portable returns the settings that matter on a server that is not PostgreSQL,
// which would refuse most of the others.
func (s *Settings) Portable() *Settings {
	values := maps.Clone(s.values)
	maps.DeleteFunc(values, func(name, _ string) bool { return !slices.Contains(portable, name) })
	return fromMap(values)
}

// PortableSQL is ChangeSQL for Portable settings. RisingWave has no RESET.
func (s *Settings) PortableSQL(from *Settings) string {
	var statements []string
	for _, name := range portable {
		if s.Has(name) {
			statements = append(statements, "SET "+name+" TO '"+strings.ReplaceAll(s.values[name], "'", "''")+"'")
		} else if from.Has(name) {
			statements = append(statements, "SET "+name+" TO DEFAULT")
		}
	}
	return strings.Join(statements, "; ")
}

func isCustom(name string) bool { return strings.Contains(name, ".") }

func isIdentity(name string) bool { return name == role || name == authorization }

// AfterReset returns the statements to run after st so that what it reset has
// the value in s, a client's start-up settings, and not the server's default.
func (s *Settings) AfterReset(st *router.Statement) (statements []string) {
	for _, change := range st.Settings {
		if !change.Reset {
			continue
		}
		for _, name := range s.names() {
			byAll := change.Name == "" && (st.Command == router.Discard || !isIdentity(name))
			if byAll || name == change.Name || (name == role && change.Name == authorization) {
				statements = append(statements, s.setSQL(name, change.Local))
			}
		}
	}
	return statements
}

// setSQL prefers SET, which unlike a query does not fix the transaction's
// snapshot. But SET would take a list of names for one quoted name.
func (s *Settings) setSQL(name string, local bool) string {
	value := literal(s.values[name])
	switch {
	case s.values[name] == defined:
		return fmt.Sprintf("SELECT pg_catalog.set_config(%s, NULL, %t)", literal(name), local)
	case name == "search_path" || name == "temp_tablespaces" || !isPlainName(name):
		return fmt.Sprintf("SELECT pg_catalog.set_config(%s, %s, %t)", literal(name), value, local)
	case local:
		return fmt.Sprintf(`SET LOCAL "%s" = %s`, name, value)
	}
	return fmt.Sprintf(`SET "%s" = %s`, name, value)
}

func isPlainName(name string) bool {
	const maxIdentifier = 63
	return len(name) <= maxIdentifier && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
}

// literal quotes bytes of the server's encoding as pure ASCII, which means the
// same under every client_encoding and standard_conforming_strings.
func literal(text string) string {
	quoted := []byte("E'")
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			quoted = fmt.Appendf(quoted, `\x%02x`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '\''))
}
