package testutil

import "os"

// Long reports whether tests run in full, as they do under make test-long, which sets GORUN_TEST_LONG.
func Long() bool { return os.Getenv("GORUN_TEST_LONG") != "" }

// Sampled reports whether to run the case of a cross product that has these indices. Unless tests are [Long],
// that is one case in every n, on diagonals: a value is tried whenever another axis has n values or more.
func Sampled(n int, indices ...int) bool {
	sum := 0
	for _, index := range indices {
		sum += index
	}
	return Long() || sum%n == 0
}

// Rounds returns how many of n random rounds to run: all if tests are [Long], else a quarter,
// or a tenth under the race detector. It is at least 1.
func Rounds(n int) int {
	switch {
	case Long():
		return n
	case Race:
		return (n + 9) / 10
	}
	return (n + 3) / 4
}
