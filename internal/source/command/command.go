// Package command parses the statements that manage sources. It does no I/O.
package command

import "github.com/pgshunt/pgshunt/router"

// Command is one parsed statement.
type Command interface {
	// Tag is the statement's completion tag.
	Tag() string
}

// Name is a table's name. Schema is empty if the statement gave none.
type Name struct{ Schema, Table string }

// String returns the name as SQL.
func (n Name) String() string {
	if n.Schema == "" {
		return router.QuoteIdent(n.Table)
	}
	return router.QuoteIdent(n.Schema) + "." + router.QuoteIdent(n.Table)
}

// Matches reports whether n could stand for the qualified name full.
func (n Name) Matches(full Name) bool {
	return n.Table == full.Table && (n.Schema == "" || n.Schema == full.Schema)
}

// Column names a column of an upstream table.
type Column struct {
	Table Name
	Name  string
}

// String returns the name as SQL.
func (c Column) String() string { return c.Table.String() + "." + router.QuoteIdent(c.Name) }

// ColumnRules lists the columns that are not copied as they are.
type ColumnRules struct {
	Text    []Column
	Exclude []Column
}

// Table chooses an upstream table. As is zero if the table keeps its name.
type Table struct{ Name, As Name }

// Selection chooses tables from a publication. Exactly one of All, Schemas and
// Tables is set.
type Selection struct {
	All     bool
	Schemas []string
	Tables  []Table
	ColumnRules
}

// Endpoint says where a database is and who logs in to it.
type Endpoint struct {
	Host     string
	Port     uint16
	User     string
	Database string
	SSLMode  string
}

// CreateConnection is CREATE CONNECTION … TO POSTGRES.
type CreateConnection struct {
	Name                   string
	OrReplace, IfNotExists bool
	Endpoint
	Password string
}

// DropConnection is DROP CONNECTION.
type DropConnection struct {
	Name     string
	IfExists bool
}

// CreateSource is CREATE SOURCE … FROM POSTGRES.
type CreateSource struct {
	Name                    string
	IfNotExists             bool
	Connection, Publication string
	Selection
}

// AddTables is ALTER SOURCE … ADD TABLE.
type AddTables struct {
	Source string
	Selection
}

// DropTables is ALTER SOURCE … DROP TABLE.
type DropTables struct {
	Source  string
	Tables  []Name
	Cascade bool
}

// RefreshTables is ALTER SOURCE … REFRESH TABLE.
type RefreshTables struct {
	Source string
	Tables []Name
	ColumnRules
}

// DropSource is DROP SOURCE.
type DropSource struct {
	Name              string
	IfExists, Cascade bool
}

// ShowSources is SHOW SOURCES.
type ShowSources struct{}

// ShowSubsources is SHOW SUBSOURCES ON.
type ShowSubsources struct{ Source string }

// Tag implements Command.
func (CreateConnection) Tag() string { return "CREATE CONNECTION" }

// Tag implements Command.
func (DropConnection) Tag() string { return "DROP CONNECTION" }

// Tag implements Command.
func (CreateSource) Tag() string { return "CREATE SOURCE" }

// Tag implements Command.
func (AddTables) Tag() string { return "ALTER SOURCE" }

// Tag implements Command.
func (DropTables) Tag() string { return "ALTER SOURCE" }

// Tag implements Command.
func (RefreshTables) Tag() string { return "ALTER SOURCE" }

// Tag implements Command.
func (DropSource) Tag() string { return "DROP SOURCE" }

// Tag implements Command.
func (ShowSources) Tag() string { return "SHOW" }

// Tag implements Command.
func (ShowSubsources) Tag() string { return "SHOW" }
