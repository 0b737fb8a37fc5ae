package state

import (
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

// Suspect records that some state may have come or gone, though no statement says so.
func (p *Probe) Suspect(pins Pins) { p.pins |= pins }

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
