package agent

import (
	"net"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// controlRelay passes the requests on this machine's control socket to the coordinator.
type controlRelay struct {
	listener net.Listener

	mu sync.Mutex
	// waiting takes the answers, which come in the order of the requests.
	waiting []func(service.ControlAnswer)
}

// listen takes the job's control socket, unless the coordinator or another agent on this machine has it.
func (r *controlRelay) listen(jobID string, coordinator *nodeproto.Peer) {
	if r.listener != nil || jobID == "" {
		return
	}
	r.listener, _ = service.ListenControl(jobID, func(action agentapi.Action, answer func(service.ControlAnswer)) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waiting = append(r.waiting, answer)
		coordinator.Send(nodeproto.TypeControl.Frame(action))
	})
}

func (r *controlRelay) answer(answer service.ControlAnswer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) > 0 {
		r.waiting[0](answer)
		r.waiting = r.waiting[1:]
	}
}
