// Package replication follows a PostgreSQL database's changes through logical
// replication. It needs PostgreSQL 15 or later.
//
// Embed [NopHandler] in a type, add the methods you want, and pass it to
// [Subscribe]. Whole transactions arrive in commit order.
//
// Within one call nothing is delivered twice: after a lost connection the stream
// resumes at the very next change, even inside a transaction. A new call starts
// after the last position that reached the slot, so it may repeat transactions.
// A repeat has the same [Transaction.CommitLSN], and its changes the same Seq.
//
// [Conn] has the replication commands, for programs that manage slots and
// snapshots themselves.
package replication
