package discover

import "fmt"

// VarNCCLHost tells NCCL and RCCL which ranks share a host. They read it once a process.
const VarNCCLHost = "NCCL_HOSTID"

// OwnHostPrefix starts each value that [OwnHost] returns.
const OwnHostPrefix = "gorun-rank-"

// OwnHost returns the value of [VarNCCLHost] that gets a rank past NCCL's refusal of two ranks on
// one GPU of one host. The ranks then talk over the network, as the defaults say where the user has not.
func OwnHost(rank int, oneNode bool) (host string, defaults map[string]string) {
	if oneNode {
		defaults = map[string]string{"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
	}
	return fmt.Sprint(OwnHostPrefix, rank), defaults
}

// ManyQueues returns the defaults under which a stream that waits for a peer holds up no other stream.
// A runtime reads them as it starts, and puts its streams on that many hardware queues.
func ManyQueues(vendor string) map[string]string {
	switch vendor {
	case NVIDIA: // Each queue makes a context slower to create, so this is not the most, 32.
		return map[string]string{"CUDA_DEVICE_MAX_CONNECTIONS": "16"}
	case AMD: // A stream keeps its queue even while idle, and a queue is made only for a stream.
		return map[string]string{"GPU_MAX_HW_QUEUES": "32"}
	}
	return nil
}
