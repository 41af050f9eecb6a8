package process

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MemoryPolicy is a mode of set_mempolicy(2) with its NUMA nodes.
type MemoryPolicy struct {
	Mode  int
	Nodes []int
}

// lend gives the policy to the calling thread, which must be locked, until restore is called.
func (m MemoryPolicy) lend() (restore func(), err error) {
	const mostNodes = 1024 // that Linux can be configured for
	// The kernel reads one bit fewer than it is told, and x/sys tells it the mask's size in bytes.
	own, wanted := unix.NewCPUSet(16*mostNodes), unix.NewCPUSet(16*mostNodes)
	var ownMode int32
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&ownMode)),
		uintptr(unsafe.Pointer(&own[0])), mostNodes, 0, 0, 0)
	for _, node := range m.Nodes {
		wanted.Set(node)
	}
	if err = errno; errno == 0 {
		err = unix.SetMemPolicyDynamic(m.Mode, wanted)
	}
	if err != nil {
		return nil, fmt.Errorf("set the memory policy (a container needs CAP_SYS_NICE for that): %w", err)
	}
	return func() { _ = unix.SetMemPolicyDynamic(int(ownMode), own) }, nil // the thread had it a moment ago
}
