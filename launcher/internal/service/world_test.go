package service_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/textio"
)

func TestEachJoinEntersTheNextWorld(t *testing.T) {
	j, ctx := twoNodes(t), deadline(t)
	visit := func(rank int) error {
		for world := range 20 {
			m, err := rankconn.Join(ctx, j.place(rank))
			if err != nil {
				return err
			}
			parts, err := m.Exchange(ctx, "key", []int{2, 0, 1}, []byte(strings.Repeat("x", rank*world)))
			if err = errors.Join(err, m.Close()); err != nil {
				return err
			}
			if m.World != world || len(parts[0]) != 2*world || len(parts[1]) != 0 || len(parts[2]) != world {
				return fmt.Errorf("join %d gave world %d and parts %q", world, m.World, parts)
			}
		}
		return nil
	}
	failures := make(chan error)
	for rank := range 3 {
		go func() { failures <- visit(rank) }()
	}
	if err := errors.Join(<-failures, <-failures, <-failures); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the worlds' memory freed", func() bool { return openSegments(t) == 0 })
}

func openSegments(t *testing.T) (count int) {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.Contains(target, "memfd:gorun") {
			count++
		}
	}
	return count
}

func TestAbsentRankFailsThoseWhoWait(t *testing.T) {
	for name, test := range map[string]struct {
		before, during func(*testing.T, *rig)
		want           string
	}{
		"exits first": {before: func(_ *testing.T, j *rig) { j.exit(1) }, want: "exited with status 0"},
		"exits later": {during: func(_ *testing.T, j *rig) { j.exit(1) }, want: "exited with status 0"},
		"leaves":      {during: func(t *testing.T, j *rig) { join(t, j, 1).Close() }, want: "has left the world"},
		"node is lost": {
			during: func(_ *testing.T, j *rig) { j.server.NodeLost(1, "no heartbeat") },
			want:   "was lost: no heartbeat",
		},
	} {
		t.Run(name, func(t *testing.T) {
			j, ctx := twoNodes(t), deadline(t)
			if test.before != nil {
				test.before(t, j)
			}
			m, failed := join(t, j, 0), make(chan error)
			go func() { _, err := m.Exchange(ctx, "key", nil, nil); failed <- err }()
			if test.during != nil {
				eventually(t, "rank 0 waiting", func() bool { return len(status(t, j).Ranks[0].Waits) == 1 })
				test.during(t, j)
			}
			err := <-failed
			wantFailure(t, err, 1, "rank 1 (host node1")
			wantFailure(t, err, 1, test.want)
			if culprit := j.culprit(0); culprit != 1 {
				t.Errorf("rank 0 blames %d", culprit)
			}
			late := join(t, j, 2).Watch(agentapi.WorldComm, nil)
			eventually(t, "a later member told", func() bool { return late.Left(1) != nil })
		})
	}
}

func TestSegmentsAreSharedWithinANodeUntilReleased(t *testing.T) {
	j, ctx := twoNodes(t), deadline(t)
	members := []*rankconn.Member{join(t, j, 0), join(t, j, 1), join(t, j, 2)}
	var seen []byte
	var releases []func()
	for _, m := range members {
		memory, release, err := m.Segment(ctx, "s", 4096)
		if err != nil {
			t.Fatal(err)
		}
		seen, releases = append(seen, memory[0]), append(releases, release)
		memory[0] = 7
	}
	if !reflect.DeepEqual(seen, []byte{0, 0, 7}) {
		t.Errorf("ranks saw %v", seen)
	}
	_, _, err := members[0].Segment(ctx, "s", 8192)
	wantFailure(t, err, agentapi.NoRank, "has 4096 bytes")
	for _, release := range releases {
		release()
	}
	eventually(t, "the name free again", func() bool {
		_, _, err := members[0].Segment(ctx, "s", 8192)
		return err == nil
	})
}

func TestNoticesReachMembersOnly(t *testing.T) {
	j := twoNodes(t)
	j.uplinks[1].Lock() // so that the notices overtake the news that node1 has a member
	release := sync.OnceFunc(j.uplinks[1].Unlock)
	defer release()
	members := []*rankconn.Member{join(t, j, 0), join(t, j, 1), join(t, j, 2)}
	inside, outside := members[1].Watch(9, nil), members[2].Watch(9, nil)
	members[0].Tell(agentapi.TypeOpenComm.Frame(agentapi.Comm{ID: 9, Members: []int{0, 1}}))
	members[0].Tell(agentapi.TypeCloseComm.Frame(agentapi.Comm{ID: 9}))
	members[0].Abort(0, 0, "rank 0 gave up")
	eventually(t, "the abort on node0", func() bool { return outside.Aborted() != nil })
	release()
	eventually(t, "the abort on node1", func() bool { return inside.Aborted() != nil })
	wantFailure(t, inside.Left(0), 0, "closed the communicator")
	if outside.AnyLeft() {
		t.Error("a rank outside the communicator heard of its closing")
	}
	_, err := members[1].Exchange(deadline(t), "key", nil, nil)
	wantFailure(t, err, 0, "rank 0 gave up")
}

func TestBadRequestsAreRefusedAndTheJobGoesOn(t *testing.T) {
	j := twoNodes(t)
	stranger, joined := dial(t, j, 0), join(t, j, 0).Client
	for _, test := range []struct {
		client *agentapi.Client
		method string
		body   any
		want   string
	}{
		{stranger, "teleport", nil, "newer gorun"},
		{stranger, string(agentapi.TypeExchange), nil, `needs a "join" first`},
		{stranger, string(agentapi.TypeJoin), "text", "malformed"},
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 90}, "version 90, and this gorun version 1"},
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 1, Rank: 1}, "does not run on this node"},
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 1, Plugin: true, World: 5}, "not in world 5"},
		{stranger, string(agentapi.TypeContinue), nil, "no collective"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{0, 7}}, "rank 7"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{0, 0}}, "repeated"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{1, 2}}, "not a member"},
		{joined, string(agentapi.TypeSegment), agentapi.Segment{Size: -1}, "must be positive"},
	} {
		_, err := test.client.Call(deadline(t), wire.Message[any](test.method).Frame(test.body), nil, nil)
		wantFailure(t, err, agentapi.NoRank, test.want)
	}
	// As a program built against the first release sends it.
	join := wire.Frame{Type: "join", Body: []byte(`{"MinVersion":1,"MaxVersion":1,"Rank":2,"Plugin":false,"World":0}`)}
	reply, err := dial(t, j, 2).Call(deadline(t), join, nil, nil)
	want := `{"Version":1,"World":0,"Nodes":[0,1,0],"Trace":false,"Address":"","Secret":null}`
	if err != nil || reply.Type != "reply" || string(reply.Body) != want || len(reply.Files) != 2 {
		t.Errorf("got %s %s with %d files: %v", reply.Type, reply.Body, len(reply.Files), err)
	}
	wire.CloseFiles(reply.Files)
}

func TestNameRanks(t *testing.T) {
	cases := map[string][]int{"rank 3": {3}, "ranks 0-1": {0, 1}, "ranks 0-2,5,7-8": {0, 1, 2, 5, 7, 8}}
	for want, ranks := range cases {
		if got := textio.NameRanks(ranks); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
