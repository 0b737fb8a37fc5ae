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
		if node, pos = node.follow(sql, pos); node == nil {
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

// skipBlank returns the offset of the first token at or after pos. It is kept
// small enough to be inlined.
func skipBlank(sql []byte, pos int) int {
	if pos < len(sql) && sql[pos] >= 'A' {
		return pos
	}
	return skipSpaceAndComments(sql, pos)
}

func skipSpaceAndComments(sql []byte, pos int) int {
	for pos < len(sql) && classes[sql[pos]]&space != 0 {
		pos++
	}
	if pos == len(sql) || sql[pos] != '-' && sql[pos] != '/' {
		return pos
	}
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
	// A text starts with the word's first eight bytes if its own, under mask,
	// equal head. The mask leaves out the bit that gives a letter its case.
	head, mask uint64
	word       string
	to         *commandNode
}

// follow returns the node that the token at pos leads to, or nil, and the offset
// just past that token.
func (n *commandNode) follow(sql []byte, pos int) (to *commandNode, end int) {
	block := load64(sql, pos)
	edges := n.edges[block%32]
	for i := range edges {
		edge := &edges[i]
		end := pos + len(edge.word)
		switch {
		case block&edge.mask != edge.head, end > len(sql):
		case end < len(sql) && classes[sql[end]]&classes[sql[pos]]&wordPart != 0: // a longer word
		case len(edge.word) <= 8 || equalFold(sql[pos:end], edge.word):
			return edge.to, end
		}
	}
	return nil, pos
}

func (n *commandNode) link(word string, to *commandNode) {
	edge := commandEdge{head: load64([]byte(word), 0), word: word, to: to}
	for i, c := range []byte(word[:min(len(word), 8)]) {
		edge.mask |= uint64(^(c ^ lower(c))) << (8 * i)
	}
	n.leaf = false
	n.edges[word[0]%32] = append(n.edges[word[0]%32], edge)
}

// descend returns the node at the end of phrase, adding those it lacks.
func (n *commandNode) descend(phrase string) *commandNode {
	for word := range strings.FieldsSeq(phrase) {
		next, _ := n.follow([]byte(word), 0)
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
