package service_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func allReduce(seq uint64, count int64) *oplog.Record {
	return &oplog.Record{
		Comm: agentapi.WorldComm, Seq: seq, Count: count, Peer: -1,
		Kind: backend.AllReduce, Type: backend.Float32, Reduction: backend.Sum,
	}
}

// lagging starts a job in which ranks 0 and 2 have queued many operations that rank 1 has not reached.
func lagging(t *testing.T, config jobserver.Config) (*rig, []*rankconn.Member) {
	j := start(t, config, 0, 1, 0)
	members := []*rankconn.Member{join(t, j, 0), join(t, j, 1), join(t, j, 2)}
	for rank, m := range members {
		for seq := range uint64(300) {
			m.Board.End(m.Board.Begin(allReduce(seq, 8)))
		}
		for seq := uint64(300); seq < 350 && rank != 1; seq++ {
			m.Board.Begin(allReduce(seq, 8))
		}
	}
	return j, members
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func failure(t *testing.T, j *rig) service.Failure {
	t.Helper()
	select {
	case f := <-j.failed:
		return f
	case <-deadline(t).Done():
		t.Fatal("the job went on")
		return service.Failure{}
	}
}

func TestWarningSaysWhoWaitsForWhom(t *testing.T) {
	t.Parallel()
	j, _ := lagging(t, jobserver.Config{WarnAfter: time.Second})
	eventually(t, "a warning", func() bool { return len(j.warnings()) > 0 })
	wantText(t, j.warnings()[0], "ranks 0,2: ", " in allreduce(8 float32, sum) #300, waiting for rank 1\n",
		"rank 1 (host node1, pid ", "is in no operation")
	if len(j.failed) > 0 {
		t.Error("a warning ended the job")
	}
}

func TestTimeoutIsSuspendedWithTheJob(t *testing.T) {
	t.Parallel()
	j, _ := lagging(t, jobserver.Config{CollectiveTimeout: time.Second})
	j.suspend(true)
	time.Sleep(2500 * time.Millisecond)
	if s := status(t, j); len(j.failed) > 0 || !s.Job.Suspended {
		t.Fatalf("while suspended: %d failures and %+v", len(j.failed), s.Job)
	}
	j.suspend(false)
	resumed := time.Now()
	f := failure(t, j)
	if waited := time.Since(resumed); f.Code != 124 || f.Rank != 1 || waited < 500*time.Millisecond {
		t.Errorf("got %+v, %v after resuming", f, waited)
	}
	wantText(t, f.Message, "over 1s (--collective-timeout)", "#300, waiting for rank 1")
}

func TestTimeoutShowsACycleBetweenKindsOfWait(t *testing.T) {
	t.Parallel()
	j, _ := lagging(t, jobserver.Config{CollectiveTimeout: 2 * time.Second})
	client := dial(t, j, 1)
	client.Tell(agentapi.TypeMeet.Frame(agentapi.Meet{Rank: 1, Operation: "barrier"}))
	f := failure(t, j)
	wantText(t, f.Message, "#300, waiting for rank 1", "in gorun barrier, waiting for ranks 0,2")
	if f.Rank != agentapi.NoRank {
		t.Errorf("rank %d is blamed for a cycle", f.Rank)
	}
}

func TestBusyRanksNeverTimeOut(t *testing.T) {
	t.Parallel()
	j := start(t, jobserver.Config{CollectiveTimeout: time.Second}, 0)
	m := join(t, j, 0)
	for seq := range uint64(50) {
		ticket := m.Board.Begin(allReduce(seq, 8))
		time.Sleep(50 * time.Millisecond)
		m.Board.End(ticket)
	}
	if len(j.failed) > 0 {
		t.Error(<-j.failed)
	}
}

func TestStatusOfTransfersAndSubgroups(t *testing.T) {
	j := twoNodes(t)
	members := []*rankconn.Member{join(t, j, 0), join(t, j, 1), join(t, j, 2)}
	members[0].Board.Begin(&oplog.Record{
		Comm: agentapi.WorldComm, Count: 4, Peer: 1, Kind: backend.Batch, Type: backend.Int8,
	})
	members[1].Tell(agentapi.TypeOpenComm.Frame(agentapi.Comm{ID: 9, Members: []int{2, 1}}))
	members[1].Board.Begin(&oplog.Record{Comm: 9, Count: 4, Peer: 2, Kind: backend.Broadcast, Type: backend.Int8})
	want := []string{"recv(4 int8, from rank 1) #0 [1]", "broadcast(4 int8, root rank 2) #0 among ranks 1-2 [2]"}
	eventually(t, fmt.Sprint(want), func() bool {
		var got []string
		for _, rank := range status(t, j).Ranks {
			for _, wait := range rank.Waits {
				got = append(got, fmt.Sprint(wait.Operation, " ", wait.For))
			}
		}
		return reflect.DeepEqual(got, want)
	})
}

func TestDisagreementOnADeviceIsNamed(t *testing.T) {
	for name, nodes := range map[string][]int{"one node": {0, 0, 0}, "across nodes": {0, 1, 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := start(t, jobserver.Config{}, nodes...)
			var watches []backend.Watch
			for rank, count := range []int64{8, 9, 8} {
				m, record := join(t, j, rank), allReduce(0, count)
				record.Device = true
				m.Board.Begin(record)
				watches = append(watches, m.Watch(agentapi.WorldComm, nil))
			}
			for _, w := range watches {
				eventually(t, "the abort", func() bool { return w.Aborted() != nil })
				wantText(t, w.Aborted().Error(), "disagree on operation #0",
					"rank 1 called allreduce(9 float32, sum)", " called allreduce(8 float32, sum)")
			}
		})
	}
}

func TestHostAndDeviceBuffersDoNotMeet(t *testing.T) {
	t.Parallel()
	j := start(t, jobserver.Config{}, 0, 0)
	for rank := range 2 {
		record := allReduce(0, 8)
		record.Device = rank == 0
		join(t, j, rank).Board.Begin(record)
	}
	eventually(t, "a warning", func() bool { return len(j.warnings()) > 0 })
	wantText(t, j.warnings()[0],
		"rank 0 called allreduce(8 float32, sum); rank 1 called allreduce(8 float32, sum) on host memory")
}

func TestTraceHasATrackForEachRankAndStream(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	trace := jobserver.NewTrace(file)
	j, now := start(t, jobserver.Config{Trace: trace}, 0, 1), time.Now().UnixNano()
	for rank := range 2 {
		m := join(t, j, rank)
		m.Tell(agentapi.TypeTrace.Frame([]agentapi.Span{
			{Name: `a "b"`, Stream: "stream 0", Start: now, End: now + 2000, Bytes: 4},
			{Name: "overlaps", Stream: "stream 0", Start: now + 1000, End: now + 4000},
			{Name: "follows", Stream: "stream 0", Start: now + 2000, End: now + 3000},
			{Name: "other", Stream: "stream 1", Start: now, End: now},
		}))
		j.exit(rank)
	}
	if err := trace.Close(); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	var events []struct {
		Name, Ph string
		Pid, Tid int
		Dur      float64
		Args     struct{ Name string }
	}
	if err := json.Unmarshal(text, &events); err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	names := map[[2]int]string{}
	var got, want []string
	for _, e := range events {
		if e.Ph == "X" {
			rank, stream := names[[2]int{e.Pid, 0}], names[[2]int{e.Pid, e.Tid}]
			got = append(got, fmt.Sprint(rank, "/", stream, "/", e.Name, "/", math.Round(e.Dur)))
		} else if e.Args.Name != "" {
			names[[2]int{e.Pid, e.Tid}] = e.Args.Name
		}
	}
	for _, rank := range []string{"rank 0 (host node0)", "rank 1 (host node1)"} {
		want = append(want, rank+`/stream 0/a "b"/2`, rank+"/stream 0 (2)/overlaps/3",
			rank+"/stream 0/follows/1", rank+"/stream 1/other/0")
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
