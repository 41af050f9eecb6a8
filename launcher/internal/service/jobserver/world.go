package jobserver

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// In a large job the ranks leave by the thousand, so a notice waits a moment for others to share its frame.
const (
	noticeLag   = 10 * time.Millisecond
	mostNotices = 1024
)

// worlds runs the exchanges of each world and spreads its notices, until every rank has left it.
type worlds struct {
	server *Server
	open   map[int]*group
	unsent []service.Notice
}

func newWorlds(s *Server) *worlds { return &worlds{server: s, open: map[int]*group{}} }

func (ws *worlds) feature() feature {
	return feature{routes: ws.routes, rankExited: func(exit service.Exit) {
		for number := range ws.open {
			ws.leave(service.LeftWorld{Departure: exit.Departure, World: number})
		}
	}}
}

func (ws *worlds) routes(node int) wire.Router {
	return wire.Router{
		service.TypeOpenWorld.To(func(number int) { ws.world(number) }),
		service.TypeExchange.Handle(func(part service.WorldPart, f wire.Frame) error {
			return ws.world(part.World).add(ticket{node, f.ID}, part.Part, f.Payload)
		}),
		service.TypeNotice.To(ws.notify),
		service.TypeLeftWorld.To(ws.leave),
	}
}

func (ws *worlds) world(number int) *group {
	w := ws.open[number]
	if w == nil {
		w = newGroup(ws.server, ws.server.everyone)
		ws.open[number] = w
		for rank, message := range w.departed {
			ws.notify(leftNotice(number, service.Departure{Rank: rank, Message: message}))
		}
	}
	return w
}

func leftNotice(world int, d service.Departure) service.Notice {
	notice := agentapi.Notice{Kind: agentapi.NoticeLeft, Rank: d.Rank, Message: d.Message}
	return service.Notice{Notice: notice, World: world}
}

func (ws *worlds) notify(notice service.Notice) {
	w := ws.open[notice.World]
	if w == nil {
		return
	}
	if notice.Kind == agentapi.NoticeAbort && notice.Comm == 0 {
		if w.aborted != nil {
			return // fallout from the first
		}
		w.abort(&agentapi.Error{Message: notice.Message, Culprit: notice.Rank})
	}
	ws.unsent = append(ws.unsent, notice)
	if ws.server.config.Broadcast == nil || len(ws.unsent) == mostNotices {
		ws.flush()
	} else if len(ws.unsent) == 1 {
		ws.server.after(noticeLag, ws.flush)
	}
}

func (ws *worlds) flush() {
	if ws.unsent != nil {
		ws.server.broadcast(service.TypeNotices.Frame(ws.unsent))
		ws.unsent = nil
	}
}

func (ws *worlds) leave(left service.LeftWorld) {
	w := ws.open[left.World]
	if w == nil || !w.expects(left.Rank) {
		return
	}
	ws.notify(leftNotice(left.World, left.Departure))
	w.depart(left.Departure)
	if w.empty() {
		delete(ws.open, left.World)
	}
}
