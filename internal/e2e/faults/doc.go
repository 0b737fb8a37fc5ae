// Package faults tests the proxy while things go wrong around it: servers that
// crash, freeze or move, hostile crowds, reloads and its own replacement. A
// checked load runs meanwhile. `make soak` mixes the faults for a given time.
package faults
