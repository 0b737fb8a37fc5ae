package router

import "strings"

// An Analysis is what one pass over its tokens shows of a text. It errs towards
// finding an effect: a function that is named counts as called.
type Analysis struct {
	// Statements lists the statements that are not empty.
	Statements []Statement
	// Names lists, for a plain read only, the distinct identifiers and
	// operators that may refer to something in the catalog.
	Names []Name
	// Effects is the union of the statements' effects.
	Effects Effects
	// ByShape reports that no literal's value played a part, so the analysis
	// holds, offsets apart, for every text with the same shape.
	ByShape bool
}

// PlainRead reports whether the text is one query that, going by its words,
// only reads. Whether its Names hide anything is a question for the catalog.
func (a *Analysis) PlainRead() bool {
	return len(a.Statements) == 1 && a.Statements[0].Command == Select && a.Effects == 0
}

// A Statement is one statement of a text.
type Statement struct {
	// Command is what [Scan] would give, except that a WITH list is looked
	// through to the verb after it, and a malformed DEALLOCATE is Unknown.
	Command Command
	Effects Effects
	// Start and End are the offsets of the start of the first token and the end
	// of the last. The closing semicolon is left out.
	Start, End int
	// Settings lists the settings changed by SET, RESET, DISCARD or set_config.
	Settings []SettingChange
	// Prepared is the statement named by PREPARE, DEALLOCATE or any form of
	// EXECUTE. It is empty for DEALLOCATE ALL.
	Prepared string
}

// A SettingChange is a change to a run-time setting.
type SettingChange struct {
	// Name is in lower case. It is empty for RESET ALL and DISCARD ALL.
	Name string
	// Reset reports that the setting goes back to its start-up value.
	Reset bool
	// Local reports that the change is sure to end with the transaction.
	Local bool
}

// A Name is an identifier, without its schema, or an operator.
type Name struct {
	Text string
	// Call reports that the name is used as a function. It is false for a
	// keyword such as OVER that is more often syntax, even where it is a call.
	Call bool
	// Foreign reports that Text is not ASCII and that the client's encoding is
	// not UTF-8, so that the catalog may spell the name otherwise.
	Foreign bool
}

// Effects is a set of things a statement may do besides reading.
type Effects uint32

const (
	// Writes marks everything but a query that only reads, SHOW, and the
	// commands that follow the client.
	Writes Effects = 1 << iota
	// ChangesSettings marks a statement with Settings, or with a local
	// set_config of a computed name.
	ChangesSettings
	// Listens marks LISTEN.
	Listens
	// CreatesTemp marks TEMP creation, and any mention of pg_temp.
	CreatesTemp
	// TakesAdvisoryLock marks a session-level advisory lock.
	TakesAdvisoryLock
	// HoldsCursor marks DECLARE ... WITH HOLD.
	HoldsCursor
	// Prepares marks PREPARE, but not PREPARE TRANSACTION.
	Prepares
	// Releases marks what may end one of the five states above.
	Releases
	// Taints marks a change to the session that cannot be followed: DO, LOAD,
	// a random seed, a dblink connection, UPDATE pg_settings, or a lasting
	// set_config that has a computed name or is put off by PREPARE or DECLARE.
	Taints
	// ReadsSequence marks currval and lastval.
	ReadsSequence
	// ListsPrepared marks pg_prepared_statements.
	ListsPrepared
	// SeesSession marks a look at the server process, or at whether its
	// transactions are read-only.
	SeesSession
	// PlainBegin marks a BEGIN that the server's grammar is sure to accept.
	PlainBegin
	// ReadOnlyBegin marks a PlainBegin that a standby would accept too: it is
	// READ ONLY and not SERIALIZABLE.
	ReadOnlyBegin
	// CopiesIn marks COPY ... FROM STDIN.
	CopiesIn
	// SetsPassword marks the form of ALTER ROLE that gives a password, which
	// cannot also change the role's default settings.
	SetsPassword
	// MakesTable marks what may make a table without being DDL: SELECT INTO, and
	// EXPLAIN of a CREATE.
	MakesTable
)

var effectNames = strings.Fields(`Writes ChangesSettings Listens CreatesTemp
	TakesAdvisoryLock HoldsCursor Prepares Releases Taints ReadsSequence
	ListsPrepared SeesSession PlainBegin ReadOnlyBegin CopiesIn SetsPassword MakesTable`)

// String returns the effects' names joined by "|", or "none".
func (e Effects) String() string {
	if e == 0 {
		return "none"
	}
	var names []string
	for i, name := range effectNames {
		if e&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

// effects returns what every statement of the command does.
func (c Command) effects() Effects {
	switch {
	case c == Discard, c == Close, c == Deallocate:
		return Releases
	case c == Select, c == Show, c.FollowsClient():
		return 0
	case c == Listen:
		return Writes | Listens
	case c == Prepare:
		return Writes | Prepares
	case c == Unlisten, c.isDrop():
		return Writes | Releases
	case c == Do, c == Load:
		return Writes | Taints
	}
	return Writes
}
