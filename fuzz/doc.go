// Package fuzz holds the fuzz targets, in a directory for each subject.
//
// They are apart because the fuzzer clears and compares the coverage counters
// of the whole test binary for every input: a parser that is linked with the
// rest of the proxy gets a small fraction of the runs.
package fuzz
