// Package source keeps tables on a target PostgreSQL up to date with an upstream
// publication. docs/sources.md is its manual.
//
// A [Manager] answers the statements, which only edit the catalog stored on the
// target. Apart from them, it finds the sources in that catalog and starts a
// runner for each that no other proxy has locked.
//
// A runner works in sessions. Each starts from the stored checkpoint, copies the
// tables that need it, and follows the stream. Whatever a session cannot take in
// its stride ends it: uncommitted work is rolled back, the catalog is amended,
// and the next session starts from there. Recovery from a crash is thus the
// ordinary path.
package source
