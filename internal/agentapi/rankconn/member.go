// Package rankconn is one process's membership of a world: its connection to the
// agent, its view of the node's heap and board, and the news that ends waits.
package rankconn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Member is a rank, or a rank's plugin, in one world. It is a backend.Host.
// Its fields do not change, and its methods may be called concurrently.
type Member struct {
	agentapi.Joined
	Env env.Rank
	// Client is nil outside a job.
	Client *agentapi.Client
	Heap   *ipc.Heap
	// Board is for the rank, not its plugin.
	Board *oplog.Writer
	// Cores is the number of CPUs that the node's ranks have between them.
	Cores int
	// Patience suits waits for other processes of the node.
	Patience ipc.Patience

	board     *oplog.Board
	news      news
	closeOnce sync.Once
}

// Join enters the rank's next world, or a world of one if place names no agent.
func Join(ctx context.Context, place env.Rank) (*Member, error) {
	return join(ctx, place, agentapi.Join{})
}

// JoinAsPlugin enters the given world as the plugin of the rank at place.
func JoinAsPlugin(ctx context.Context, place env.Rank, world int) (*Member, error) {
	return join(ctx, place, agentapi.Join{Plugin: true, World: world})
}

func join(ctx context.Context, place env.Rank, request agentapi.Join) (*Member, error) {
	m := &Member{Env: place}
	var files []*os.File
	var err error
	if place.Socket == "" {
		m.Joined = agentapi.Joined{Version: agentapi.Version, Nodes: []int{0}}
		files, err = soloFiles()
	} else {
		files, err = m.connect(ctx, request)
	}
	if err == nil {
		err = m.attach(files[0], files[1], request.Plugin)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func soloFiles() ([]*os.File, error) {
	b, boardFile, err := oplog.Create(1)
	if err != nil {
		return nil, err
	}
	heapFile, _, err := ipc.NewHeap(2) // the rank and its plugin
	if err != nil {
		return nil, errors.Join(err, b.Close(), boardFile.Close())
	}
	return []*os.File{heapFile, boardFile}, b.Close()
}

func (m *Member) connect(ctx context.Context, request agentapi.Join) ([]*os.File, error) {
	client, err := agentapi.Dial(ctx, m.Env.Socket, m.news.deliver)
	if err != nil {
		return nil, err
	}
	m.Client = client
	go func() {
		<-client.Done()
		message := agentapi.ErrDisconnected.Error()
		m.news.deliver(agentapi.Notice{Kind: agentapi.NoticeAbort, Rank: agentapi.NoRank, Message: message})
	}()
	request.MinVersion, request.MaxVersion = agentapi.Version, agentapi.Version
	request.Rank, request.SystemV = m.Env.Rank, true
	reply, err := client.Call(ctx, agentapi.TypeJoin.Frame(request), nil, &m.Joined)
	if err != nil {
		return nil, err
	}
	if len(reply.Files) < 2 || len(m.Nodes) != m.Env.Size {
		wire.CloseFiles(reply.Files)
		return nil, fmt.Errorf("the agent describes %d ranks, but %s is %d: pass the GORUN_* variables on unchanged",
			len(m.Nodes), env.VarSize, m.Env.Size)
	}
	wire.CloseFiles(reply.Files[2:]) // a later agent may offer more
	return reply.Files, nil
}

func (m *Member) attach(heapFile, boardFile *os.File, plugin bool) (err error) {
	defer boardFile.Close()
	owner, busy := 2*m.Env.LocalRank, m.Env.LocalSize
	if plugin {
		owner++
	}
	if plugin || m.Env.Placement == env.PlacementPlugin {
		busy *= 2
	}
	if m.Heap, err = ipc.OpenHeap(heapFile, owner, 2*m.Env.LocalSize); err != nil {
		return err
	}
	if m.board, err = oplog.Open(boardFile); err != nil {
		return err
	}
	m.Board = m.board.Writer(m.Env.LocalRank)
	m.Cores = m.board.Cores()
	m.Patience = ipc.PatienceFor(busy, m.Cores)
	return nil
}

// Config describes this rank to a backend. Pass it through [Configure] before Open.
func (m *Member) Config() backend.Config {
	return backend.Config{
		Rank: m.Env.Rank, Size: m.Env.Size, LocalRank: m.Env.LocalRank, LocalSize: m.Env.LocalSize,
		Nodes: slices.Clone(m.Nodes), Device: m.Env.Device, ShareDevices: m.Env.ShareDevices,
		Options: m.Env.BackendOptions, Host: m,
	}
}

// Configure fits config to one backend: it keeps the options that the backend
// declares, and picks the device among those visible now, since a wrapper may
// have narrowed them since the launcher counted.
func Configure(d backend.Description, config backend.Config) backend.Config {
	switch {
	case len(d.Devices) == 0:
		config.Device = env.NoDevice
	case config.Device == env.NoDevice:
		config.Device = config.LocalRank % len(d.Devices)
	default:
		config.Device %= len(d.Devices)
	}
	config.Options = maps.Clone(config.Options)
	maps.DeleteFunc(config.Options, func(key, _ string) bool {
		return !slices.ContainsFunc(d.Options, func(o backend.Option) bool { return o.Name == key })
	})
	return config
}

// Tell sends the agent a request that has no reply. Outside a job it does nothing.
func (m *Member) Tell(request wire.Frame) {
	if m.Client != nil {
		m.Client.Tell(request)
	}
}

// Close leaves the world. Blocks of the heap stay valid until each is freed.
func (m *Member) Close() (err error) {
	m.closeOnce.Do(func() {
		if m.Client != nil {
			_ = m.Client.Close() // the agent may have hung up first
		}
		if m.Heap != nil {
			err = m.Heap.Close()
		}
		if m.board != nil {
			err = errors.Join(err, m.board.Close())
		}
	})
	return err
}
