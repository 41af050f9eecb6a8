package rankconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const maxExchange = 1 << 20

// Exchange implements backend.Host. Nil members means every rank.
func (m *Member) Exchange(ctx context.Context, key string, members []int, data []byte) ([][]byte, error) {
	if len(data) > maxExchange {
		return nil, fmt.Errorf("exchange %q: %d bytes is over the limit of %d", key, len(data), maxExchange)
	}
	if m.Client == nil || len(members) == 1 {
		return [][]byte{slices.Clone(data)}, nil
	}
	var result agentapi.Exchanged
	request := agentapi.Exchange{Key: key, Members: members}
	reply, err := m.Client.Call(ctx, agentapi.TypeExchange.Frame(request), data, &result)
	if err != nil {
		return nil, err
	}
	return agentapi.SplitParts(reply.Payload, result.Sizes)
}

// Node implements backend.Host.
func (m *Member) Node() backend.Node {
	return backend.Node{Heap: m.Heap, Cores: m.Cores, Patience: m.Patience, Address: m.Address, Secret: m.Secret}
}

// Segment implements backend.Host.
func (m *Member) Segment(ctx context.Context, name string, size int) ([]byte, func(), error) {
	if size <= 0 {
		return nil, nil, fmt.Errorf("segment %q: the size must be positive, not %d", name, size)
	}
	request := agentapi.Segment{Name: name, Size: size}
	memory, err := m.mapSegment(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	return memory, sync.OnceFunc(func() {
		_ = ipc.Unmap(memory) // fails only for memory that is not mapped
		m.Tell(agentapi.TypeRelease.Frame(request))
	}), nil
}

func (m *Member) mapSegment(ctx context.Context, request agentapi.Segment) ([]byte, error) {
	if m.Client == nil && !ipc.FitsFile(request.Size) {
		_, memory, err := ipc.NewSystemV(request.Size)
		return memory, err
	}
	if m.Client == nil {
		file, err := ipc.NewSegment(request.Name, request.Size)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return ipc.Map(file, 0, request.Size)
	}
	reply, err := m.Client.Call(ctx, agentapi.TypeSegment.Frame(request), nil, nil)
	if err != nil {
		return nil, err
	}
	defer wire.CloseFiles(reply.Files)
	if len(reply.Files) > 0 {
		return ipc.Map(reply.Files[0], 0, request.Size)
	}
	var name ipc.SystemV
	if reply.Decode(&name) != nil || name.Size != request.Size {
		return nil, errors.New("the agent's reply holds no shared memory")
	}
	return name.Map()
}

// Recent returns a world rank's records on the board, oldest first, or nil if it is on another node.
func (m *Member) Recent(rank int) []oplog.Entry {
	node, localRank := m.Nodes[m.Env.Rank], 0
	if m.Nodes[rank] != node {
		return nil
	}
	for _, other := range m.Nodes[:rank] {
		if other == node {
			localRank++
		}
	}
	return append([]oplog.Entry{}, m.board.Snapshot(localRank)...)
}
