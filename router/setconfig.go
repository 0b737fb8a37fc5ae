package router

import (
	"cmp"
	"slices"
	"strings"
)

// A settingCall is a call of set_config or current_setting whose closing
// parenthesis is still to come.
type settingCall struct {
	sets  bool
	depth int // inside the parentheses
	index int // of the argument being read
	args  [3]argument
}

// An argument has a key or text only if it is one constant, at most cast to text.
type argument struct {
	tokens int
	key    string // NULL or TRUE, as a lexeme has it
	text   string // of a string
}

// maxSettingCalls bounds how deep such calls nest, and maxSettingChanges how
// many one statement has, before the statement just counts as tainting.
const (
	maxSettingCalls   = 32
	maxSettingChanges = 1024
)

func (a *Analyzer) openCall(sets bool) {
	s := &a.current
	a.byValue = true
	if len(s.calls) == maxSettingCalls || len(s.Settings) >= maxSettingChanges {
		s.Effects |= Taints
		return
	}
	s.calls = append(s.calls, settingCall{sets: sets, depth: s.depth + 1})
}

// callArgument passes a token to the innermost open call.
func (a *Analyzer) callArgument(token *Token, x lexeme) {
	s := &a.current
	call := &s.calls[len(s.calls)-1]
	switch {
	case s.depth != call.depth:
	case x.key == ",":
		call.index++
	case x.key == ")" || x.key == "]":
		s.closeCall(call)
		s.calls = s.calls[:len(s.calls)-1]
	case call.index < len(call.args):
		call.args[call.index].add(token, x)
	}
}

func (arg *argument) add(token *Token, x lexeme) {
	arg.tokens++
	switch {
	case arg.tokens == 1 && token.Kind == String && len(token.Text) < MaxStreamText:
		arg.text = token.Value()
	case arg.tokens == 1 && x.is("null", "true"):
		arg.key = x.key
	case arg.tokens == 2 && x.key == "::", arg.tokens == 3 && x.is("text", "varchar"):
	default:
		*arg = argument{tokens: arg.tokens}
	}
}

func (s *statementState) closeCall(call *settingCall) {
	name := foldSetting(call.args[0].text)
	if !call.sets {
		s.mark(SeesSession, name == "" || strings.HasSuffix(name, "read_only"))
		return
	}
	local := call.args[2].key == "true"
	// A prepared statement or a cursor makes the call later, when it is unseen.
	s.mark(Taints, !local && (name == "" || s.Command == Prepare || s.Command == Declare))
	s.mark(ChangesSettings, local)
	if name != "" {
		s.change(SettingChange{Name: name, Reset: call.args[1].key == "null", Local: local})
	}
}

// transactionSettings last for one transaction, however they are set.
var transactionSettings = []string{"transaction_isolation", "transaction_read_only", "transaction_deferrable"}

func (s *statementState) change(c SettingChange) {
	s.mark(Taints, c.Name == "seed")
	c.Local = c.Local || slices.Contains(transactionSettings, c.Name)
	s.Settings = append(s.Settings, c)
}

// foldSetting folds a setting's name, which ignores case even when quoted.
func foldSetting(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		folded[i] = lower(c)
	}
	return cmp.Or(renamedSettings[string(folded)], string(folded))
}

// renamedSettings is the old names that a server still takes.
var renamedSettings = map[string]string{"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}
