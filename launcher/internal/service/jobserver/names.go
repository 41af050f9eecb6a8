package jobserver

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// names holds what MPI programs publish. Open MPI also connects and accepts through it. A lookup that
// waits is no [waiter], since a server may wait for its clients for ever, and is not hanging.
type names struct {
	server  *Server
	entries map[string][]agentapi.Entry
	lookups map[string][]ticket
	bytes   int
}

func namesFeature(server *Server) feature {
	n := &names{server: server, entries: map[string][]agentapi.Entry{}, lookups: map[string][]ticket{}}
	return feature{routes: func(node int) wire.Router {
		return wire.Router{service.TypeName.Handle(func(request agentapi.Name, f wire.Frame) error {
			return n.use(ticket{node, f.ID}, request)
		})}
	}}
}

func (n *names) use(t ticket, request agentapi.Name) error {
	key := string(request.Key)
	known := len(n.entries[key]) > 0
	switch request.Action {
	case agentapi.NamePublish:
		if n.bytes+cost(key, request.Entry) > agentapi.MaxStore {
			return fmt.Errorf("the published names are at their limit of %d MiB", agentapi.MaxStore>>20)
		}
		free := !known || request.Once
		n.server.reply(agentapi.Named{Done: free}, nil, t)
		if free {
			n.entries[key] = append(n.entries[key], request.Entry)
			n.bytes += cost(key, request.Entry)
			n.serve(key)
		}
	case agentapi.NameUnpublish:
		for len(n.entries[key]) > 0 {
			n.removeFirst(key)
		}
		n.server.reply(agentapi.Named{Done: known}, nil, t)
	case agentapi.NameLookup:
		n.lookups[key] = append(n.lookups[key], t)
		switch {
		case known:
			n.serve(key)
		case !request.Wait:
			n.giveUp(key, t)
		case request.Timeout > 0:
			n.server.after(request.Timeout, func() { n.giveUp(key, t) })
		}
	default:
		return fmt.Errorf("unknown action %q", request.Action)
	}
	return nil
}

func cost(key string, entry agentapi.Entry) int { return len(key) + len(entry.Value) + entryCost }

// serve answers the lookups of a name in order, while it has an entry.
func (n *names) serve(key string) {
	for len(n.entries[key]) > 0 && len(n.lookups[key]) > 0 {
		entry := n.entries[key][0]
		n.settle(key, 0, agentapi.Named{Done: true, Entry: entry})
		if entry.Once {
			n.removeFirst(key)
		}
	}
}

// giveUp answers a lookup in the negative, unless it has been answered.
func (n *names) giveUp(key string, t ticket) {
	if i := slices.Index(n.lookups[key], t); i >= 0 {
		n.settle(key, i, agentapi.Named{})
	}
}

func (n *names) settle(key string, i int, answer agentapi.Named) {
	n.server.reply(answer, nil, n.lookups[key][i])
	if n.lookups[key] = slices.Delete(n.lookups[key], i, i+1); len(n.lookups[key]) == 0 {
		delete(n.lookups, key)
	}
}

func (n *names) removeFirst(key string) {
	n.bytes -= cost(key, n.entries[key][0])
	if n.entries[key] = n.entries[key][1:]; len(n.entries[key]) == 0 {
		delete(n.entries, key)
	}
}
