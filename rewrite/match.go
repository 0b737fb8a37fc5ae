package rewrite

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// A ruleSet finds the first rule that matches a statement. It files rules under
// the text before their patterns' wildcards, so other names' rules cost nothing.
type ruleSet struct {
	rules []*rule
	// byPrefix holds indexes of rules, in order. A rule with no names is under "".
	byPrefix      map[string][]int
	longestPrefix int
}

func (s *ruleSet) add(r *rule) {
	if s.byPrefix == nil {
		s.byPrefix = make(map[string][]int)
	}
	file := func(prefix string) {
		s.byPrefix[prefix], s.longestPrefix = append(s.byPrefix[prefix], len(s.rules)), max(s.longestPrefix, len(prefix))
	}
	if len(r.patterns) == 0 {
		file("")
	}
	for _, pattern := range r.patterns {
		file(pattern.prefix)
	}
	s.rules = append(s.rules, r)
}

// match returns nil if no rule matches.
func (s *ruleSet) match(head *statement, req *Request) *rule {
	first := len(s.rules)
	try := func(prefix string, names []objectName) {
		for _, i := range s.byPrefix[prefix] {
			if i >= first {
				break
			}
			if r := s.rules[i]; r.covers(head, req) && r.matchesAny(names) {
				first = i
			}
		}
	}
	try("", head.names)
	for i, name := range head.names {
		for _, text := range []string{string(name.object), qualified(name)} {
			for n := range min(len(text), s.longestPrefix) {
				try(text[:n+1], head.names[i:i+1])
			}
		}
	}
	if first == len(s.rules) {
		return nil
	}
	return s.rules[first]
}

func (r *rule) covers(head *statement, req *Request) bool {
	allows := func(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }
	return r.Commands.Has(head.command) && allows(r.Users, req.User) && allows(r.Databases, req.Database) && allows(r.Servers, req.Server)
}

func (r *rule) matchesAny(names []objectName) bool {
	for _, pattern := range r.patterns {
		if slices.ContainsFunc(names, pattern.matches) {
			return true
		}
	}
	return len(r.patterns) == 0
}

type namePattern struct {
	// prefix is the glob up to its first wildcard.
	glob, prefix string
	qualified    bool
}

func compilePattern(text string) (namePattern, error) {
	p := namePattern{glob: hideSlashes(text), prefix: text, qualified: strings.Contains(text, ".")}
	if i := strings.IndexAny(text, `*?[\`); i >= 0 {
		p.prefix = text[:i]
	}
	_, err := path.Match(p.glob, "")
	return p, err
}

// hideSlashes is for path.Match, to which a slash is special.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }

func qualified(name objectName) string {
	return cmp.Or(string(name.schema), "public") + "." + string(name.object)
}

func (p namePattern) matches(name objectName) bool {
	text := string(name.object)
	if p.qualified {
		text = qualified(name)
	}
	ok, _ := path.Match(p.glob, hideSlashes(text)) // the glob has been checked
	return ok
}
