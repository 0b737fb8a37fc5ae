// Package interop holds the tests that run other people's drivers and tools
// through the proxy. They have the build tag interop; make interop runs them.
//
// Each program first runs against the server itself, which shows that what it
// expects is PostgreSQL's behaviour, and then through the proxy in each pool
// mode. The pool is smaller than the programs' number of clients.
package interop
