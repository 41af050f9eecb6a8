package relay

import (
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

// site is a node, with what it has been given.
type site struct {
	*Node
	member Member
	mu     sync.Mutex
	got    []string
	// direct counts the entries that the root has sent it.
	direct int
}

func (s *site) state() ([]string, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.got), s.direct
}

// grow makes a tree of 7 nodes, with two below each: 2 and 3 below 0, 4 and 5 below 1, and 6 below 2.
func grow(t *testing.T, patience time.Duration, edit func([]*site)) (*Root, []*site) {
	var root *Root
	var sites []*site
	secret := rand.Text()
	for i := range 7 {
		s := &site{}
		replies := wire.Router{
			TypeOpened.To(func(port int) { s.member.Address = fmt.Sprint("127.0.0.1:", port) }),
			TypeHave.To(func(have uint32) { root.Confirm(i, have) }),
		}
		s.Node = NewNode(func(f wire.Frame) { _ = replies.Dispatch(f) }, func(f wire.Frame) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.got = append(s.got, f.Type+string(f.Payload))
		})
		t.Cleanup(s.Close)
		_ = s.Receive(Open(secret))
		s.member.Send = queue.New(func(f wire.Frame) {
			if strings.HasPrefix(f.Type, entryPrefix) {
				s.mu.Lock()
				s.direct++
				s.mu.Unlock()
			}
			_ = s.Receive(f)
		}).Put
		sites = append(sites, s)
	}
	edit(sites)
	var members []Member
	for _, s := range sites {
		members = append(members, s.member)
	}
	root = NewRoot(members, 2, patience)
	t.Cleanup(root.Close)
	root.Begin(slices.Repeat([]wire.Frame{{Type: "start"}}, len(sites)), []byte(" plan"))
	return root, sites
}

func publish(root *Root, from, to int) {
	for i := from; i < to; i++ {
		root.Broadcast(wire.Frame{Type: strconv.Itoa(i)})
	}
}

// await waits until the sites have been given the first frame and count entries, each once and in order.
func await(t *testing.T, sites []*site, count int, first ...string) {
	t.Helper()
	want := append([]string{"start plan"}, first...)
	for i := range count {
		want = append(want, strconv.Itoa(i))
	}
	deadline := time.Now().Add(time.Minute)
	for _, s := range sites {
		for got, _ := s.state(); !slices.Equal(got, want); got, _ = s.state() {
			if len(got) >= len(want) || time.Now().After(deadline) {
				t.Fatalf("a node got %q, want %q", got, want)
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestTheRootSendsToItsChildrenAlone(t *testing.T) {
	t.Parallel()
	root, sites := grow(t, time.Hour, func([]*site) {})
	for _, s := range sites {
		s.member.Send(wire.Frame{Type: "stop"}) // which must not overtake the plan
	}
	await(t, sites, 0, "stop")
	publish(root, 0, 50)
	await(t, sites, 50, "stop")
	for i, want := range []int{51, 51, 0, 0, 0, 0, 0} {
		if _, direct := sites[i].state(); direct != want {
			t.Errorf("the root sent node %d %d entries, want %d", i, direct, want)
		}
	}
	for kept, deadline := 1, time.Now().Add(time.Minute); kept > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the root still keeps %d entries", kept)
		}
		root.mu.Lock()
		kept = len(root.kept)
		root.mu.Unlock()
	}
}

func TestALostNodeLosesNobodyBelowIt(t *testing.T) {
	t.Parallel()
	root, sites := grow(t, 300*time.Millisecond, func([]*site) {})
	publish(root, 0, 20)
	await(t, sites, 20)
	sites[0].Close()
	publish(root, 20, 40)
	await(t, sites[1:], 40)
}

func TestNodesThatCannotBeCalled(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	root, sites := grow(t, 300*time.Millisecond, func(sites []*site) {
		for _, s := range sites {
			s.member.Address = silent.Addr().String()
		}
		sites[3].Close()
		sites[3].member.Address = ""
	})
	publish(root, 0, 20)
	await(t, sites, 20)
}

// Without patience, entries reach a node by both ways.
func TestNothingComesTwice(t *testing.T) {
	t.Parallel()
	root, sites := grow(t, 0, func([]*site) {})
	for i := range 30 {
		publish(root, 10*i, 10*i+10)
		time.Sleep(confirmEvery / 10)
	}
	await(t, sites, 300)
}

func TestASlowTreeIsAdoptedLittleByLittle(t *testing.T) {
	sent := make([]int, 4)
	var members []Member
	for i := range sent {
		members = append(members, Member{Address: "nowhere", Send: func(wire.Frame) { sent[i]++ }})
	}
	root := NewRoot(members, 1, -time.Hour)
	defer root.Close()
	root.review = time.NewTimer(time.Hour) // the test does the reviews
	root.Broadcast(wire.Frame{Payload: make([]byte, mostOwed)})
	for node, want := range [][]int{{1, 1, 0, 0}, {1, 1, 1, 0}, {1, 1, 1, 1}} {
		root.catchUp()
		root.catchUp()
		if !slices.Equal(sent, want) {
			t.Fatalf("sent %v entries, want %v", sent, want)
		}
		root.Confirm(node+1, 1)
	}
}
