package state

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/pgshunt/pgshunt/router"
)

// Probe collects what a client's statements may have changed, to ask the
// server about once the transaction is over. Asking, rather than reasoning,
// gets rollbacks, savepoints and failed statements right by construction.
//
// The zero Probe is not Due.
type Probe struct {
	// names is the settings that may have changed, and whether a statement named them.
	names map[string]bool
	// reset says that some setting may have gone back to its default.
	reset bool
	// confirmed says that the statements did what they say.
	confirmed bool
	pins      Pins
}

// Due reports whether anything may have changed.
func (p *Probe) Due() bool { return len(p.names) > 0 || p.pins != 0 }

// Settings is the number of settings that may have changed.
func (p *Probe) Settings() int { return len(p.names) }

// Pins is the state that may have come or gone.
func (p *Probe) Pins() Pins { return p.pins }

// Note records a statement of a client that has the given settings and pins.
func (p *Probe) Note(st *router.Statement, current *Settings, pinned Pins) {
	p.pins |= PinsOf(st.Effects) &^ pinned
	if st.Effects&router.Releases != 0 {
		p.pins |= pinned
		if pinned&(SQLPrepared|HeldCursors) != 0 { // these run text that was seen long ago
			p.pins |= AdvisoryLocks
		}
	}
	p.pins &^= Sequences | Untracked
	for _, change := range st.Settings {
		if change.Local {
			continue
		}
		p.reset = p.reset || change.Reset
		if change.Name != "" {
			p.touch(change.Name, true)
			continue
		}
		for name := range current.values {
			p.touch(name, true)
		}
	}
}

// Touch records that a setting may have changed, though no statement says so.
func (p *Probe) Touch(name string) { p.touch(strings.ToLower(name), false) }

func (p *Probe) touch(name string, named bool) {
	if p.names == nil {
		p.names = make(map[string]bool)
	}
	switch name {
	case "transaction_isolation", "transaction_read_only", "transaction_deferrable":
		// These end with the transaction, however they were set.
	case authorization, "is_superuser":
		p.names[authorization], p.names[role] = false, false
	default:
		p.names[name] = p.names[name] || named
	}
}

// Confirm records that the only statement was a SET, RESET or DISCARD, which has
// succeeded and committed. That saves the slow half of asking.
func (p *Probe) Confirm() { p.confirmed = true }

// sure reports whether a setting is known to have been set or, if p.reset, reset.
// Which role a statement leaves depends on more than its words.
func (p *Probe) sure(name string) bool { return p.confirmed && p.names[name] && !isIdentity(name) }

// asks reports whether the query has a row for a setting. A custom one is asked
// about even after a reset, which leaves it defined.
func (p *Probe) asks(name string, startup *Settings) bool {
	return !p.sure(name) || !p.reset || (isCustom(name) && !startup.Has(name))
}

func isCustom(name string) bool { return strings.Contains(name, ".") }

// SQL returns a query with one row for each question, or "" if there is none.
func (p *Probe) SQL(startup, current *Settings) string {
	var rows []string
	for _, name := range inOrder(p.names) {
		if p.asks(name, startup) {
			// Hex is the same in every client_encoding.
			rows = append(rows, fmt.Sprintf("(pg_catalog.encode(pg_catalog.convert_to("+
				"pg_catalog.current_setting(%s, true), pg_catalog.getdatabaseencoding()), 'hex'), %s)",
				literal(name), p.isSetSQL(name, startup, current)))
		}
	}
	for _, kind := range pinKinds {
		if p.pins&kind.pin != 0 {
			rows = append(rows, "(NULL, "+kind.check+")")
		}
	}
	if len(rows) == 0 {
		return ""
	}
	return "VALUES " + strings.Join(rows, ", ")
}

// isSetSQL returns a condition that holds if the session has set the setting.
// It avoids pg_settings where it can, as reading that is slow.
func (p *Probe) isSetSQL(name string, startup, current *Settings) string {
	_, known := current.values[name]
	row := "SELECT FROM pg_catalog.pg_settings WHERE pg_catalog.lower(name) OPERATOR(pg_catalog.=) " + literal(name)
	switch {
	case name == role && !startup.Has(role):
		// It has no row, but going back to the default until the probe ends shows that.
		return "pg_catalog.current_setting('role') OPERATOR(pg_catalog.<>) pg_catalog.set_config('role', NULL, true)"
	case (known || p.sure(name)) && !p.reset, isIdentity(name):
		return "true"
	case p.sure(name):
		return "pg_catalog.current_setting(" + literal(name) + ", true) OPERATOR(pg_catalog.=) ''"
	case isCustom(name): // it has no row, unless an extension has defined it
		return "NOT EXISTS (" + row + " AND source OPERATOR(pg_catalog.<>) 'session')"
	}
	return "EXISTS (" + row + " AND source OPERATOR(pg_catalog.=) 'session')"
}

// Finding is the answer to a Probe.
type Finding struct {
	// Actual is what the connection has. Wanted is what the client should have:
	// it differs if a reset has left the server's default in place of the
	// client's start-up value.
	Actual, Wanted *Settings
	Pins           Pins
}

// Read interprets the rows of SQL, for a client that logged in as user with
// the startup settings, and that had the current settings and pins.
func (p *Probe) Read(rows [][][]byte, user string, startup, current *Settings, pins Pins) (Finding, error) {
	next := func() (yes bool, value []byte, err error) {
		if len(rows) == 0 || len(rows[0]) != 2 {
			return false, nil, errors.New("the session probe gave an unexpected result")
		}
		row := rows[0]
		rows = rows[1:]
		if row[0] != nil {
			value, err = hex.AppendDecode([]byte{}, row[0])
		}
		return string(row[1]) == "t", value, err
	}

	actual := maps.Clone(current.values)
	for _, name := range inOrder(p.names) {
		if !p.asks(name, startup) {
			if delete(actual, name); startup.Has(name) { // which AfterReset has put back
				actual[name] = startup.values[name]
			}
			continue
		}
		set, value, err := next()
		if err != nil {
			return Finding{}, err
		}
		// SET SESSION AUTHORIZATION clears the role, so it must be restored too.
		isDefault := name == authorization && string(value) == user && !startup.Has(name)
		set = set || (name == role && actual[authorization] != "")
		if set && value != nil && !isDefault {
			actual[name] = string(value)
		} else {
			delete(actual, name)
		}
	}
	for _, kind := range pinKinds {
		if p.pins&kind.pin == 0 {
			continue
		}
		exists, _, err := next()
		if err != nil {
			return Finding{}, err
		}
		if pins &^= kind.pin; exists {
			pins |= kind.pin
		}
	}

	wanted := maps.Clone(startup.values)
	maps.Copy(wanted, actual)
	return Finding{Actual: fromMap(actual), Wanted: fromMap(wanted), Pins: pins}, nil
}
