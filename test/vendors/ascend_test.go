//go:build cgo

package vendors

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/hccl"
)

var ascend = library{"HCCL", discover.Ascend, "hccl", hccl.New}

// npu is a rank with a communicator and a stream.
type npu struct {
	backend.Session
	rank   int
	comm   backend.Comm
	stream backend.Stream
}

// onNPUs runs ranks on the devices from first on. Each opens AscendCL anew, so aclInit is repeated.
func onNPUs(t *testing.T, first, size int, variables []string, run func(npu) error) {
	fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.Ascend, Devices: first + size})
	for _, pair := range append([]string{"HCCL_CONNECT_TIMEOUT=", "HCCL_EXEC_TIMEOUT="}, variables...) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	job, members := launchertest.Local(t, size), []int{0, 1, 2, 3}[:size]
	var ranks sync.WaitGroup
	defer ranks.Wait()
	var sessions []npu
	for rank := range size {
		m := must(rankconn.Join(t.Context(), job.Place(rank)))
		config := m.Config()
		config.Device = first + rank
		n := npu{Session: must(hccl.New().Open(t.Context(), config)), rank: rank}
		t.Cleanup(func() { _, _ = n.Close(), m.Close() })
		sessions = append(sessions, n)
	}
	for _, n := range sessions {
		ranks.Go(func() {
			var err error
			if n.comm, err = n.Join(t.Context(), backend.Group{ID: 7, Members: members, Rank: n.rank}); err == nil {
				n.stream = must(n.NewStream(backend.StreamConfig{}))
				err = run(n)
			}
			if err != nil {
				t.Errorf("rank %d: %v", n.rank, err)
			}
		})
	}
}

// do runs operations to their end.
func (n npu) do(ops ...backend.Op) error {
	event := must(n.NewEvent())
	for _, op := range append(ops, backend.Op{Kind: backend.Record, Event: event}) {
		op.Comm, op.Stream = n.comm, n.stream
		if err := n.Submit(&op); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if done, err := n.Poll(event); done || err != nil {
			return err
		}
	}
	return context.DeadlineExceeded
}

func (n npu) buffer(data []byte) backend.Buffer {
	b := backend.Buffer{Space: backend.DeviceMemory, Addr: must(n.Alloc(len(data))), Size: len(data)}
	if err := n.do(backend.Op{Kind: backend.Copy, Dst: b, Src: backend.Buffer{Host: data, Size: b.Size}}); err != nil {
		panic(err)
	}
	return b
}

func (n npu) holds(b backend.Buffer, want ...byte) error {
	got := make([]byte, b.Size)
	err := n.do(backend.Op{Kind: backend.Copy, Dst: backend.Buffer{Host: got, Size: b.Size}, Src: b})
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("the buffer holds %v, want %v", got, want)
	}
	return err
}

func sum(b backend.Buffer) backend.Op {
	return backend.Op{Kind: backend.AllReduce, Type: backend.Int8, Reduction: backend.Sum, Dst: b, Src: b,
		Count: b.Size}
}

func TestHCCLReportsAnOperationThatFailsOnTheDevice(t *testing.T) {
	const first = 8 // a failure outlasts the session, so no other test uses these devices
	onNPUs(t, first, 2, []string{"HCCL_EXEC_TIMEOUT=1", "GORUN_DOUBLE_SECOND_US=100000"}, func(n npu) error {
		if n.rank == 1 {
			return nil
		}
		b := backend.Buffer{Space: backend.DeviceMemory, Addr: must(n.Alloc(1)), Size: 1}
		if err := n.do(sum(b)); err == nil || !strings.Contains(err.Error(), "507048") {
			return errors.Join(errors.New("an allreduce that no peer entered should fail with 507048"), err)
		}
		return nil
	})
}

func TestHCCLWaitsForALateRank(t *testing.T) {
	// A second of HCCL's lasts a millisecond: by default it waits 120 to connect, and then 1836.
	for soc, delays := range map[string][]time.Duration{"Ascend910B3": {300, 2100}, "Ascend910A": {300}} {
		t.Run(soc, func(t *testing.T) {
			onNPUs(t, 10, 2, []string{"GORUN_DOUBLE_SOC=" + soc, "GORUN_DOUBLE_SECOND_US=1000"}, func(n npu) error {
				for _, delay := range delays {
					b := n.buffer([]byte{byte(1 + n.rank)})
					time.Sleep(time.Duration(n.rank) * delay * time.Millisecond)
					if err := errors.Join(n.do(sum(b)), n.holds(b, 3)); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
}

func batch(transfers ...backend.Transfer) backend.Op {
	return backend.Op{Kind: backend.Batch, Transfers: transfers}
}

func TestHCCLTakesSeveralTransfersWithOnePeer(t *testing.T) {
	for _, year := range []string{"2024", "2026"} {
		t.Run(year, func(t *testing.T) {
			onNPUs(t, 12, 3, []string{"GORUN_DOUBLE_CANN_YEAR=" + year}, func(n npu) error {
				next, previous := (n.rank+1)%3, (n.rank+2)%3
				out, in := n.buffer([]byte{byte(n.rank), 10, 20}), n.buffer(make([]byte, 3))
				var transfers []backend.Transfer
				for i := range 3 {
					transfers = append(transfers, backend.Transfer{Send: true, Peer: next, Buffer: out.Slice(i, 1)},
						backend.Transfer{Peer: previous, Buffer: in.Slice(2-i, 1)})
				}
				return errors.Join(n.do(batch(transfers...), batch(transfers...)), n.holds(in, 20, 10, byte(previous)))
			})
		})
	}
}

// A batch that was cut into rounds would wait for the answer before its second send.
func TestHCCLKeepsABatchWholeWhereItCan(t *testing.T) {
	onNPUs(t, 12, 2, nil, func(n npu) error {
		b := n.buffer([]byte{byte(1 + n.rank), byte(3 + n.rank), byte(5 + n.rank)})
		transfer := func(i int) backend.Transfer {
			return backend.Transfer{Send: i < 2 == (n.rank == 0), Peer: 1 - n.rank, Buffer: b.Slice(i, 1)}
		}
		ops := []backend.Op{batch(transfer(0), transfer(1), transfer(2))}
		if n.rank == 1 {
			ops = []backend.Op{batch(transfer(0)), batch(transfer(1)), batch(transfer(2))}
		}
		return errors.Join(n.do(ops...), n.holds(b, 1, 3, 6))
	})
}

func TestChipsThatHCCLCannotServeAreFoundAtInit(t *testing.T) {
	for soc, reason := range map[string]string{"Ascend310P3": "no send", "Ascend910A": "1, 2, 4 or 8"} {
		t.Run(soc, func(t *testing.T) {
			n, suite := newNode(t, ascend, 3, "GORUN_DOUBLE_SOC="+soc), testutil.Make(t, "build/gpu/opsuite")
			n.fails([]string{"ccl: init", reason, "--backend shm"}, n.job(3, "rank", "build/gpu/opsuite")...)
			output, code := n.gorun("-np", "3", suite, "-rounds", "1", "-steps", "5")
			if code != 0 || !strings.Contains(output, "trying backend shm") || !strings.Contains(output, reason) {
				t.Errorf("--backend auto exited with %d\n%s", code, output)
			}
		})
	}
}

func TestFirstGeneration910RunsEveryOperation(t *testing.T) {
	n := newNode(t, ascend, 2, "GORUN_DOUBLE_SOC=Ascend910A", "GORUN_DOUBLE_CANN_YEAR=2024", "HCCL_EXEC_TIMEOUT=")
	n.succeeds(n.job(2, "rank", "build/gpu/opsuite", "-rounds", "2", "-steps", "10")...)
}
