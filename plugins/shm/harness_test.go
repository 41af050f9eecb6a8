package shm

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// testRank is a rank with a session and one communicator. It does for the backend what ccl does.
type testRank struct {
	t       testing.TB
	job     *launchertest.Job
	member  *rankconn.Member
	session backend.Session
	group   backend.Group
	comm    backend.Comm
}

// layouts holds the node of each rank, for jobs on one node and on several.
var layouts = map[string][]int{"one node": {0, 0, 0}, "three nodes": {0, 1, 2}, "uneven nodes": {0, 1, 1}}

// runWorld calls body on each rank of a job, with the world's communicator. A rank leaves when body returns.
func runWorld(t testing.TB, nodes []int, body func(r *testRank) error) {
	t.Helper()
	job := launchertest.Start(t, launchertest.Options{Nodes: nodes})
	everyone := make([]int, len(nodes))
	for rank := range everyone {
		everyone[rank] = rank
	}
	job.Run(func(rank int, _ func(string) string) (err error) {
		r := &testRank{t: t, job: job}
		if r.member, err = rankconn.Join(t.Context(), job.Place(rank)); err != nil {
			return err
		}
		defer r.member.Close()
		if r.session, err = New().Open(t.Context(), r.member.Config()); err != nil {
			return err
		}
		defer r.session.Close()
		if r, err = r.join(backend.Group{ID: agentapi.WorldComm, Members: everyone, Rank: rank}); err != nil {
			return err
		}
		return body(r)
	})
}

func (r testRank) join(group backend.Group) (_ *testRank, err error) {
	r.group = group
	r.comm, err = r.session.Join(context.Background(), group)
	return &r, err
}

func (r *testRank) rank() int { return r.group.Rank }
func (r *testRank) size() int { return len(r.group.Members) }

// submit runs op, and aborts the communicator if it fails.
func (r *testRank) submit(op *backend.Op) error {
	op.Comm = r.comm
	err := r.session.Submit(op)
	if err != nil {
		r.member.Abort(r.group.ID, culprit(err), err.Error())
	}
	return err
}

func culprit(err error) int {
	if cause, ok := errors.AsType[*backend.RankError](err); ok {
		return cause.Culprit
	}
	return backend.NoRank
}

// buffer returns a copy of data in the heap or in private memory, that many bytes into its block.
func (r *testRank) buffer(data []byte, shared bool, skew int) backend.Buffer {
	b := backend.Buffer{Size: skew + len(data) + 1}
	if shared {
		var err error
		if b.Host, b.Addr, err = r.member.Heap.Alloc(b.Size); err != nil {
			panic(err)
		}
		b.Space = backend.SharedMemory
	} else {
		b.Host = make([]byte, max(b.Size, 16))
	}
	copy(b.Host[skew:], data)
	return b.Slice(skew, len(data))
}

func (r *testRank) barrier(seq uint64) error {
	return r.submit(&backend.Op{Kind: backend.Barrier, Seq: seq})
}

func (r *testRank) transfer(send bool, peer int, seq uint64, b backend.Buffer) error {
	return r.submit(&backend.Op{Kind: backend.Batch,
		Transfers: []backend.Transfer{{Send: send, Peer: peer, Seq: seq, Buffer: b, Type: backend.Uint8}}})
}

// together runs each function on a goroutine of its own, as streams do.
func together(functions ...func() error) error {
	errs := make([]error, len(functions))
	var running sync.WaitGroup
	for i, f := range functions {
		running.Go(func() { errs[i] = f() })
	}
	running.Wait()
	return errors.Join(errs...)
}
