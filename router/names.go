package router

import (
	"slices"
	"unicode/utf8"
)

// maxNames bounds the names gathered for a plain read. The server allows 1,664
// output columns, and each may come with an alias.
const maxNames = 4096

type nameUse uint8

const (
	usedBare nameUse = 1 << iota
	usedAsCall
)

// gatherIdentifier adds the previous token to the names, with any operators
// that it stands for.
func (a *Analyzer) gatherIdentifier(paren bool) {
	s := &a.current
	t := s.prev.term
	isKeyword := s.prev.key != ""
	if isKeyword {
		for _, operator := range t.operators {
			a.addName([]byte(operator), usedBare)
		}
	}
	switch {
	case isKeyword && t.reserved:
	case paren && (!isKeyword || !t.syntax) && !s.namesAliasOrType():
		a.addName(a.name, usedAsCall)
	default:
		a.addName(a.name, usedBare)
	}
}

// namesAliasOrType reports whether the previous identifier stands where a
// parenthesis after it can only open a column list or a type modifier.
func (s *statementState) namesAliasOrType() bool {
	return s.beforePrev.is("as", "::", "with", "recursive", "ordinality") ||
		s.beforePrev.key == ")" && !s.callsAfterParen ||
		s.inWithList && s.depth == s.topDepth
}

func (a *Analyzer) operator(token *Token) {
	switch {
	case !a.gathering():
	case token.Is("!="):
		a.addName([]byte("<>"), usedBare)
	default:
		a.addName(token.Text, usedBare)
	}
}

// gathering reports whether the text may yet be a plain read.
func (a *Analyzer) gathering() bool {
	return a.current.Command == Select && a.current.Effects == 0 && len(a.result.Statements) == 0
}

func (a *Analyzer) addName(name []byte, use nameUse) {
	uses := a.seen[string(name)]
	if uses&use != 0 {
		return
	}
	if len(a.result.Names) == maxNames {
		a.current.Effects |= Writes
		return
	}
	if a.seen == nil {
		a.seen = make(map[string]nameUse)
	}
	text := string(name)
	a.seen[text] = uses | use
	foreign := a.encoding != UTF8 && slices.ContainsFunc(name, func(c byte) bool { return c >= utf8.RuneSelf })
	a.result.Names = append(a.result.Names, Name{Text: text, Call: use == usedAsCall, Foreign: foreign})
}
