package service

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
)

// exitLag is how long the news that a rank has left waits for the rank's exit,
// which says more. A dying process closes its connections first.
const exitLag = 100 * time.Millisecond

// nodeWorld is a node's part of a world. It lasts from the first join until no
// rank of the node is in it or can still enter it.
type nodeWorld struct {
	number int
	heap   *os.File
	// systemV says that the heap and the segments are System V memory.
	systemV   bool
	boardFile *os.File
	board     *oplog.Board
	members   map[*client]bool
	history   []worldNotice
	segments  map[string]*segment
	comms     map[uint64]*communicator
	// firstSeen holds when each pending record of the board was noticed.
	firstSeen map[recordID]time.Duration
}

type communicator struct {
	members []int
	// open holds the node's ranks that have opened it and not closed it.
	open map[int]bool
}

func (n *Node) join(c *client, id uint32, request agentapi.Join) error {
	if c.world != nil {
		return refusal("this connection is already in a world")
	}
	if request.MinVersion > agentapi.Version || request.MaxVersion < 1 {
		return refusal("the program speaks protocol versions %d to %d, and this gorun 1 to %d: start the job with a newer gorun",
			request.MinVersion, request.MaxVersion, agentapi.Version)
	}
	if err := n.claim(c, request.Rank); err != nil {
		return err
	}
	state := n.ranks[c.rank]
	if state.exit != "" {
		return refusal("%s %s, so it cannot join: make it wait for its children", n.nameRank(c.rank), state.exit)
	}
	number := state.joins
	if request.Plugin {
		if number = request.World; n.worlds[number] == nil || !n.worlds[number].has(c.rank) {
			return refusal("rank %d is not in world %d", c.rank, number)
		}
	}
	w, err := n.world(number, request.SystemV)
	if err != nil {
		return err
	}
	if w.systemV && !request.SystemV {
		return refusal("this program or plugin cannot share memory under a limit on file size: " +
			"rebuild it, or start gorun with ulimit -f unlimited")
	}
	files, err := duplicate(w.heap, w.boardFile)
	if err != nil {
		return err
	}
	c.world, c.plugin, c.holds = w, request.Plugin, map[string]int{}
	w.members[c] = true
	if !c.plugin {
		state.joins++
		state.inputs[&c.input] = true
	}
	c.reply(id, agentapi.Joined{
		Version: min(request.MaxVersion, agentapi.Version), World: number, Nodes: n.job.Nodes,
		Trace: n.job.Trace, Address: n.config.Address, Secret: n.config.Secret,
	}, files...)
	for _, notice := range w.history {
		c.notify(notice)
	}
	return nil
}

// has reports whether the rank itself, not just its plugin, is connected.
func (w *nodeWorld) has(rank int) bool {
	for c := range w.members {
		if c.rank == rank && !c.plugin {
			return true
		}
	}
	return false
}

func (n *Node) world(number int, allowSystemV bool) (*nodeWorld, error) {
	if w := n.worlds[number]; w != nil {
		return w, nil
	}
	w := &nodeWorld{number: number, members: map[*client]bool{}, segments: map[string]*segment{}, comms: map[uint64]*communicator{}}
	var err error
	if allowSystemV {
		w.heap, w.systemV, err = ipc.NewHeap(2 * len(n.local)) // each rank and its plugin
	} else {
		w.heap, err = ipc.NewSegment("heap", 0) // the members size it
	}
	if err != nil {
		return nil, err
	}
	if w.board, w.boardFile, err = oplog.Create(len(n.local)); err != nil {
		return nil, errors.Join(err, w.heap.Close())
	}
	n.worlds[number] = w
	n.tell(linkOpen, worldRef{number})
	if !n.sampling {
		n.sampling = true
		n.tasks.Go(n.sample)
	}
	return w, nil
}

// duplicate returns copies that stay open until the reply has been sent.
func duplicate(files ...*os.File) ([]*os.File, error) {
	var copies []*os.File
	for _, file := range files {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			closeFiles(copies)
			return nil, fmt.Errorf("the agent cannot hand over shared memory (see ulimit -n): %w", err)
		}
		copies = append(copies, os.NewFile(uintptr(fd), file.Name()))
	}
	return copies, nil
}

func (n *Node) leave(c *client) {
	w := c.world
	delete(w.members, c)
	for name, holds := range c.holds {
		w.release(name, holds)
	}
	if !c.plugin {
		delete(n.ranks[c.rank].inputs, &c.input)
		time.AfterFunc(exitLag, func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			if !n.closed && n.ranks[c.rank].exit == "" {
				n.tell(linkDeparted, departure{World: w.number, Rank: c.rank, Message: n.nameRank(c.rank) + " has left the world"})
			}
		})
	}
	n.freeIfUnused(w)
}

func (n *Node) freeIfUnused(w *nodeWorld) {
	if len(w.members) > 0 {
		return
	}
	for _, state := range n.ranks {
		if state.exit == "" && state.joins <= w.number {
			return
		}
	}
	n.free(w)
}

func (n *Node) free(w *nodeWorld) {
	delete(n.worlds, w.number)
	closeFiles([]*os.File{w.heap, w.boardFile})
	_ = w.board.Close() // fails only for memory that is not mapped
}

func (n *Node) dispatchMember(c *client, f wire.Frame) error {
	w := c.world
	switch f.Type {
	case string(agentapi.TypeExchange):
		return handle(f, func(request agentapi.Exchange) error {
			operation := fmt.Sprintf("set-up exchange %q", request.Key)
			n.relay(c, f, linkExchange, exchangePart{Exchange: request, World: w.number, Rank: c.rank, Operation: operation}, nil)
			return nil
		})
	case string(agentapi.TypeSegment):
		return handle(f, func(request agentapi.Segment) error { return c.hold(f.ID, request) })
	case string(agentapi.TypeRelease):
		return handle(f, func(request agentapi.Segment) error { c.letGo(request.Name); return nil })
	case string(agentapi.TypeOpenComm):
		return handle(f, func(comm agentapi.Comm) error { n.openComm(c, comm); return nil })
	case string(agentapi.TypeCloseComm):
		return handle(f, func(comm agentapi.Comm) error { n.closeComm(c, comm.ID); return nil })
	case string(agentapi.TypeAbort):
		return handle(f, func(notice agentapi.Notice) error {
			notice.Kind = agentapi.NoticeAbort
			n.tell(linkNotice, worldNotice{Notice: notice, World: w.number, Members: w.membersOf(notice.Comm)})
			return nil
		})
	case string(agentapi.TypeBlame):
		return handle(f, func(b agentapi.Blame) error {
			n.tell(linkBlame, blame{Rank: c.rank, Culprit: b.Culprit})
			return nil
		})
	case string(agentapi.TypeTrace):
		return handle(f, func(list []agentapi.Span) error { n.trace(c.rank, list); return nil })
	default:
		return handle(f, func(request agentapi.StartPlugin) error { return n.startPlugin(c, f.ID, request) })
	}
}

// membersOf returns nil for the world, and for a communicator that is not open here.
func (w *nodeWorld) membersOf(id uint64) []int {
	if comm := w.comms[id]; comm != nil {
		return comm.members
	}
	return nil
}

func (n *Node) openComm(c *client, request agentapi.Comm) {
	if request.ID <= agentapi.WorldComm {
		return
	}
	comm := c.world.comms[request.ID]
	if comm == nil {
		members := slices.DeleteFunc(request.Members, func(rank int) bool { return !n.job.hasRank(rank) })
		comm = &communicator{members: members, open: map[int]bool{}}
		c.world.comms[request.ID] = comm
	}
	comm.open[c.rank] = true
}

func (n *Node) closeComm(c *client, id uint64) {
	w := c.world
	n.tell(linkNotice, worldNotice{World: w.number, Members: w.membersOf(id), Notice: agentapi.Notice{
		Kind: agentapi.NoticeLeft, Comm: id, Rank: c.rank, Message: n.nameRank(c.rank) + " has closed the communicator",
	}})
	if comm := w.comms[id]; comm != nil {
		if delete(comm.open, c.rank); len(comm.open) == 0 {
			delete(w.comms, id)
			w.history = slices.DeleteFunc(w.history, func(notice worldNotice) bool { return notice.Comm == id })
		}
	}
}

// spread passes a notice to the members, and keeps it for those that join later.
func (n *Node) spread(notice worldNotice) {
	w := n.worlds[notice.World]
	if w == nil {
		return
	}
	if notice.Comm <= agentapi.WorldComm || w.comms[notice.Comm] != nil {
		w.history = append(w.history, notice)
	}
	for c := range w.members {
		c.notify(notice)
	}
}

func (c *client) notify(notice worldNotice) {
	ownDeparture := notice.Kind == agentapi.NoticeLeft && notice.Rank == c.rank
	if !ownDeparture && (notice.Members == nil || slices.Contains(notice.Members, c.rank)) {
		c.out.post(newFrame(string(agentapi.TypeNotice), 0, notice.Notice, nil))
	}
}

func (n *Node) startPlugin(c *client, id uint32, request agentapi.StartPlugin) error {
	if n.config.StartPlugin == nil || c.plugin {
		return refusal("the agent starts no plugin for this connection")
	}
	rank, world := c.rank, c.world.number
	failed := func(cause error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !c.gone {
			n.tell(linkNotice, worldNotice{World: world, Notice: agentapi.Notice{
				Kind: agentapi.NoticeAbort, Rank: rank, Message: fmt.Sprintf("%s: %v", n.nameRank(rank), cause),
			}})
		}
	}
	n.tasks.Go(func() {
		started, stop, err := n.config.StartPlugin(c.ctx, PluginRequest{StartPlugin: request, Socket: n.Socket(), Rank: rank, World: world, Failed: failed})
		if err != nil {
			c.refuse(id, err)
			return
		}
		c.reply(id, started)
		<-c.ctx.Done()
		stop()
	})
	return nil
}
