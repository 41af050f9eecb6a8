package service_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

const patience = 30 * time.Second

var twoNodes = Options{Nodes: []int{0, 1, 0}}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("never saw: %s", what)
		}
	}
}

func join(t *testing.T, j *Job, rank int) *rankconn.Member {
	t.Helper()
	m, err := rankconn.Join(deadline(t), j.Place(rank))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func wantFailure(t *testing.T, err error, culprit int, text string) {
	t.Helper()
	if failure, ok := errors.AsType[*agentapi.Error](err); !ok || failure.Culprit != culprit || !strings.Contains(failure.Message, text) {
		t.Errorf("got %#v, want culprit %d and %q", err, culprit, text)
	}
}

func TestEachJoinEntersTheNextWorld(t *testing.T) {
	j, ctx := Start(t, twoNodes), deadline(t)
	j.Run(func(rank int, _ func(string) string) error {
		for world := range 20 {
			m, err := rankconn.Join(ctx, j.Place(rank))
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
	})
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
		before, during func(*testing.T, *Job)
		want           string
	}{
		"exits first":  {before: func(_ *testing.T, j *Job) { j.Exit(1, "exited with status 0") }, want: "exited with status 0"},
		"exits later":  {during: func(_ *testing.T, j *Job) { j.Exit(1, "exited with status 0") }, want: "exited with status 0"},
		"leaves":       {during: func(t *testing.T, j *Job) { join(t, j, 1).Close() }, want: "has left the world"},
		"node is lost": {during: func(_ *testing.T, j *Job) { j.Center.NodeLost(1, "no heartbeat") }, want: "was lost: no heartbeat"},
	} {
		t.Run(name, func(t *testing.T) {
			j, ctx := Start(t, twoNodes), deadline(t)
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
			if culprit := j.Culprit(0); culprit != 1 {
				t.Errorf("rank 0 blames %d", culprit)
			}
			late := join(t, j, 2).Watch(agentapi.WorldComm, nil)
			eventually(t, "a later member told", func() bool { return late.Left(1) != nil })
		})
	}
}

func dial(t *testing.T, j *Job, rank int) *agentapi.Client {
	t.Helper()
	client, err := agentapi.Dial(deadline(t), j.Place(rank).Socket, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func status(t *testing.T, j *Job) (s agentapi.Status) {
	t.Helper()
	client := dial(t, j, 0)
	defer client.Close()
	if _, err := client.Call(deadline(t), agentapi.TypeStatus.Frame(wire.None{}), nil, &s); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSegmentsAreSharedWithinANodeUntilReleased(t *testing.T) {
	j, ctx := Start(t, twoNodes), deadline(t)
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
	eventually(t, "the name free again", func() bool { _, _, err := members[0].Segment(ctx, "s", 8192); return err == nil })
}

func TestNoticesReachMembersOnly(t *testing.T) {
	j := Start(t, twoNodes)
	members := []*rankconn.Member{join(t, j, 0), join(t, j, 1), join(t, j, 2)}
	inside, outside := members[1].Watch(9, nil), members[2].Watch(9, nil)
	members[0].Tell(agentapi.TypeOpenComm.Frame(agentapi.Comm{ID: 9, Members: []int{0, 1}}))
	members[0].Tell(agentapi.TypeCloseComm.Frame(agentapi.Comm{ID: 9}))
	members[0].Abort(0, 0, "rank 0 gave up")
	eventually(t, "the abort everywhere", func() bool { return inside.Aborted() != nil && outside.Aborted() != nil })
	wantFailure(t, inside.Left(0), 0, "closed the communicator")
	if outside.AnyLeft() {
		t.Error("a rank outside the communicator heard of its closing")
	}
	_, err := members[1].Exchange(deadline(t), "key", nil, nil)
	wantFailure(t, err, 0, "rank 0 gave up")
}

func TestPluginIsStoppedAndItsDeathNamed(t *testing.T) {
	requests, stopped := make(chan service.PluginRequest, 1), make(chan struct{})
	options := twoNodes
	options.StartPlugin = func(_ context.Context, request service.PluginRequest) (agentapi.PluginStarted, func(), error) {
		requests <- request
		return agentapi.PluginStarted{PID: 42}, func() { close(stopped) }, nil
	}
	j := Start(t, options)
	owner, other := join(t, j, 1), join(t, j, 0).Watch(0, nil)
	var started agentapi.PluginStarted
	if _, err := owner.Client.Call(deadline(t), agentapi.TypeStartPlugin.Frame(agentapi.StartPlugin{Backend: "x"}), nil, &started); err != nil || started.PID != 42 {
		t.Fatal(started, err)
	}
	(<-requests).Failed(errors.New("plugin x crashed"))
	eventually(t, "the abort", func() bool { return other.Aborted() != nil })
	wantFailure(t, other.Aborted(), 1, "plugin x crashed")
	owner.Close()
	select {
	case <-stopped:
	case <-deadline(t).Done():
		t.Error("the plugin outlived its rank")
	}
}

func TestBadRequestsAreRefusedAndTheJobGoesOn(t *testing.T) {
	j := Start(t, twoNodes)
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
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 90, MaxVersion: 99}, "versions 90 to 99"},
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 1, MaxVersion: 1, Rank: 1}, "does not run on this node"},
		{stranger, string(agentapi.TypeJoin), agentapi.Join{MinVersion: 1, MaxVersion: 1, Plugin: true, World: 5}, "not in world 5"},
		{stranger, string(agentapi.TypeContinue), nil, "no collective"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{0, 7}}, "rank 7"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{0, 0}}, "repeated"},
		{joined, string(agentapi.TypeExchange), agentapi.Exchange{Members: []int{1, 2}}, "not a member"},
		{joined, string(agentapi.TypeSegment), agentapi.Segment{Size: -1}, "must be positive"},
	} {
		_, err := test.client.Call(deadline(t), wire.Message[any](test.method).Frame(test.body), nil, nil)
		wantFailure(t, err, agentapi.NoRank, test.want)
	}
	var welcome agentapi.Joined
	reply, err := dial(t, j, 2).Call(deadline(t), agentapi.TypeJoin.Frame(agentapi.Join{MinVersion: 1, MaxVersion: 99, Rank: 2}), nil, &welcome)
	if err != nil || welcome.Version != agentapi.Version {
		t.Errorf("a newer client got version %d: %v", welcome.Version, err)
	}
	for _, file := range reply.Files {
		file.Close()
	}
}

func TestNameRanks(t *testing.T) {
	for want, ranks := range map[string][]int{"rank 3": {3}, "ranks 0-1": {0, 1}, "ranks 0-2,5,7-8": {0, 1, 2, 5, 7, 8}} {
		if got := textio.NameRanks(ranks); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
