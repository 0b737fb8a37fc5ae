package router

import (
	"fmt"
	"slices"
	"strings"
)

// A Command is a kind of statement, named by its leading keywords. Synonyms
// share one: END is [Commit], CREATE USER is [CreateRole], and VALUES, TABLE
// and WITH are [Select].
type Command uint8

// String returns the command's keywords, such as "CREATE TABLE".
func (c Command) String() string {
	if c >= NumCommands {
		return fmt.Sprintf("Command(%d)", uint8(c))
	}
	return commandNames[c]
}

// FollowsClient reports whether c acts on the client's transaction or session,
// and so runs wherever the client is rather than being routed.
func (c Command) FollowsClient() bool { return c == Empty || Begin <= c && c <= Close }

// IsDDL reports whether c may change the catalog. It cannot speak for what a
// function or procedure does.
func (c Command) IsDDL() bool { return c >= Do }

func (c Command) isDrop() bool { return c >= DropAccessMethod }

// A CommandSet is a set of commands. The zero value is empty.
type CommandSet struct {
	bits [(NumCommands + 63) / 64]uint64
}

// NewCommandSet returns the set of the given commands.
func NewCommandSet(commands ...Command) CommandSet {
	var s CommandSet
	for _, c := range commands {
		s.Add(c)
	}
	return s
}

// Has reports whether c is in the set.
func (s CommandSet) Has(c Command) bool {
	return c < NumCommands && s.bits[c/64]&(1<<(c%64)) != 0
}

// IsEmpty reports whether the set has no command.
func (s CommandSet) IsEmpty() bool { return s == CommandSet{} }

// Add puts c in the set.
func (s *CommandSet) Add(c Command) { s.bits[c/64] |= 1 << (c % 64) }

// AddAll puts every command of other in the set.
func (s *CommandSet) AddAll(other CommandSet) {
	for i, bits := range other.bits {
		s.bits[i] |= bits
	}
}

// ParseCommands returns the commands that a name in a configuration stands for,
// in any letter case. A command's name or synonym stands for that command
// alone. The first words of several names, such as CREATE, stand for them all.
func ParseCommands(name string) (CommandSet, error) {
	var set CommandSet
	phrase := strings.Join(strings.Fields(strings.ToUpper(name)), " ")
	if i := slices.Index(commandNames[:], phrase); i >= int(Select) {
		set.Add(Command(i))
	} else if c, ok := synonyms[phrase]; ok {
		set.Add(c)
	} else {
		for c := Select; c < NumCommands; c++ {
			if strings.HasPrefix(commandNames[c], phrase+" ") {
				set.Add(c)
			}
		}
	}
	if !set.IsEmpty() {
		return set, nil
	}
	if meant := suggest(phrase); meant != "" {
		return set, fmt.Errorf("unknown command %q: did you mean %q?", name, meant)
	}
	return set, fmt.Errorf("unknown command %q: expected leading keywords such as SELECT, CREATE TABLE or CREATE", name)
}

// suggest returns the name that phrase was most likely meant to be, or "".
func suggest(phrase string) (best string) {
	if c := Scan([]byte(phrase)); c >= Select {
		best = c.String()
	}
	const maxTypos = 2
	least := min(maxTypos+1, len(phrase))
	for _, name := range commandNames[Select:] {
		verb, _, _ := strings.Cut(name, " ")
		for _, candidate := range []string{name, verb} {
			if d := editDistance(phrase, candidate); d < least {
				best, least = candidate, d
			}
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
