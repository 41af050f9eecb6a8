package ssh

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// limit is a soft limit of the gorun that the user started, on its way through ssh.
type limit struct {
	Resource int
	Soft     uint64
	// Chosen says that the user has set it, so that it also replaces a higher one.
	// A login node's own limits are often too tight for the work of a compute node.
	Chosen bool `json:",omitempty"`
}

// stockLimits are the soft limits that Linux starts with, where they are below the hard ones.
var stockLimits = map[int]uint64{unix.RLIMIT_STACK: 8 << 20, unix.RLIMIT_CORE: 0, unix.RLIMIT_NOFILE: 1024}

// ownLimits returns the limits that describe a process. That on processes counts all of a machine's, and stays.
func ownLimits() []limit {
	var limits []limit
	for _, resource := range []int{
		unix.RLIMIT_STACK, unix.RLIMIT_CORE, unix.RLIMIT_MEMLOCK, unix.RLIMIT_NOFILE,
		unix.RLIMIT_AS, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_CPU,
	} {
		own, err := userLimit(resource)
		if err != nil {
			continue
		}
		// Sites lower both limits, and `ulimit -S` the soft one alone. The stack and cores are the program's concern.
		lowered := own.Cur < own.Max
		stock, hasStock := stockLimits[resource]
		chosen := lowered || resource == unix.RLIMIT_STACK || resource == unix.RLIMIT_CORE
		limits = append(limits, limit{resource, own.Cur, chosen && (!lowered || !hasStock || own.Cur != stock)})
	}
	return limits
}

// userLimit returns a limit as this process was given it.
func userLimit(resource int) (syscall.Rlimit, error) {
	var own syscall.Rlimit
	if err := syscall.Getrlimit(resource, &own); err != nil || resource != unix.RLIMIT_NOFILE {
		return own, err
	}
	// Go has raised this one, and gives the original to children alone.
	text, err := exec.Command("/bin/sh", "-c", "ulimit -Sn").Output()
	if err == nil {
		own.Cur, err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	}
	return own, err
}

// adopt makes l the soft limit of this process and its children, as far as the hard limit allows.
func (l limit) adopt() error {
	own, err := userLimit(l.Resource)
	if err != nil || l.Soft <= own.Cur && !l.Chosen {
		return err
	}
	own.Cur = min(l.Soft, own.Max)
	return syscall.Setrlimit(l.Resource, &own)
}
