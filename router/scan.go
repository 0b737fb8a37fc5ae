package router

import (
	"maps"
	"slices"
	"strings"
)

// Scan names the first statement in sql from its leading keywords. It skips
// white space, comments, empty statements and opening parentheses, and words
// that only qualify a command: CREATE OR REPLACE TEMP VIEW is [CreateView].
//
// A prefix cannot show what follows a WITH list, so Scan calls every such
// statement [Select]; [Analyze] tells them apart. Scan does not allocate.
func Scan(sql []byte) Command {
	command := Empty
	pos := skipBlank(sql, 0)
	for pos < len(sql) && (sql[pos] == '(' || sql[pos] == ';' && command == Empty) {
		if sql[pos] == '(' {
			command = Unknown
		}
		pos = skipBlank(sql, pos+1)
	}
	if pos == len(sql) {
		return command
	}

	command = Unknown
	for node := commandTree; pos < len(sql); pos = skipBlank(sql, pos) {
		start := pos
		for pos < len(sql) && classes[sql[pos]]&wordPart != 0 {
			pos++
		}
		pos = max(pos, start+1)
		if node = node.follow(sql[start:pos]); node == nil {
			break
		}
		if node.command != Unknown {
			command = node.command
		}
		if node.leaf {
			break
		}
	}
	return command
}

// skipBlank returns the offset of the first token at or after pos.
func skipBlank(sql []byte, pos int) int {
	for ; pos < len(sql); pos++ {
		if c := sql[pos]; classes[c]&space == 0 {
			if c == '-' || c == '/' {
				return skipComments(sql, pos)
			}
			break
		}
	}
	return pos
}

func skipComments(sql []byte, pos int) int {
	l := Lexer{src: sql, pos: pos, limit: len(sql)}
	for l.open() {
		if l.kind != comment || !l.advance() || l.kind != comment {
			return l.start
		}
	}
	return len(sql)
}

// A commandNode is a place in the tree of leading keywords. A statement is the
// last command met on the way down.
type commandNode struct {
	command Command // Unknown part of the way through a name
	leaf    bool
	// edges is indexed by the low bits of a word's first byte, which are the
	// same in either letter case.
	edges [32][]commandEdge
}

type commandEdge struct {
	word string
	to   *commandNode
}

// follow returns the node that word leads to, or nil.
func (n *commandNode) follow(word []byte) *commandNode {
	for _, edge := range n.edges[word[0]%32] {
		if equalFold(word, edge.word) {
			return edge.to
		}
	}
	return nil
}

func (n *commandNode) link(word string, to *commandNode) {
	n.leaf = false
	n.edges[word[0]%32] = append(n.edges[word[0]%32], commandEdge{word, to})
}

// descend returns the node at the end of phrase, adding those it lacks.
func (n *commandNode) descend(phrase string) *commandNode {
	for word := range strings.FieldsSeq(phrase) {
		next := n.follow([]byte(word))
		if next == nil {
			next = &commandNode{leaf: true}
			n.link(word, next)
		}
		n = next
	}
	return n
}

// synonyms are the other spellings of commands.
var synonyms = map[string]Command{
	"WITH": Select, "VALUES": Select, "TABLE": Select,
	"START TRANSACTION": Begin, "END": Commit, "ABORT": Rollback,
	"ROLLBACK WORK TO": RollbackTo, "ROLLBACK TRANSACTION TO": RollbackTo,
	"ANALYSE":     Analyse,
	"CREATE USER": CreateRole, "ALTER USER": AlterRole, "DROP USER": DropRole,
	"CREATE GROUP": CreateRole, "ALTER GROUP": AlterRole, "DROP GROUP": DropRole,
}

// lookalikes settle the phrases in which a keyword may be an object's name.
var lookalikes = map[string]Command{
	"PREPARE TRANSACTION AS": Prepare, "PREPARE TRANSACTION (": Prepare,
	"CREATE USER MAPPING": CreateRole, "CREATE USER MAPPING FOR": CreateUserMapping, "CREATE USER MAPPING IF": CreateUserMapping,
	"ALTER USER MAPPING": AlterRole, "ALTER USER MAPPING FOR": AlterUserMapping,
	"DROP USER MAPPING": DropRole, "DROP USER MAPPING FOR": DropUserMapping, "DROP USER MAPPING IF": DropUserMapping,
}

// qualifiers are the words that may stand between a verb and its object.
var qualifiers = map[string]string{
	"CREATE": "OR REPLACE GLOBAL LOCAL TEMP TEMPORARY UNLOGGED RECURSIVE UNIQUE TRUSTED PROCEDURAL CONSTRAINT DEFAULT",
	"ALTER":  "PROCEDURAL",
	"DROP":   "PROCEDURAL",
}

var commandTree = buildCommandTree()

func buildCommandTree() *commandNode {
	root := new(commandNode)
	// The commonest commands come first in the list, and so among the edges.
	for c := Select; c < NumCommands; c++ {
		root.descend(commandNames[c]).command = c
	}
	for _, phrases := range []map[string]Command{synonyms, lookalikes} {
		for _, phrase := range slices.Sorted(maps.Keys(phrases)) {
			root.descend(phrase).command = phrases[phrase]
		}
	}
	for verb, words := range qualifiers {
		node := root.descend(verb)
		for word := range strings.FieldsSeq(words) {
			node.link(word, node)
		}
	}
	return root
}
