//go:build !amd64

package procs

import "syscall"

var forkExec = syscall.ForkExec
