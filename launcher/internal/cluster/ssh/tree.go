package ssh

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// In a large job the coordinator logs in to a few hosts, which log in to others as its deputies. Such a login only
// starts gorun, which then calls the coordinator as it would under srun. So no node needs its parent afterwards,
// and the coordinator makes any login itself that a deputy has failed at, for whatever reason.

const (
	// deputyTimeout is how long a node gets to ask for its orders. A firewall may keep it from doing so.
	deputyTimeout = 5 * time.Second
	// orderTimeout is how long it gets for a login, which may include a copy of gorun.
	orderTimeout = 30 * time.Second
)

// tree starts the agents of one call of Start.
type tree struct {
	*starter
	hosts  []job.Host
	report func(nodeset.Arrival)
	// places holds the indexes of the hosts that need a login, level by level.
	places []int
	turns  chan struct{}
	// callback is nil if the coordinator makes all logins.
	callback *nodeset.Callback
	// awaited maps a ticket, which is the name that a caller gives, to a channel for its call.
	awaited sync.Map
}

// grow starts the agents.
func (t *tree) grow(ctx context.Context) {
	// Another command, such as a scheduler's, may mean something else on a node.
	if len(t.places) > t.spec.Nodes.TreeFanout() && filepath.Base(t.args[0]) == "ssh" {
		callback, server, err := nodeset.ListenForCalls(ctx, t.spec.Nodes.Interface, func(call nodeset.Call) {
			if !t.settle(call.Greeting.Name, &call) {
				call.Close()
			}
		})
		if err == nil {
			t.callback, t.servers = &callback, append(t.servers, server)
		}
	}
	t.startEach(ctx, -1, t.callback != nil)
}

func (t *tree) children(place int) (first, end int) {
	return relay.Children(place, len(t.places), t.spec.Nodes.TreeFanout())
}

// startEach has the coordinator log in to the children of a place. They become deputies if delegate is set.
func (t *tree) startEach(ctx context.Context, place int, delegate bool) {
	for child, end := t.children(place); child < end; child++ {
		t.logins.Go(func() { t.start(ctx, child, nil, delegate) })
	}
}

// start starts the agent of a place, and then those below it. It reports whether deputy, if there is one, did it.
func (t *tree) start(ctx context.Context, place int, deputy *nodeset.Call, delegate bool) (byDeputy bool) {
	host := t.hosts[t.places[place]]
	o := setup{Interfaces: t.spec.Nodes.Interface, User: host.User, Limits: t.limits}
	first, end := t.children(place)
	if delegate = delegate && first < end; !delegate {
		t.startEach(ctx, place, false)
	}
	var orders <-chan *nodeset.Call
	prepare := func() setup { // a login that has been given up must not take the next one's orders
		if delegate {
			t.settle(o.OrdersTicket, nil)
			o.Callback = t.callback
			o.OrdersTicket, orders = t.expect()
		}
		return o
	}
	a := nodeset.Arrival{Index: t.places[place], OfHost: true}
	if deputy != nil {
		a.Member = t.startThrough(ctx, deputy, host, prepare())
	}
	if byDeputy = a.Member != nil; !byDeputy {
		select {
		case t.turns <- struct{}{}:
		case <-ctx.Done():
			return false
		}
		a.Member, a.Err = t.startAgent(ctx, host, prepare())
		<-t.turns
	}
	t.report(a)
	switch {
	case delegate && a.Err != nil:
		t.startEach(ctx, place, true)
	case delegate:
		t.logins.Go(func() { t.startBelow(ctx, place, t.await(ctx, o.OrdersTicket, orders, deputyTimeout)) })
	}
	return byDeputy
}

// startBelow has the node of a place start its children. deputy is nil if it has not asked for orders.
func (t *tree) startBelow(ctx context.Context, place int, deputy *nodeset.Call) {
	if deputy == nil {
		t.startEach(ctx, place, false)
		return
	}
	context.AfterFunc(ctx, func() { deputy.Close() })
	go func() {
		for failed := ""; deputy.Receive(&failed) == nil; {
			t.settle(failed, nil)
		}
	}()
	// One login goes first, since a node without a key could get itself barred for a crowd of them.
	tried, able := false, true
	for child, end := t.children(place); child < end; child++ {
		switch sameUser := t.hosts[t.places[child]].User == t.hosts[t.places[place]].User; {
		case !sameUser || !able:
			t.logins.Go(func() { t.start(ctx, child, nil, able) })
		case !tried:
			tried, able = true, t.start(ctx, child, deputy, true)
		default:
			t.logins.Go(func() { t.start(ctx, child, deputy, true) })
		}
	}
}

// startThrough returns nil if the deputy has failed to start the host's agent.
func (t *tree) startThrough(ctx context.Context, deputy *nodeset.Call, host job.Host, o setup) *nodeset.Member {
	var calls <-chan *nodeset.Call
	o.Callback = t.callback
	o.Ticket, calls = t.expect()
	go func() { // it blocks while the deputy is silent
		if deputy.Send(order{Path: t.path, Args: t.loginArgs(host), Script: t.bundle.script, Setup: o}) != nil {
			t.settle(o.Ticket, nil)
		}
	}()
	call := t.await(ctx, o.Ticket, calls, orderTimeout)
	if call == nil {
		return nil
	}
	call.Greeting.Name = host.Name
	return nodeset.NewMember(nodeset.Node{Host: host, Stream: call.Admit()}, call.Greeting)
}

// expect returns a new ticket, and the channel on which it is settled.
func (t *tree) expect() (string, <-chan *nodeset.Call) {
	ticket, calls := rand.Text(), make(chan *nodeset.Call, 1)
	t.awaited.Store(ticket, calls)
	return ticket, calls
}

// settle hands on a ticket's call, or nil for none. It reports whether the ticket was still open.
func (t *tree) settle(ticket string, call *nodeset.Call) bool {
	calls, open := t.awaited.LoadAndDelete(ticket)
	if open {
		calls.(chan *nodeset.Call) <- call
	}
	return open
}

// await returns a ticket's call. If that is nil, a later one is turned away.
func (t *tree) await(
	ctx context.Context, ticket string, calls <-chan *nodeset.Call, limit time.Duration,
) *nodeset.Call {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { t.settle(ticket, nil) })()
	return <-calls
}
