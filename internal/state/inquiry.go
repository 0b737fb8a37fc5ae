package state

import (
	"encoding/hex"
	"errors"
	"maps"
	"strings"
)

// Session is what is known of a client before a Probe is answered.
type Session struct {
	// User is the login user.
	User string
	// Startup is what RESET returns to, and Current the settings so far.
	Startup, Current *Settings
	Pins             Pins
}

// Inquiry is a Probe put as a query, with a row for each question.
type Inquiry struct {
	session   Session
	questions []question
	// resets is the settings that are known to have been reset.
	resets []string
}

// question is whether a setting is set, and to what, or else whether a pin holds.
type question struct {
	setting string
	pin     Pins
	// condition gives NULL for a custom setting that is defined but not set.
	condition string
}

// Inquire works out what to ask about a session.
func (p *Probe) Inquire(s Session) *Inquiry {
	q := &Inquiry{session: s}
	var newlySet []string
	for _, name := range inOrder(p.names) {
		if p.sure(name) && p.reset {
			q.resets = append(q.resets, name)
			continue
		}
		q.questions = append(q.questions, question{setting: name, condition: p.isSetSQL(name, s)})
		if p.names[name] && !isIdentity(name) && !isCustom(name) && !s.Current.Has(name) {
			newlySet = append(newlySet, literal(name))
		}
	}
	for _, kind := range pinKinds {
		if p.pins&kind.pin != 0 {
			q.questions = append(q.questions, question{pin: kind.pin, condition: kind.check})
		}
	}
	// The login user may not be allowed to set again what was set under another role.
	if _, switched := p.names[role]; len(newlySet) > 0 && (switched || s.Current.Has(role)) && s.Pins&Untracked == 0 {
		q.questions = append(q.questions, question{pin: Untracked, condition: "EXISTS (SELECT FROM pg_catalog.pg_settings" +
			" WHERE pg_catalog.lower(name) OPERATOR(pg_catalog.=) ANY (ARRAY[" + strings.Join(newlySet, ", ") + "])" +
			" AND context OPERATOR(pg_catalog.=) 'superuser' AND source OPERATOR(pg_catalog.=) 'session')"})
	}
	return q
}

// isSetSQL returns a condition that holds if the session has set the setting.
// It avoids pg_settings where it can, as reading that is slow.
func (p *Probe) isSetSQL(name string, s Session) string {
	value, known := s.Current.values[name]
	// Going back to the default until the query ends shows whether that is another value.
	current := "pg_catalog.current_setting(" + literal(name) + ", true)"
	differs := current + " OPERATOR(pg_catalog.<>) pg_catalog.set_config(" + literal(name) + ", NULL, true)"
	byRow := "(SELECT source OPERATOR(pg_catalog.=) 'session' FROM pg_catalog.pg_settings" +
		" WHERE pg_catalog.lower(name) OPERATOR(pg_catalog.=) " + literal(name) + ")"
	switch {
	case name == role && !s.Startup.Has(role): // it has no row
		return differs
	case p.sure(name), isIdentity(name), known && value != defined && !p.reset:
		return "true"
	case isCustom(name) && s.Startup.Has(name):
		return "COALESCE(" + byRow + ", true)"
	case isCustom(name): // it has no row, unless an extension has defined it
		return "COALESCE(" + byRow + ", CASE WHEN " + current + " IS NOT NULL THEN NULLIF(" + differs + ", false) END)"
	}
	return "COALESCE(" + byRow + ", false)"
}

// SQL returns the query, or "" if there is nothing to ask.
func (q *Inquiry) SQL() string {
	if len(q.questions) == 0 {
		return ""
	}
	rows := make([]string, len(q.questions))
	for i, asked := range q.questions {
		value := "NULL"
		if asked.setting != "" { // hex is the same in every client_encoding
			value = "pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(" + literal(asked.setting) +
				", true), pg_catalog.getdatabaseencoding()), 'hex')"
		}
		rows[i] = "(" + value + ", " + asked.condition + ")"
	}
	return promptly + "VALUES " + strings.Join(rows, ", ")
}

// Finding is the answer to an Inquiry.
type Finding struct {
	// Actual is what the connection has. Wanted is what the client should have:
	// it differs if a reset has left the server's default in place of the
	// client's start-up value.
	Actual, Wanted *Settings
	Pins           Pins
}

var errUnexpectedAnswer = errors.New("the session probe gave an unexpected result")

// Read interprets the rows of SQL.
func (q *Inquiry) Read(rows [][][]byte) (Finding, error) {
	if len(rows) != len(q.questions) {
		return Finding{}, errUnexpectedAnswer
	}
	s := q.session
	actual, pins := maps.Clone(s.Current.values), s.Pins
	for _, name := range q.resets {
		switch {
		case s.Startup.Has(name): // AfterReset has put it back
			actual[name] = s.Startup.values[name]
		case isCustom(name):
			actual[name] = defined
		default:
			delete(actual, name)
		}
	}
	for i, asked := range q.questions {
		if len(rows[i]) != 2 {
			return Finding{}, errUnexpectedAnswer
		}
		name, exists, yes := asked.setting, rows[i][0] != nil, string(rows[i][1]) == "t"
		value, err := hex.DecodeString(string(rows[i][0]))
		// SET SESSION AUTHORIZATION clears the role, so it must be restored too.
		yes = yes || (name == role && actual[authorization] != "")
		switch {
		case err != nil:
			return Finding{}, err
		case name == "" && yes:
			pins |= asked.pin
		case name == "":
			pins &^= asked.pin
		case exists && rows[i][1] == nil:
			actual[name] = defined
		case !exists || !yes || (name == authorization && string(value) == s.User && !s.Startup.Has(name)):
			delete(actual, name)
		default:
			actual[name] = string(value)
		}
	}

	wanted := maps.Clone(s.Startup.values)
	maps.Copy(wanted, actual)
	return Finding{Actual: fromMap(actual), Wanted: fromMap(wanted), Pins: pins}, nil
}
