package router

import (
	"slices"
	"strings"
)

// maxHead is how many leading tokens are kept of a statement that is read
// closely. The longest sensible one, SET SESSION CHARACTERISTICS, has 15.
const maxHead = 32

// hasHead reports whether the command's first tokens need a close reading.
func (c Command) hasHead() bool {
	return c == Begin || c == Set || c == Reset || c == Discard || c == Prepare || c == Deallocate
}

// A head is the first tokens of a statement.
type head struct {
	items []item
	cut   bool // there were more
}

type item struct {
	kind Kind
	text string // empty for a literal
}

// add keeps a token. Literals are kept as a shape keeps them, without their
// values and as one for a list, so that reading a head goes by shape.
func (h *head) add(token *Token) {
	n := len(h.items)
	switch {
	case h.cut:
	case token.Kind.isLiteral() && n >= 2 && h.items[n-1] == (item{Punct, ","}) && h.items[n-2].kind == String:
		h.items = h.items[:n-1]
	case n >= maxHead && !token.Is(","), n > maxHead:
		h.cut = true
	case token.Kind.isLiteral():
		h.items = append(h.items, item{kind: String})
	default:
		h.items = append(h.items, item{token.Kind, token.Name()})
	}
}

func (h *head) done() bool { return len(h.items) == 0 && !h.cut }

// accept consumes the given keywords and symbols if they all come next.
func (h *head) accept(words ...string) bool {
	n := len(words)
	if n > len(h.items) || !slices.EqualFunc(h.items[:n], words, func(it item, word string) bool {
		return it.text == word && it.kind != QuotedIdent
	}) {
		return false
	}
	h.items = h.items[n:]
	return true
}

// acceptLast is accept for the words that end the statement.
func (h *head) acceptLast(words ...string) bool {
	return len(h.items) == len(words) && !h.cut && h.accept(words...)
}

// ident consumes an identifier, or returns "".
func (h *head) ident() string {
	if len(h.items) == 0 || h.items[0].kind != Word && h.items[0].kind != QuotedIdent {
		return ""
	}
	name := h.items[0].text
	h.items = h.items[1:]
	return name
}

// settingName consumes a name that may have dots, or returns "".
func (h *head) settingName() string {
	parts := []string{h.ident()}
	for h.accept(".") {
		parts = append(parts, h.ident())
	}
	if slices.Contains(parts, "") {
		return ""
	}
	return foldSetting(strings.Join(parts, "."))
}

// readHead finishes the analysis of a statement whose command has a head.
func (s *statementState) readHead() {
	h := s.head
	if !s.Command.hasHead() || h.ident() == "" {
		return
	}
	switch s.Command {
	case Begin:
		s.readBegin(h)
	case Set:
		s.readSet(h)
	case Reset:
		s.readReset(h)
	case Discard:
		if h.acceptLast("all") {
			s.change(SettingChange{Reset: true})
		}
	case Prepare:
		s.Prepared = h.ident()
	default:
		s.readDeallocate(h)
	}
}

func (s *statementState) readDeallocate(h head) {
	if len(h.items) > 1 {
		h.accept("prepare")
	}
	if h.acceptLast("all") {
		return
	}
	if s.Prepared = h.ident(); s.Prepared == "" || !h.done() {
		s.Command, s.Prepared = Unknown, ""
	}
}

// transactionModes is a set of the modes that BEGIN can name.
type transactionModes uint8

const (
	serializable transactionModes = 1 << iota
	weakerIsolation
	readOnly
	readWrite
	deferrability
)

// modes consumes the rest of the statement as a list of transaction modes.
func (h *head) modes() (modes transactionModes, ok bool) {
	for !h.done() {
		if modes != 0 {
			h.accept(",")
		}
		switch {
		case h.accept("isolation", "level", "serializable"):
			modes |= serializable
		case h.accept("isolation", "level", "repeatable", "read"),
			h.accept("isolation", "level", "read", "committed"),
			h.accept("isolation", "level", "read", "uncommitted"):
			modes |= weakerIsolation
		case h.accept("read", "only"):
			modes |= readOnly
		case h.accept("read", "write"):
			modes |= readWrite
		case h.accept("deferrable"), h.accept("not", "deferrable"):
			modes |= deferrability
		default:
			return 0, false
		}
	}
	return modes, true
}

func (s *statementState) readBegin(h head) {
	if !h.accept("transaction") {
		h.accept("work")
	}
	modes, ok := h.modes()
	s.mark(PlainBegin, ok)
	s.mark(ReadOnlyBegin, modes&(readOnly|readWrite|serializable) == readOnly)
}

// settingPhrases are the settings that SET and RESET name with keywords.
var settingPhrases = []struct {
	words []string
	name  string
}{
	{[]string{"time", "zone"}, "timezone"},
	{[]string{"session", "authorization"}, "session_authorization"},
	{[]string{"xml", "option"}, "xmloption"},
	{[]string{"names"}, "client_encoding"},
	{[]string{"schema"}, "search_path"},
	{[]string{"role"}, "role"},
}

func (h *head) settingPhrase() string {
	for _, phrase := range settingPhrases {
		if h.accept(phrase.words...) {
			return phrase.name
		}
	}
	return ""
}

func (s *statementState) readSet(h head) {
	// LOCAL and SESSION may also begin the rest, as in SET local.x = 1.
	if s.readSetRest(h, false) {
		return
	}
	local := h.accept("local")
	if (local || h.accept("session")) && s.readSetRest(h, local) {
		return
	}
	s.mark(Taints, h.cut && !h.accept("constraints") && !h.accept("transaction"))
}

func (s *statementState) readSetRest(h head, local bool) bool {
	rest := h
	if name := rest.settingName(); name != "" && (rest.accept("to") || rest.accept("=") || rest.accept("from")) {
		s.change(SettingChange{Name: name, Reset: rest.acceptLast("default"), Local: local})
		return true
	}
	if h.accept("session", "characteristics", "as", "transaction") {
		s.readCharacteristics(h, local)
		return true
	}
	name := h.settingPhrase()
	if name == "" {
		return false
	}
	reset := h.acceptLast("default") || name == "timezone" && h.acceptLast("local") || name == "client_encoding" && h.done()
	s.change(SettingChange{Name: name, Reset: reset, Local: local})
	return true
}

func (s *statementState) readCharacteristics(h head, local bool) {
	modes, ok := h.modes()
	for i, sets := range []transactionModes{serializable | weakerIsolation, readOnly | readWrite, deferrability} {
		if !ok || modes&sets != 0 {
			s.change(SettingChange{Name: "default_" + transactionSettings[i], Local: local})
		}
	}
}

func (s *statementState) readReset(h head) {
	if h.acceptLast("all") {
		s.change(SettingChange{Reset: true})
		return
	}
	rest := h
	name := rest.settingName()
	if !rest.done() {
		name = h.settingPhrase()
	}
	if name != "" {
		s.change(SettingChange{Name: name, Reset: true})
	}
	s.mark(Taints, h.cut)
}
