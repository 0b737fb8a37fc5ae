package catalog

import (
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/pgshunt/pgshunt/router"
)

// A Snapshot is the verdict on every name at one moment. It never changes.
type Snapshot struct {
	// callable maps each function's name to whether all its overloads are safe.
	callable map[string]bool
	// unsafe holds the names that are unsafe to mention at all.
	unsafe map[string]bool
	// opaque holds the names that may reach a function written in SQL or a
	// procedural language.
	opaque map[string]bool
	// foreignBytes is set if an unsafe name is not ASCII, and so has other
	// spellings in other client encodings.
	foreignBytes bool
}

// Safe reports whether a plain read with these names may run on a replica or a
// shared connection. A call of an unknown function is not safe.
func (s *Snapshot) Safe(names []router.Name) bool {
	for _, name := range names {
		if s.unsafe[name.Text] || name.Call && !s.callable[name.Text] || s.foreignBytes && !utf8.ValidString(name.Text) {
			return false
		}
	}
	return true
}

// Inert reports whether a safe read also leaves nothing in its transaction, so
// that other clients' reads may run in the same one. A STABLE function may
// still change a setting locally.
func (s *Snapshot) Inert(names []router.Name) bool {
	return !slices.ContainsFunc(names, func(name router.Name) bool {
		return s.opaque[name.Text] || len(s.opaque) > 0 && !utf8.ValidString(name.Text)
	})
}

func (s *Snapshot) equal(other *Snapshot) bool {
	return other != nil && maps.Equal(s.callable, other.callable) && maps.Equal(s.unsafe, other.unsafe) &&
		maps.Equal(s.opaque, other.opaque)
}

// A class is a kind of object. OIDs are unique only within one.
type class uint8

const (
	function class = iota
	relation
	operator
	dataType
)

type object struct {
	class class
	oid   uint32
}

// A fact is something that one catalog row says about an object.
type fact struct {
	object
	name string // empty if another fact gives it
	// needsCall is set for a function that runs only if written as a call.
	needsCall bool
	// unsafe and opaque are set if the object is so in itself.
	unsafe, opaque bool
	// uses lists what is run or read when the object is.
	uses []object
}

func newSnapshot(facts []fact) *Snapshot {
	unsafe := reaching(facts, func(f fact) bool { return f.unsafe })
	opaque := reaching(facts, func(f fact) bool { return f.opaque })
	s := &Snapshot{callable: make(map[string]bool), unsafe: make(map[string]bool), opaque: make(map[string]bool)}
	for _, f := range facts {
		if f.name == "" {
			continue
		}
		if f.class == function {
			safe, known := s.callable[f.name]
			s.callable[f.name] = (safe || !known) && !unsafe[f.object]
		}
		if opaque[f.object] {
			s.opaque[f.name] = true
		}
		if unsafe[f.object] && !f.needsCall {
			s.unsafe[f.name] = true
			s.foreignBytes = s.foreignBytes || utf8.RuneCountInString(f.name) != len(f.name)
		}
	}
	return s
}

// reaching returns the objects that are marked or use something that is.
func reaching(facts []fact, marked func(fact) bool) map[object]bool {
	users := make(map[object][]object)
	var pending []object
	for _, f := range facts {
		if marked(f) {
			pending = append(pending, f.object)
		}
		for _, used := range f.uses {
			users[used] = append(users[used], f.object)
		}
	}
	reached := make(map[object]bool)
	for i := 0; i < len(pending); i++ {
		if o := pending[i]; !reached[o] {
			reached[o] = true
			pending = append(pending, users[o]...)
		}
	}
	return reached
}
