//go:build race

package simulation

// The race detector makes a seed ten times as slow.
const defaultSeeds = 60
