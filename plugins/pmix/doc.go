// Package pmix is the PMIx server through which Open MPI programs form one
// world. It runs as gorun-plugin-pmix, once on each node, over OpenPMIx.
//
// The library serves the node's ranks. This package tells it about the job's worlds, and passes to the
// agent what it cannot do alone: fences and groups between nodes (collectives.go), spawning and published
// names (dynamic.go), aborts, and the news that a rank has entered MPI, has left it, or has died in it.
//
// It builds with the tag pmix, where the library's headers are installed.
package pmix
