package catalog

import (
	"iter"
	"maps"
	"slices"
	"strings"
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
	// nonASCII is set if an unsafe or opaque name is not ASCII. It then has other
	// spellings, unless the client and the database both use UTF-8.
	nonASCII, utf8Database bool
}

// Safe reports whether a plain read with these names may run on a replica or a
// shared connection. A call of an unknown function is not safe.
func (s *Snapshot) Safe(names []router.Name) bool {
	for _, name := range names {
		if s.unsafe[name.Text] || name.Call && !s.callable[name.Text] || s.inDoubt(name) {
			return false
		}
	}
	return true
}

// Inert reports whether a safe read also leaves nothing in its transaction, so
// that other clients' reads may run in the same one. A STABLE function may
// still change a setting locally.
func (s *Snapshot) Inert(names []router.Name) bool {
	return !slices.ContainsFunc(names, func(name router.Name) bool { return s.opaque[name.Text] })
}

// inDoubt reports whether a name may be another spelling of one that matters.
func (s *Snapshot) inDoubt(name router.Name) bool {
	return s.nonASCII && (name.Foreign || !s.utf8Database && !isASCII(name.Text))
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

func (s *Snapshot) equal(other *Snapshot) bool {
	return other != nil && maps.Equal(s.callable, other.callable) && maps.Equal(s.unsafe, other.unsafe) &&
		maps.Equal(s.opaque, other.opaque)
}

// A class is a kind of object. OIDs are unique only within one. It is as wide
// as an OID, since a map key without padding is hashed faster.
type class uint32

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

func newSnapshot(facts iter.Seq[*fact], utf8Database bool) *Snapshot {
	users := make(map[object][]object)
	var unsafeInItself, opaqueInItself []object
	for f := range facts {
		for _, used := range f.uses {
			users[used] = append(users[used], f.object)
		}
		if f.unsafe {
			unsafeInItself = append(unsafeInItself, f.object)
		}
		if f.opaque {
			opaqueInItself = append(opaqueInItself, f.object)
		}
	}
	unsafe, opaque := reaching(unsafeInItself, users), reaching(opaqueInItself, users)
	s := &Snapshot{
		callable: make(map[string]bool), unsafe: make(map[string]bool, len(unsafe)), opaque: make(map[string]bool, len(opaque)),
		utf8Database: utf8Database,
	}
	for f := range facts {
		if f.name != "" {
			s.add(f, unsafe[f.object], opaque[f.object])
		}
	}
	return s
}

func (s *Snapshot) add(f *fact, unsafe, opaque bool) {
	if f.class == function {
		safe, known := s.callable[f.name]
		s.callable[f.name] = (safe || !known) && !unsafe
	}
	if opaque {
		s.opaque[f.name] = true
	}
	if unsafe && !f.needsCall {
		s.unsafe[f.name] = true
	}
	s.nonASCII = s.nonASCII || (unsafe || opaque) && !isASCII(f.name)
}

// reaching returns the pending objects, and all that use them at any remove.
func reaching(pending []object, users map[object][]object) map[object]bool {
	reached := make(map[object]bool, len(pending))
	for i := 0; i < len(pending); i++ {
		if o := pending[i]; !reached[o] {
			reached[o] = true
			pending = append(pending, users[o]...)
		}
	}
	return reached
}
