package router

import "slices"

// Analyze reads the whole of sql. The result does not refer to sql.
func Analyze(sql []byte, d Dialect) *Analysis {
	a := Analyzer{encoding: d.Encoding}
	var token Token
	for l := NewLexer(sql, d); l.read(&token); {
		// See no more than a stream would, so that the two always agree.
		token.Text = token.Text[:min(len(token.Text), MaxStreamText)]
		a.take(&token)
	}
	return a.conclude()
}

// An Analyzer analyses text that arrives in chunks, without keeping it. The
// result is that of [Analyze], wherever the chunks are split.
type Analyzer struct {
	stream   *Stream
	encoding Encoding
	result   Analysis
	// byValue is set once the value of a literal has mattered.
	byValue bool

	current statementState
	name    []byte             // the latest identifier
	seen    map[string]nameUse // the contents of result.Names
}

// A lexeme is what is remembered of a token.
type lexeme struct {
	// key is the punctuation, or the word if it is in the vocabulary and stands
	// where it could be a keyword.
	key  string
	term *term // of an identifier
	// unicode marks an identifier written U&"...".
	unicode bool
}

func (x lexeme) is(keys ...string) bool { return x.key != "" && slices.Contains(keys, x.key) }

// statementState is the analysis of the statement being read.
type statementState struct {
	Statement
	started bool
	node    *commandNode // nil once the command is settled
	head    head

	prev, beforePrev lexeme
	depth            int // of parentheses and brackets
	topDepth         int // at the first word
	calls            []settingCall

	inWithList     bool // between a leading WITH and the verb it belongs to
	inAtomicBody   bool // between BEGIN ATOMIC and its END
	inUpdateTarget bool // between UPDATE and SET
	sawQuery       bool // too late for EXECUTE to be a verb
	// A role or a setting may be called password, so ALTER ROLE is judged whole.
	sawPassword, sawSetOrRename bool
	// callsAfterParen is set by DISTINCT ON (...) and OPERATOR(...), the only
	// places where a call can come straight after a closing parenthesis.
	callsAfterParen bool
}

// NewAnalyzer returns an analyzer at the start of a text.
func NewAnalyzer(d Dialect) *Analyzer { return &Analyzer{stream: NewStream(d), encoding: d.Encoding} }

// Write takes the next chunk of the text.
func (a *Analyzer) Write(chunk []byte) { a.stream.Write(chunk, a.emit) }

// Finish ends the text and returns its analysis. The analyzer is then spent.
func (a *Analyzer) Finish() *Analysis {
	a.stream.Finish(a.emit)
	return a.conclude()
}

func (a *Analyzer) emit(token Token) { a.take(&token) }

func (a *Analyzer) conclude() *Analysis {
	a.endStatement()
	result := a.result // a copy, so that a cache of results does not keep analyzers
	result.ByShape = !a.byValue
	if !result.PlainRead() {
		result.Names = nil
	}
	return &result
}

func (a *Analyzer) take(token *Token) {
	s := &a.current
	if token.Kind == Punct && token.Text[0] == ';' && s.depth == 0 && !s.inAtomicBody {
		a.endStatement()
		return
	}
	if !s.started {
		s.started, s.Start, s.node = true, token.Start, commandTree
	}
	s.End = token.End

	if s.prev.term != nil {
		a.endIdentifier(token.Kind == Punct && token.Text[0] == '(')
	}
	next := a.lexeme(token)
	if s.node != nil {
		s.matchCommand(token, next)
	}
	if s.node != nil || s.Command.hasHead() {
		s.head.add(token)
	}
	if len(s.calls) > 0 {
		a.callArgument(token, next)
	}
	if s.Prepared == "" && s.prev.key == "execute" && token.IsIdent() && s.executesPrepared() {
		s.Prepared = string(a.name)
	}

	switch token.Kind {
	case Word:
		s.keyword(next.key)
	case Punct:
		s.punctuation(next.key)
	case Operator:
		a.operator(token)
	case Unterminated:
		s.Effects, a.byValue = s.Effects|Writes, true
	case Unreadable:
		s.Effects, a.byValue = s.Effects|Writes|Taints, true
	default:
	}
	s.beforePrev, s.prev = s.prev, next
}

func (a *Analyzer) lexeme(token *Token) lexeme {
	var x lexeme
	switch {
	case token.Kind == Word || token.Kind == QuotedIdent:
		a.name = token.appendName(a.name[:0])
		x.term = lookUp(a.name)
		x.unicode = token.Kind == QuotedIdent && token.Text[0] != '"'
		if token.Kind == Word && a.current.prev.key != "." {
			x.key = x.term.text
		}
	case token.Kind == Punct && len(token.Text) == 1:
		x.key = string(token.Text[:1])
	case token.Kind == Punct:
		x.key = "::"
	}
	return x
}

// matchCommand takes one step down the tree that Scan walks.
func (s *statementState) matchCommand(token *Token, x lexeme) {
	if s.node == commandTree {
		if x.key == "(" {
			return
		}
		s.topDepth, s.inWithList = s.depth, x.key == "with"
	}
	if s.node, _ = s.node.follow(token.Text, 0); s.node == nil {
		return
	}
	if s.node.command != Unknown {
		s.Command = s.node.command
	}
	if s.node.leaf {
		s.node = nil
	}
}

func (s *statementState) punctuation(key string) {
	switch key {
	case "(", "[":
		s.depth++
	case ")", "]":
		if s.depth == 0 {
			s.Effects |= Writes
		}
		s.depth = max(s.depth-1, 0)
	case ";":
		s.Effects |= Writes
	}
}

// keyword applies the rules that a word triggers, given the two tokens before.
func (s *statementState) keyword(key string) {
	switch key {
	case "select", "values", "table":
		s.sawQuery = s.sawQuery || key != "table"
		s.inWithList = s.inWithList && s.depth > s.topDepth
	case "insert", "update", "delete", "merge":
		s.dataChange(key)
	case "into":
		s.Effects |= Writes
		s.mark(MakesTable, !s.Command.IsDDL() && !s.prev.is("insert", "merge"))
	case "create":
		s.mark(MakesTable, s.Command == Explain)
	case "share", "key", "no":
		s.mark(Writes, s.prev.key == "for")
	case "order", "limit", "offset", "fetch":
		// The query after the list was in parentheses, so its verb went unseen.
		s.inWithList = s.inWithList && s.depth > s.topDepth
	case "set", "reset", "rename":
		s.inUpdateTarget, s.sawSetOrRename = s.inUpdateTarget && key != "set", true
	case "password":
		s.sawPassword = s.sawPassword || !s.beforePrev.is("alter")
	case "temp", "temporary":
		s.mark(CreatesTemp, s.prev.is("create", "replace", "local", "global") ||
			s.prev.key == "into" && !s.beforePrev.is("insert", "merge"))
	case "hold":
		s.mark(HoldsCursor, s.Command == Declare && s.prev.key == "with")
	case "stdin", "stdout": // the grammar takes either
		s.mark(CopiesIn, s.Command == Copy && s.depth == 0 && s.prev.key == "from")
	case "atomic":
		if (s.Command == CreateFunction || s.Command == CreateProcedure) && s.depth == 0 && s.prev.key == "begin" {
			s.inAtomicBody = true
		}
	case "end":
		// Every statement of a body ends in a semicolon, so this END is neither
		// a CASE's nor a column label.
		if s.depth == 0 && (s.prev.key == ";" || s.prev.key == "atomic" && s.beforePrev.key == "begin") {
			s.inAtomicBody = false
		}
	case "on", "operator":
		s.callsAfterParen = s.callsAfterParen || key == "operator" || s.prev.key == "distinct"
	case "uescape":
		s.mark(Writes|Taints, s.prev.unicode) // the name was not what it seemed
	}
}

func (s *statementState) mark(e Effects, when bool) {
	if when {
		s.Effects |= e
	}
}

// dataChange handles INSERT, UPDATE, DELETE and MERGE. None is reserved, but a
// column of such a name only costs its query a trip to the primary.
func (s *statementState) dataChange(verb string) {
	s.Effects |= Writes
	s.sawQuery = true
	s.inUpdateTarget = verb == "update" && !s.prev.is("for", "key")
	if s.inWithList && s.depth == s.topDepth && !s.prev.is("with", "recursive", ",") {
		s.inWithList, s.Command = false, Scan([]byte(verb))
	}
}

// executesPrepared reports whether the EXECUTE just read is a verb.
func (s *statementState) executesPrepared() bool {
	if s.sawQuery || s.depth > 0 {
		return false
	}
	return s.Command == Execute ||
		s.Command == CreateTable && s.beforePrev.key == "as" ||
		s.Command == Explain && s.beforePrev.is("explain", "analyze", "analyse", "verbose", ")", "as")
}

// endIdentifier deals with the previous token, an identifier, now that it is
// known whether a parenthesis follows.
func (a *Analyzer) endIdentifier(paren bool) {
	s := &a.current
	t := s.prev.term
	s.Effects |= t.named
	s.mark(Taints, t.text == "pg_settings" && s.inUpdateTarget)
	qualified := s.beforePrev.key == "."
	s.mark(t.called, paren || qualified) // x.f is another way to write f(x)
	if paren && (t.text == "set_config" || t.text == "current_setting") {
		a.openCall(t.text == "set_config")
	} else {
		s.mark(SeesSession, qualified && t.text == "current_setting")
	}
	if a.gathering() {
		a.gatherIdentifier(paren)
	}
}

func (a *Analyzer) endStatement() {
	s := &a.current
	if !s.started {
		return
	}
	if s.prev.term != nil {
		a.endIdentifier(false)
	}
	s.readHead()
	s.Effects |= s.Command.effects()
	s.mark(Writes, s.depth > 0)
	s.mark(ChangesSettings, len(s.Settings) > 0)
	s.mark(SetsPassword, s.Command == AlterRole && s.sawPassword && !s.sawSetOrRename)
	a.result.Effects |= s.Effects
	a.result.Statements = append(a.result.Statements, s.Statement)
	*s = statementState{head: head{items: s.head.items[:0]}}
}
