package nodeserver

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
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// exitLag is how long the news that a rank has left waits for the rank's exit,
// which says more. A dying process closes its connections first.
const exitLag = 100 * time.Millisecond

// worlds lets ranks join worlds, and passes on their exchanges and notices.
type worlds struct {
	server *Server
	open   map[int]*world
	// joins counts the worlds that each rank has entered.
	joins map[*service.Rank]int
	// early holds the notices of worlds that none of the node's ranks has entered yet.
	early map[int][]service.Notice
}

// world is a node's part of a world. It lasts from the first join until no rank
// of the node is in it or can still enter it.
type world struct {
	number int
	heap   *os.File
	// systemV says that the heap and the segments are System V memory.
	systemV   bool
	boardFile *os.File
	board     *oplog.Board
	members   map[*client]bool
	history   []service.Notice // for those who join later
	comms     map[uint64]*communicator
}

type communicator struct {
	members []int
	// open holds the node's ranks that have opened it and not closed it.
	open map[*service.Rank]bool
}

func newWorlds(s *Server) *worlds {
	return &worlds{server: s, open: map[int]*world{}, joins: map[*service.Rank]int{}, early: map[int][]service.Notice{}}
}

func (ws *worlds) connected(c *client) {
	c.handle(agentapi.TypeJoin.Handle(func(join agentapi.Join, f wire.Frame) error { return ws.join(c, f.ID, join) }))
	c.handleMember(
		agentapi.TypeExchange.Handle(func(request agentapi.Exchange, f wire.Frame) error {
			operation := fmt.Sprintf("set-up exchange %q", request.Key)
			part := service.Part{Key: request.Key, Members: request.Members, Rank: c.rank.Number, Operation: operation}
			return c.relay(f, service.TypeExchange.Frame(service.WorldPart{Part: part, World: c.world.number}))
		}),
		agentapi.TypeOpenComm.To(func(comm agentapi.Comm) { c.world.openComm(c, comm) }),
		agentapi.TypeCloseComm.To(func(comm agentapi.Comm) { c.world.closeComm(c, comm.ID) }),
		agentapi.TypeAbort.To(func(notice agentapi.Notice) {
			notice.Kind = agentapi.NoticeAbort
			c.node.Tell(c.world.address(notice))
		}),
	)
}

func (ws *worlds) join(c *client, id uint32, request agentapi.Join) error {
	if c.world != nil {
		return errors.New("this connection is already in a world")
	}
	if request.MinVersion != agentapi.Version {
		return fmt.Errorf("the program speaks protocol version %d, and this gorun version %d: "+
			"start the job with the gorun that the program was built against", request.MinVersion, agentapi.Version)
	}
	if err := c.claim(request.Rank); err != nil {
		return err
	}
	if exit := c.rank.Exit(); exit != "" {
		return fmt.Errorf("%s %s, so it cannot join: make it wait for its children", c.rank.Name(), exit)
	}
	number := ws.joins[c.rank]
	if request.Plugin {
		number = request.World
		if w := ws.open[number]; w == nil || !w.present()[request.Rank] {
			return fmt.Errorf("rank %d is not in world %d", request.Rank, number)
		}
	}
	w, err := ws.world(number, request.SystemV)
	if err != nil {
		return err
	}
	if w.systemV && !request.SystemV {
		return errors.New("this program or plugin cannot share memory under a limit on file size: " +
			"rebuild it, or start gorun with ulimit -f unlimited")
	}
	files, err := duplicate(w.heap, w.boardFile)
	if err != nil {
		return err
	}
	c.world, c.plugin, w.members[c] = w, request.Plugin, true
	c.atClose(func() { ws.leave(c) })
	if !c.plugin {
		ws.joins[c.rank]++
		c.atClose(c.rank.AddInput(c))
	}
	config := &ws.server.config
	c.Reply(id, agentapi.Joined{
		Version: agentapi.Version, World: number, Nodes: config.Job.Nodes,
		Trace: config.Job.Trace, Address: config.Address, Secret: config.Secret,
	}, files...)
	for _, notice := range w.history {
		c.notify(notice)
	}
	return nil
}

// present returns the ranks that are connected themselves, and not just through their plugins.
func (w *world) present() map[int]bool {
	ranks := map[int]bool{}
	for c := range w.members {
		if !c.plugin {
			ranks[c.rank.Number] = true
		}
	}
	return ranks
}

// world returns the world with that number, which it creates for its first member.
func (ws *worlds) world(number int, allowSystemV bool) (*world, error) {
	if w := ws.open[number]; w != nil {
		return w, nil
	}
	node := ws.server.node
	w := &world{number: number, members: map[*client]bool{}, comms: map[uint64]*communicator{}}
	var err error
	if allowSystemV {
		w.heap, w.systemV, err = ipc.NewHeap(2 * len(node.Ranks)) // each rank and its plugin
	} else {
		w.heap, err = ipc.NewSegment("heap", 0) // the members size it
	}
	if err != nil {
		return nil, err
	}
	if w.board, w.boardFile, err = oplog.Create(len(node.Ranks)); err != nil {
		return nil, errors.Join(err, w.heap.Close())
	}
	ws.open[number], w.history = w, ws.early[number]
	delete(ws.early, number)
	node.Tell(service.TypeOpenWorld.Frame(number))
	return w, nil
}

// duplicate returns copies that stay open until the reply has been sent.
func duplicate(files ...*os.File) ([]*os.File, error) {
	var copies []*os.File
	for _, file := range files {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			wire.CloseFiles(copies)
			return nil, fmt.Errorf("the agent cannot hand over shared memory (see ulimit -n): %w", err)
		}
		copies = append(copies, os.NewFile(uintptr(fd), file.Name()))
	}
	return copies, nil
}

func (ws *worlds) leave(c *client) {
	delete(c.world.members, c)
	ws.freeUnused()
	if c.plugin {
		return
	}
	time.AfterFunc(exitLag, func() {
		if c.rank.Exit() == "" && c.node.Context.Err() == nil {
			left := service.LeftWorld{Departure: c.rank.Departure("has left the world"), World: c.world.number}
			c.node.Tell(service.TypeLeftWorld.Frame(left))
		}
	})
}

func (ws *worlds) freeUnused() {
	for _, w := range ws.open {
		if len(w.members) == 0 && !ws.mayBeEntered(w.number) {
			ws.free(w)
		}
	}
}

func (ws *worlds) mayBeEntered(number int) bool {
	return slices.ContainsFunc(ws.server.node.Ranks, func(rank *service.Rank) bool {
		return rank.Exit() == "" && ws.joins[rank] <= number
	})
}

func (ws *worlds) freeAll() {
	for _, w := range ws.open {
		ws.free(w)
	}
}

func (ws *worlds) free(w *world) {
	delete(ws.open, w.number)
	wire.CloseFiles([]*os.File{w.heap, w.boardFile})
	_ = w.board.Close() // fails only for memory that is not mapped
}

// membersOf returns nil for the world, and for a communicator that is not open here.
func (w *world) membersOf(id uint64) []int {
	if comm := w.comms[id]; comm != nil {
		return comm.members
	}
	return nil
}

// address returns the frame that takes a notice to the members of its communicator.
func (w *world) address(notice agentapi.Notice) wire.Frame {
	return service.TypeNotice.Frame(service.Notice{Notice: notice, World: w.number, Members: w.membersOf(notice.Comm)})
}

func (w *world) openComm(c *client, request agentapi.Comm) {
	if request.ID <= agentapi.WorldComm {
		return
	}
	if w.comms[request.ID] == nil {
		members := slices.DeleteFunc(request.Members, func(rank int) bool { return !c.node.Job.HasRank(rank) })
		w.comms[request.ID] = &communicator{members: members, open: map[*service.Rank]bool{}}
	}
	w.comms[request.ID].open[c.rank] = true
}

func (w *world) closeComm(c *client, id uint64) {
	message := c.rank.Name() + " has closed the communicator"
	c.node.Tell(w.address(agentapi.Notice{Kind: agentapi.NoticeLeft, Comm: id, Rank: c.rank.Number, Message: message}))
	if comm := w.comms[id]; comm != nil {
		delete(comm.open, c.rank)
		if len(comm.open) == 0 {
			delete(w.comms, id)
			w.history = slices.DeleteFunc(w.history, func(notice service.Notice) bool { return notice.Comm == id })
		}
	}
}

// spread passes a notice to the members, and keeps it for those that join later.
func (ws *worlds) spread(notice service.Notice) {
	w := ws.open[notice.World]
	if w == nil {
		if notice.Comm <= agentapi.WorldComm && ws.mayBeEntered(notice.World) {
			ws.early[notice.World] = append(ws.early[notice.World], notice)
		}
		return
	}
	if notice.Comm <= agentapi.WorldComm || w.comms[notice.Comm] != nil {
		w.history = append(w.history, notice)
	}
	for c := range w.members {
		c.notify(notice)
	}
}
