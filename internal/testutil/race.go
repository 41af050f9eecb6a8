//go:build race

package testutil

// Race is whether the test, and so the gorun that it starts, has the race detector.
const Race = true
