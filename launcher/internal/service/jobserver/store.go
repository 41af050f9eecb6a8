package jobserver

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

const (
	// entryCost stands for the memory that an entry takes beside its key and value.
	entryCost = 64
	// maxDigits keeps the arithmetic of agentapi.KVAdd quick.
	maxDigits = 1000
)

// store is the key-value store of the job and those of its nodes.
type store struct {
	server  *Server
	values  map[storeKey][]byte
	getters map[storeKey][]*waiter
	bytes   int
}

type storeKey struct {
	scope int
	name  string
}

func storeFeature(server *Server) feature {
	s := &store{server: server, values: map[storeKey][]byte{}, getters: map[storeKey][]*waiter{}}
	return feature{routes: s.routes, rankExited: func(service.Exit) { s.failHopelessGets() }}
}

func (s *store) routes(node int) wire.Router {
	return wire.Router{service.TypeKV.Handle(func(request agentapi.KV, f wire.Frame) error {
		return s.use(ticket{node, f.ID}, request, f.Payload)
	})}
}

// use serves a request. The node has checked the size of the value.
func (s *store) use(t ticket, request agentapi.KV, value []byte) error {
	scope, err := s.server.scope(request.Rank, request.Local)
	if err != nil {
		return err
	}
	if len(request.Key) == 0 || len(request.Key) > agentapi.MaxKey {
		return fmt.Errorf("a key has 1 to %d bytes, not %d", agentapi.MaxKey, len(request.Key))
	}
	key := storeKey{scope, string(request.Key)}
	stored, found := s.values[key]
	switch request.Action {
	case agentapi.KVPut:
		stored, err = nil, s.put(key, value)
	case agentapi.KVAdd:
		if !found {
			stored = []byte("0")
		}
		if stored, err = addIntegers(key.name, stored, value); err == nil {
			err = s.put(key, stored)
		}
	case agentapi.KVGet:
		if !found {
			err = fmt.Errorf("key %q has no value", key.name)
		}
	case agentapi.KVWait:
		if !found {
			s.awaitKey(t, key, request)
			return nil
		}
	default:
		err = fmt.Errorf("unknown action %q", request.Action)
	}
	if err == nil {
		s.server.reply(nil, stored, t)
	}
	return err
}

func (s *store) put(key storeKey, value []byte) error {
	growth := len(key.name) + entryCost + len(value)
	if old, found := s.values[key]; found {
		growth = len(value) - len(old)
	}
	if s.bytes+growth > agentapi.MaxStore {
		return fmt.Errorf("the store is full at %d MiB: move bulk data with gorun bcast or allgather",
			agentapi.MaxStore>>20)
	}
	s.bytes += growth
	s.values[key] = value
	s.server.reply(nil, value, ticketsOf(s.getters[key])...)
	delete(s.getters, key)
	return nil
}

func addIntegers(key string, stored, step []byte) ([]byte, error) {
	sum, ok := parseInteger(stored)
	if !ok {
		return nil, fmt.Errorf("key %q holds %.40q, which is not an integer", key, stored)
	}
	n, ok := parseInteger(step)
	if !ok {
		return nil, fmt.Errorf("%.40q is not an integer of up to %d digits", step, maxDigits)
	}
	return sum.Add(sum, n).Append(nil, 10), nil
}

func parseInteger(text []byte) (*big.Int, bool) {
	if len(text) > maxDigits {
		return nil, false
	}
	return new(big.Int).SetString(strings.TrimSpace(string(text)), 10)
}

func (s *store) awaitKey(t ticket, key storeKey, request agentapi.KV) {
	w := &waiter{ticket: t, rank: request.Rank, operation: fmt.Sprintf("gorun kv get %q", key.name)}
	w.missing = func() []int { return nil } // any rank may put it
	w.withdraw = func() {
		s.getters[key] = slices.DeleteFunc(s.getters[key], func(other *waiter) bool { return other == w })
		if len(s.getters[key]) == 0 {
			delete(s.getters, key)
		}
	}
	s.getters[key] = append(s.getters[key], w)
	s.server.wait(w, request.Timeout)
	s.failHopelessGets()
}

// failHopelessGets fails the waits for keys in each scope where some ranks have
// exited and all the others wait for keys with no time-out, so that nobody is left to put one.
func (s *store) failHopelessGets() {
	if len(s.server.exits) == 0 || len(s.getters) == 0 {
		return
	}
	stuck := map[int]bool{}
	for _, getters := range s.getters {
		for _, w := range getters {
			stuck[w.rank] = stuck[w.rank] || w.timeout == nil
		}
	}
	exitedOf := func(ranks []int) (exited []int) {
		for _, rank := range ranks {
			if _, gone := s.server.exits[rank]; gone {
				exited = append(exited, rank)
			} else if !stuck[rank] {
				return nil
			}
		}
		return exited
	}
	for key, getters := range s.getters {
		exited := exitedOf(s.server.job.RanksOn(key.scope))
		if exited == nil {
			continue
		}
		message := fmt.Sprintf("no rank is left to put %q: %s", key.name, s.server.exits[exited[0]])
		if len(exited) > 1 {
			message += fmt.Sprintf(", and %s ended too", textio.NameRanks(exited[1:]))
		}
		s.server.refuse(&agentapi.Error{Culprit: exited[0], Message: message}, getters...)
		delete(s.getters, key)
		return // those ranks may now put the keys that others wait for
	}
}
