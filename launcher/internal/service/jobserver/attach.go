package jobserver

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// attachments passes the requests of gorun attach to the rank's node, and the answers back.
type attachments struct {
	server  *Server
	lastID  uint32
	waiting map[uint32]func(agentapi.Attached)
}

func newAttachments(s *Server) *attachments {
	return &attachments{server: s, waiting: map[uint32]func(agentapi.Attached){}}
}

func (a *attachments) routes(node int) wire.Router {
	return wire.Router{
		service.TypeAttach.Handle(func(request agentapi.Attach, f wire.Frame) error {
			return a.pass(request, func(answer agentapi.Attached) { a.server.reply(answer, nil, ticket{node, f.ID}) })
		}),
		service.TypeAttached.Handle(func(answer agentapi.Attached, f wire.Frame) error {
			if reply := a.waiting[f.ID]; reply != nil {
				delete(a.waiting, f.ID)
				reply(answer)
			}
			return nil
		}),
	}
}

func (a *attachments) pass(request agentapi.Attach, reply func(agentapi.Attached)) error {
	job := a.server.all
	if !job.HasRank(request.Rank) {
		return fmt.Errorf("it has no rank %d: its ranks are 0 to %d", request.Rank, job.Size()-1)
	}
	a.lastID++
	a.waiting[a.lastID] = reply
	a.server.out[job.Nodes[request.Rank]].Put(service.TypeAttach.Frame(request).With(a.lastID, nil))
	return nil
}
