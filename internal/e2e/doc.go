// Package e2e holds the black-box tests: real clients, through the whole
// proxy, to real servers. Most run the same messages on a direct connection
// too, and take its replies for the right ones.
package e2e
