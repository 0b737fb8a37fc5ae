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
// The zero Probe has nothing to ask.
type Probe struct {
	names map[string]struct{}
	// reset says that some setting may have gone back to its default.
	reset bool
	pins  Pins
}

// Due reports whether there is anything to ask.
func (p *Probe) Due() bool { return len(p.names) > 0 || p.pins != 0 }

// Settings is the number of settings that may have changed.
func (p *Probe) Settings() int { return len(p.names) }

// Pins is the state that may have come or gone.
func (p *Probe) Pins() Pins { return p.pins }

// Note records a statement of a client that has the given settings and pins.
func (p *Probe) Note(st *router.Statement, current *Settings, pinned Pins) {
	p.pins |= PinsOf(st.Effects)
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
			p.Touch(change.Name)
			continue
		}
		for name := range current.values {
			p.Touch(name)
		}
	}
}

// Touch records that a setting may have changed.
func (p *Probe) Touch(name string) {
	if p.names == nil {
		p.names = make(map[string]struct{})
	}
	switch name = strings.ToLower(name); name {
	case "transaction_isolation", "transaction_read_only", "transaction_deferrable":
		// These end with the transaction, however they were set.
	case authorization, "is_superuser":
		p.names[authorization], p.names[role] = struct{}{}, struct{}{}
	default:
		p.names[name] = struct{}{}
	}
}

// SQL returns a query with one row for each question.
func (p *Probe) SQL(startup, current *Settings) string {
	var rows []string
	for _, name := range inOrder(p.names) {
		// Hex is the same in every client_encoding.
		rows = append(rows, fmt.Sprintf("(pg_catalog.encode(pg_catalog.convert_to("+
			"pg_catalog.current_setting(%s, true), pg_catalog.getdatabaseencoding()), 'hex'), %s)",
			literal(name), p.isSetSQL(name, startup, current)))
	}
	for _, kind := range pinKinds {
		if p.pins&kind.pin != 0 {
			rows = append(rows, "(NULL, "+kind.check+")")
		}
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
	case known && !p.reset, isIdentity(name):
		return "true"
	case strings.Contains(name, "."): // a custom setting has no row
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
