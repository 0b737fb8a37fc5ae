//go:build race

package ring

// poisonReleased makes a slice that outlives its block read as garbage.
const poisonReleased = true
