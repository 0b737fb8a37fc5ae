// Package bench compares PostgreSQL proxies with each other and with a direct
// connection. The command pgshunt-bench is its front end, and
// docs/benchmarks.md gives the method.
//
// A row is a workload. Each contender is set up for the row, tuned by short
// trials, and then measured in turn with the others, round after round, so that
// a noisy spell on the machine falls on all of them.
//
// The test files in this directory are Go benchmarks that span packages.
package bench
