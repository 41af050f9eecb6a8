package watchdog

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

func TestWhatProvesAHang(t *testing.T) {
	python := func(function, file string) stack.Frame {
		return stack.Frame{Language: stack.Python, Function: function, File: file, Line: 1}
	}
	user := python("train", "/work/train.py")
	inCall := python("recv", "/env/site-packages/torch/distributed/distributed_c10d.py")
	onDevice := stack.Frame{Language: stack.Native, Function: "cudaStreamSynchronize", Module: "/env/libcudart.so"}
	progressBar := python("run", "/env/site-packages/tqdm/_monitor.py")
	pickles := python("broadcast_object_list", inCall.File)
	server := python("serve_forever", "/env/lib/python3.12/socketserver.py")
	loader := python("do_one_step", "/env/site-packages/torch/utils/data/_utils/pin_memory.py")
	glooProbe := python("run", "/proc/7/fd/11/gorun-probe-X/gorun_gloo.py")
	inGo := func(function string) stack.Frame { return stack.Frame{Language: stack.Go, Function: function} }
	const ccl = "github.com/gorun-hpc/gorun/ccl."
	goRecv, collector := inGo(ccl+"(*Comm).Recv"), inGo("runtime.gopark")
	calls := func(name string) probe.Activity { return probe.Activity{Collectives: []probe.Operation{{Name: name}}} }
	receives := func(from int, others ...probe.Operation) probe.Activity {
		return probe.Activity{Transfers: append(others, probe.Operation{Name: "recv", Peer: from})}
	}
	cycle := [3]probe.Activity{receives(1), receives(2), receives(0)}
	behind := [3]probe.Activity{calls("allreduce"), {}, calls("allreduce")}
	mismatch := [3]probe.Activity{calls("allreduce"), calls("broadcast"), calls("allreduce")}
	transfer := [3]probe.Activity{
		receives(1, probe.Operation{Name: "send", Peer: 1}), receives(2, probe.Operation{Name: "recv"}), receives(0),
	}
	const exited = "exited with status 0"

	for name, c := range map[string]struct {
		activities [3]probe.Activity
		// state is rank 1's, main the innermost frame of all ranks, and thread that of another thread of rank 0.
		state        string
		main, thread stack.Frame
		want         string
	}{
		"a cycle":              {cycle, Running, inCall, progressBar, "every rank waits"},
		"beside a data loader": {cycle, Running, inCall, loader, "every rank waits"},
		"beside gorun's probe": {cycle, Running, inCall, glooProbe, "every rank waits"},
		"in Go":                {cycle, Running, goRecv, collector, "every rank waits"},
		"a copy":               {cycle, Running, inGo(ccl + "(*Comm).Copy"), collector, ""},
		"a poll":               {cycle, Running, inGo(ccl + "(*Work).Wait"), collector, ""},
		"a server in Go":       {cycle, Running, goRecv, inGo("internal/poll.(*FD).Accept"), ""},
		"a server in Python":   {cycle, Running, inCall, server, ""},
		"a large object":       {cycle, Running, pickles, progressBar, ""},
		"early receives":       {cycle, Running, user, progressBar, ""},
		"and a long kernel":    {cycle, Running, onDevice, progressBar, ""},
		"a thread that sends":  {cycle, Running, inCall, user, ""},
		"a debugger":           {cycle, Stopped, inCall, progressBar, ""},
		"a quiet node":         {cycle, unreachable, inCall, progressBar, ""},
		"a long transfer":      {transfer, Running, inCall, progressBar, ""},
		"a late rank":          {behind, Running, inCall, progressBar, ""},
		"a rank that has left": {behind, exited, onDevice, user, "rank 1 (host a) " + exited + " without issuing"},
		"and others that save": {behind, exited, user, user, ""},
		"a mismatch":           {mismatch, Running, onDevice, user, "rank 0 called allreduce; rank 1 called broadcast"},
	} {
		s := NewSnapshot(&service.Job{Nodes: make([]int, 3), Hosts: []string{"a"}})
		stacks := []stack.Stack{{Role: stack.Thread, State: stack.Sleeping, Frames: []stack.Frame{c.thread}}}
		for rank, state := range []string{Running, c.state, Running} {
			member := probe.Membership{Rank: rank, Library: "NCCL", Member: rank, Size: 3}
			s.AddReport(Report{
				Ranks:   []agentapi.RankStatus{{Rank: rank, State: state}},
				Members: []Member{{Membership: member, Activity: c.activities[rank]}},
			})
			frames := []stack.Frame{c.main, user}
			stacks = append(stacks, stack.Stack{Rank: rank, Role: stack.Main, State: stack.Sleeping, Frames: frames})
		}
		s.Finish()
		impasse := s.Impasse()
		_, proven := NewFindings(s, []Captured{{Groups: stack.Merge(stacks)}}).Confirms(impasse)
		proven = proven && impasse.Reason != ""
		if proven != (c.want != "") || !strings.Contains(impasse.Reason, c.want) {
			t.Errorf("%s: proven is %v, with %q", name, proven, impasse.Reason)
		}
	}
}

func TestAReceiveFromAnyRankMayBeUnderWay(t *testing.T) {
	s := NewSnapshot(&service.Job{Nodes: make([]int, 2), Hosts: []string{"a"}})
	for rank, op := range []probe.Operation{{Name: "send", Peer: 1}, {Name: "recv", Peer: probe.NoMember}} {
		op.State = probe.Running
		s.AddReport(Report{
			Ranks: []agentapi.RankStatus{{Rank: rank, State: Running}},
			Members: []Member{{
				Membership: probe.Membership{Rank: rank, Library: "Gloo", Member: rank, Size: 2},
				Activity:   probe.Activity{Transfers: []probe.Operation{op}},
			}},
		})
	}
	if s.Finish(); s.Impasse().Reason != "" {
		t.Errorf("a long transfer is taken for a hang: %s", s.Impasse().Reason)
	}
}
