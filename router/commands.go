package router

// The commands of PostgreSQL, of the streaming engines that speak its protocol,
// and of the proxy. Their values may change between releases.
const (
	// Unknown is any text that starts with no known command.
	Unknown Command = iota
	// Empty is text with only white space, comments and semicolons.
	Empty

	// Commands that are routed and leave the catalog alone. The last five are
	// the proxy's own.

	Select
	Insert
	Update
	Delete
	Merge
	Copy
	Call
	Explain
	Show
	Truncate
	Lock
	Analyse // ANALYZE, spelled apart from the function [Analyze]
	Vacuum
	Cluster
	Reindex
	Checkpoint
	RefreshMaterializedView
	Declare
	Prepare
	Execute
	Listen
	Unlisten
	Notify
	Load
	CommitPrepared
	RollbackPrepared
	Describe
	ExplainRewrite
	Pause
	Resume
	Reload
	Kill

	// Commands that follow the client.

	Begin
	Commit
	Rollback
	Savepoint
	Release
	RollbackTo
	PrepareTransaction
	Set
	Reset
	Discard
	Deallocate
	Fetch
	Move
	Close

	// Commands that may change the catalog.

	Do
	Comment
	Grant
	Revoke
	SecurityLabel
	ReassignOwned
	ImportForeignSchema
	CreateAccessMethod
	CreateAggregate
	CreateCast
	CreateCollation
	CreateConnection
	CreateConversion
	CreateDatabase
	CreateDomain
	CreateEventTrigger
	CreateExtension
	CreateForeignDataWrapper
	CreateForeignTable
	CreateFunction
	CreateIndex
	CreateLanguage
	CreateMaterializedView
	CreateOperator
	CreateOperatorClass
	CreateOperatorFamily
	CreatePolicy
	CreateProcedure
	CreatePublication
	CreateRole
	CreateRule
	CreateSchema
	CreateSecret
	CreateSequence
	CreateServer
	CreateSink
	CreateSource
	CreateStatistics
	CreateSubscription
	CreateTable
	CreateTablespace
	CreateTextSearchConfiguration
	CreateTextSearchDictionary
	CreateTextSearchParser
	CreateTextSearchTemplate
	CreateTopic
	CreateTransform
	CreateTrigger
	CreateType
	CreateUserMapping
	CreateView
	AlterAggregate
	AlterCollation
	AlterConnection
	AlterConversion
	AlterDatabase
	AlterDefaultPrivileges
	AlterDomain
	AlterEventTrigger
	AlterExtension
	AlterForeignDataWrapper
	AlterForeignTable
	AlterFunction
	AlterIndex
	AlterLanguage
	AlterLargeObject
	AlterMaterializedView
	AlterOperator
	AlterOperatorClass
	AlterOperatorFamily
	AlterPolicy
	AlterProcedure
	AlterPublication
	AlterRole
	AlterRoutine
	AlterRule
	AlterSchema
	AlterSecret
	AlterSequence
	AlterServer
	AlterSink
	AlterSource
	AlterStatistics
	AlterSubscription
	AlterSystem
	AlterTable
	AlterTablespace
	AlterTextSearchConfiguration
	AlterTextSearchDictionary
	AlterTextSearchParser
	AlterTextSearchTemplate
	AlterTopic
	AlterTrigger
	AlterType
	AlterUserMapping
	AlterView
	DropAccessMethod
	DropAggregate
	DropCast
	DropCollation
	DropConnection
	DropConversion
	DropDatabase
	DropDomain
	DropEventTrigger
	DropExtension
	DropForeignDataWrapper
	DropForeignTable
	DropFunction
	DropIndex
	DropLanguage
	DropMaterializedView
	DropOperator
	DropOperatorClass
	DropOperatorFamily
	DropOwned
	DropPolicy
	DropProcedure
	DropPublication
	DropRole
	DropRoutine
	DropRule
	DropSchema
	DropSecret
	DropSequence
	DropServer
	DropSink
	DropSource
	DropStatistics
	DropSubscription
	DropTable
	DropTablespace
	DropTextSearchConfiguration
	DropTextSearchDictionary
	DropTextSearchParser
	DropTextSearchTemplate
	DropTopic
	DropTransform
	DropTrigger
	DropType
	DropUserMapping
	DropView

	// NumCommands is one more than the highest Command.
	NumCommands = iota
)

var commandNames = [NumCommands]string{
	Unknown: "UNKNOWN",
	Empty:   "EMPTY",

	Select:                  "SELECT",
	Insert:                  "INSERT",
	Update:                  "UPDATE",
	Delete:                  "DELETE",
	Merge:                   "MERGE",
	Copy:                    "COPY",
	Call:                    "CALL",
	Explain:                 "EXPLAIN",
	Show:                    "SHOW",
	Truncate:                "TRUNCATE",
	Lock:                    "LOCK",
	Analyse:                 "ANALYZE",
	Vacuum:                  "VACUUM",
	Cluster:                 "CLUSTER",
	Reindex:                 "REINDEX",
	Checkpoint:              "CHECKPOINT",
	RefreshMaterializedView: "REFRESH MATERIALIZED VIEW",
	Declare:                 "DECLARE",
	Prepare:                 "PREPARE",
	Execute:                 "EXECUTE",
	Listen:                  "LISTEN",
	Unlisten:                "UNLISTEN",
	Notify:                  "NOTIFY",
	Load:                    "LOAD",
	CommitPrepared:          "COMMIT PREPARED",
	RollbackPrepared:        "ROLLBACK PREPARED",
	Describe:                "DESCRIBE",
	ExplainRewrite:          "EXPLAIN REWRITE",
	Pause:                   "PAUSE",
	Resume:                  "RESUME",
	Reload:                  "RELOAD",
	Kill:                    "KILL",

	Begin:              "BEGIN",
	Commit:             "COMMIT",
	Rollback:           "ROLLBACK",
	Savepoint:          "SAVEPOINT",
	Release:            "RELEASE",
	RollbackTo:         "ROLLBACK TO",
	PrepareTransaction: "PREPARE TRANSACTION",
	Set:                "SET",
	Reset:              "RESET",
	Discard:            "DISCARD",
	Deallocate:         "DEALLOCATE",
	Fetch:              "FETCH",
	Move:               "MOVE",
	Close:              "CLOSE",

	Do:                            "DO",
	Comment:                       "COMMENT",
	Grant:                         "GRANT",
	Revoke:                        "REVOKE",
	SecurityLabel:                 "SECURITY LABEL",
	ReassignOwned:                 "REASSIGN OWNED",
	ImportForeignSchema:           "IMPORT FOREIGN SCHEMA",
	CreateAccessMethod:            "CREATE ACCESS METHOD",
	CreateAggregate:               "CREATE AGGREGATE",
	CreateCast:                    "CREATE CAST",
	CreateCollation:               "CREATE COLLATION",
	CreateConnection:              "CREATE CONNECTION",
	CreateConversion:              "CREATE CONVERSION",
	CreateDatabase:                "CREATE DATABASE",
	CreateDomain:                  "CREATE DOMAIN",
	CreateEventTrigger:            "CREATE EVENT TRIGGER",
	CreateExtension:               "CREATE EXTENSION",
	CreateForeignDataWrapper:      "CREATE FOREIGN DATA WRAPPER",
	CreateForeignTable:            "CREATE FOREIGN TABLE",
	CreateFunction:                "CREATE FUNCTION",
	CreateIndex:                   "CREATE INDEX",
	CreateLanguage:                "CREATE LANGUAGE",
	CreateMaterializedView:        "CREATE MATERIALIZED VIEW",
	CreateOperator:                "CREATE OPERATOR",
	CreateOperatorClass:           "CREATE OPERATOR CLASS",
	CreateOperatorFamily:          "CREATE OPERATOR FAMILY",
	CreatePolicy:                  "CREATE POLICY",
	CreateProcedure:               "CREATE PROCEDURE",
	CreatePublication:             "CREATE PUBLICATION",
	CreateRole:                    "CREATE ROLE",
	CreateRule:                    "CREATE RULE",
	CreateSchema:                  "CREATE SCHEMA",
	CreateSecret:                  "CREATE SECRET",
	CreateSequence:                "CREATE SEQUENCE",
	CreateServer:                  "CREATE SERVER",
	CreateSink:                    "CREATE SINK",
	CreateSource:                  "CREATE SOURCE",
	CreateStatistics:              "CREATE STATISTICS",
	CreateSubscription:            "CREATE SUBSCRIPTION",
	CreateTable:                   "CREATE TABLE",
	CreateTablespace:              "CREATE TABLESPACE",
	CreateTextSearchConfiguration: "CREATE TEXT SEARCH CONFIGURATION",
	CreateTextSearchDictionary:    "CREATE TEXT SEARCH DICTIONARY",
	CreateTextSearchParser:        "CREATE TEXT SEARCH PARSER",
	CreateTextSearchTemplate:      "CREATE TEXT SEARCH TEMPLATE",
	CreateTopic:                   "CREATE TOPIC",
	CreateTransform:               "CREATE TRANSFORM",
	CreateTrigger:                 "CREATE TRIGGER",
	CreateType:                    "CREATE TYPE",
	CreateUserMapping:             "CREATE USER MAPPING",
	CreateView:                    "CREATE VIEW",
	AlterAggregate:                "ALTER AGGREGATE",
	AlterCollation:                "ALTER COLLATION",
	AlterConnection:               "ALTER CONNECTION",
	AlterConversion:               "ALTER CONVERSION",
	AlterDatabase:                 "ALTER DATABASE",
	AlterDefaultPrivileges:        "ALTER DEFAULT PRIVILEGES",
	AlterDomain:                   "ALTER DOMAIN",
	AlterEventTrigger:             "ALTER EVENT TRIGGER",
	AlterExtension:                "ALTER EXTENSION",
	AlterForeignDataWrapper:       "ALTER FOREIGN DATA WRAPPER",
	AlterForeignTable:             "ALTER FOREIGN TABLE",
	AlterFunction:                 "ALTER FUNCTION",
	AlterIndex:                    "ALTER INDEX",
	AlterLanguage:                 "ALTER LANGUAGE",
	AlterLargeObject:              "ALTER LARGE OBJECT",
	AlterMaterializedView:         "ALTER MATERIALIZED VIEW",
	AlterOperator:                 "ALTER OPERATOR",
	AlterOperatorClass:            "ALTER OPERATOR CLASS",
	AlterOperatorFamily:           "ALTER OPERATOR FAMILY",
	AlterPolicy:                   "ALTER POLICY",
	AlterProcedure:                "ALTER PROCEDURE",
	AlterPublication:              "ALTER PUBLICATION",
	AlterRole:                     "ALTER ROLE",
	AlterRoutine:                  "ALTER ROUTINE",
	AlterRule:                     "ALTER RULE",
	AlterSchema:                   "ALTER SCHEMA",
	AlterSecret:                   "ALTER SECRET",
	AlterSequence:                 "ALTER SEQUENCE",
	AlterServer:                   "ALTER SERVER",
	AlterSink:                     "ALTER SINK",
	AlterSource:                   "ALTER SOURCE",
	AlterStatistics:               "ALTER STATISTICS",
	AlterSubscription:             "ALTER SUBSCRIPTION",
	AlterSystem:                   "ALTER SYSTEM",
	AlterTable:                    "ALTER TABLE",
	AlterTablespace:               "ALTER TABLESPACE",
	AlterTextSearchConfiguration:  "ALTER TEXT SEARCH CONFIGURATION",
	AlterTextSearchDictionary:     "ALTER TEXT SEARCH DICTIONARY",
	AlterTextSearchParser:         "ALTER TEXT SEARCH PARSER",
	AlterTextSearchTemplate:       "ALTER TEXT SEARCH TEMPLATE",
	AlterTopic:                    "ALTER TOPIC",
	AlterTrigger:                  "ALTER TRIGGER",
	AlterType:                     "ALTER TYPE",
	AlterUserMapping:              "ALTER USER MAPPING",
	AlterView:                     "ALTER VIEW",
	DropAccessMethod:              "DROP ACCESS METHOD",
	DropAggregate:                 "DROP AGGREGATE",
	DropCast:                      "DROP CAST",
	DropCollation:                 "DROP COLLATION",
	DropConnection:                "DROP CONNECTION",
	DropConversion:                "DROP CONVERSION",
	DropDatabase:                  "DROP DATABASE",
	DropDomain:                    "DROP DOMAIN",
	DropEventTrigger:              "DROP EVENT TRIGGER",
	DropExtension:                 "DROP EXTENSION",
	DropForeignDataWrapper:        "DROP FOREIGN DATA WRAPPER",
	DropForeignTable:              "DROP FOREIGN TABLE",
	DropFunction:                  "DROP FUNCTION",
	DropIndex:                     "DROP INDEX",
	DropLanguage:                  "DROP LANGUAGE",
	DropMaterializedView:          "DROP MATERIALIZED VIEW",
	DropOperator:                  "DROP OPERATOR",
	DropOperatorClass:             "DROP OPERATOR CLASS",
	DropOperatorFamily:            "DROP OPERATOR FAMILY",
	DropOwned:                     "DROP OWNED",
	DropPolicy:                    "DROP POLICY",
	DropProcedure:                 "DROP PROCEDURE",
	DropPublication:               "DROP PUBLICATION",
	DropRole:                      "DROP ROLE",
	DropRoutine:                   "DROP ROUTINE",
	DropRule:                      "DROP RULE",
	DropSchema:                    "DROP SCHEMA",
	DropSecret:                    "DROP SECRET",
	DropSequence:                  "DROP SEQUENCE",
	DropServer:                    "DROP SERVER",
	DropSink:                      "DROP SINK",
	DropSource:                    "DROP SOURCE",
	DropStatistics:                "DROP STATISTICS",
	DropSubscription:              "DROP SUBSCRIPTION",
	DropTable:                     "DROP TABLE",
	DropTablespace:                "DROP TABLESPACE",
	DropTextSearchConfiguration:   "DROP TEXT SEARCH CONFIGURATION",
	DropTextSearchDictionary:      "DROP TEXT SEARCH DICTIONARY",
	DropTextSearchParser:          "DROP TEXT SEARCH PARSER",
	DropTextSearchTemplate:        "DROP TEXT SEARCH TEMPLATE",
	DropTopic:                     "DROP TOPIC",
	DropTransform:                 "DROP TRANSFORM",
	DropTrigger:                   "DROP TRIGGER",
	DropType:                      "DROP TYPE",
	DropUserMapping:               "DROP USER MAPPING",
	DropView:                      "DROP VIEW",
}
