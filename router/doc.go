// Package router tells what a PostgreSQL statement is, and where it should go,
// without parsing it. It does no I/O.
//
// There are three levels, each dearer than the last:
//
//   - [Scan] names the [Command] from the first keywords.
//   - [AppendShape] strips literals and comments, to give a cache key.
//   - [Analyze] reads every token, and finds what a prefix cannot show: further
//     statements, locking clauses, function calls, changes to session state.
//
// All rest on one [Lexer], which follows the server's own rules. [Stream] and
// [Analyzer] take text in chunks and do not keep it. A [Table] maps commands,
// users and databases to servers.
//
// Nothing here validates SQL, or sees into a function, view or trigger.
package router
