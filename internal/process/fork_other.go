//go:build !amd64

package process

import "syscall"

var forkExec = syscall.ForkExec
