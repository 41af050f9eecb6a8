// Package filelimit holds the limit on open files that the process started with.
//
// Package syscall raises that limit in its init, and keeps the old one to
// itself. This package imports nothing, so Go initialises it first.
package filelimit

// Limit is the kernel's struct rlimit.
type Limit struct{ Soft, Hard uint64 }

// Original is zero if the kernel would not tell.
var Original Limit

func init() { get(&Original) }

//go:noescape
func get(limit *Limit)
