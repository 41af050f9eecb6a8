package service

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
)

const (
	// entryCost stands for the memory that an entry takes beside its key and value.
	entryCost = 64
	// maxDigits keeps the arithmetic of agentapi.KVAdd quick.
	maxDigits = 1000
)

// store is the key-value store of the job and those of its nodes.
type store struct {
	values  map[storeKey][]byte
	getters map[storeKey][]*waiter
	bytes   int
}

type storeKey struct {
	scope int
	name  string
}

func (c *Center) useStore(t ticket, request agentapi.KV, value []byte) error {
	switch {
	case !c.job.hasRank(request.Rank):
		return refusal("the job has no rank %d", request.Rank)
	case len(request.Key) == 0 || len(request.Key) > agentapi.MaxKey:
		return refusal("a key has 1 to %d bytes, not %d", agentapi.MaxKey, len(request.Key))
	case len(value) > agentapi.MaxValue:
		return refusal("the value is over the limit of %d MiB", agentapi.MaxValue>>20)
	}
	if c.store.values == nil {
		c.store.values, c.store.getters = map[storeKey][]byte{}, map[storeKey][]*waiter{}
	}
	key := storeKey{c.scopeOf(request.Rank, request.Local), string(request.Key)}
	stored, found := c.store.values[key]
	var err error
	switch request.Action {
	case agentapi.KVPut:
		stored, err = nil, c.put(key, value)
	case agentapi.KVAdd:
		if !found {
			stored = []byte("0")
		}
		if stored, err = addIntegers(key.name, stored, value); err == nil {
			err = c.put(key, stored)
		}
	case agentapi.KVGet:
		if !found {
			err = refusal("key %q has no value", key.name)
		}
	case agentapi.KVWait:
		if !found {
			c.awaitKey(t, key, request)
			return nil
		}
	default:
		err = refusal("unknown action %q", request.Action)
	}
	if err == nil {
		c.answer([]ticket{t}, answer{}, stored)
	}
	return err
}

func (c *Center) put(key storeKey, value []byte) error {
	growth := len(key.name) + entryCost + len(value)
	if old, found := c.store.values[key]; found {
		growth = len(value) - len(old)
	}
	if c.store.bytes+growth > agentapi.MaxStore {
		return refusal("the store is full at %d MiB: move bulk data with gorun bcast or allgather", agentapi.MaxStore>>20)
	}
	c.store.bytes += growth
	c.store.values[key] = value
	c.answer(ticketsOf(c.store.getters[key]), answer{}, value)
	delete(c.store.getters, key)
	return nil
}

func addIntegers(key string, stored, step []byte) ([]byte, error) {
	sum, ok := parseInteger(stored)
	if !ok {
		return nil, refusal("key %q holds %.40q, which is not an integer", key, stored)
	}
	n, ok := parseInteger(step)
	if !ok {
		return nil, refusal("%.40q is not an integer of up to %d digits", step, maxDigits)
	}
	return sum.Add(sum, n).Append(nil, 10), nil
}

func parseInteger(text []byte) (*big.Int, bool) {
	if len(text) > maxDigits {
		return nil, false
	}
	return new(big.Int).SetString(strings.TrimSpace(string(text)), 10)
}

func (c *Center) awaitKey(t ticket, key storeKey, request agentapi.KV) {
	w := &waiter{ticket: t, rank: request.Rank, operation: fmt.Sprintf("gorun kv get %q", key.name)}
	w.missing = func() []int { return nil } // any rank may put it
	w.withdraw = func() {
		c.store.getters[key] = slices.DeleteFunc(c.store.getters[key], func(other *waiter) bool { return other == w })
		if len(c.store.getters[key]) == 0 {
			delete(c.store.getters, key)
		}
	}
	c.store.getters[key] = append(c.store.getters[key], w)
	c.wait(w, request.Timeout)
	c.failHopelessGets()
}

// failHopelessGets fails the waits for keys in each scope where some ranks have
// exited and all the others wait for keys with no time-out, so that nobody is left to put one.
func (c *Center) failHopelessGets() {
	if len(c.exits) == 0 || len(c.store.getters) == 0 {
		return
	}
	stuck := map[int]bool{}
	for _, getters := range c.store.getters {
		for _, w := range getters {
			stuck[w.rank] = stuck[w.rank] || w.timeout == nil
		}
	}
	exitedOf := func(ranks []int) (exited []int) {
		for _, rank := range ranks {
			if _, gone := c.exits[rank]; gone {
				exited = append(exited, rank)
			} else if !stuck[rank] {
				return nil
			}
		}
		return exited
	}
	for key, getters := range c.store.getters {
		exited := exitedOf(c.ranksOf(key.scope))
		if exited == nil {
			continue
		}
		failure := &agentapi.Error{Culprit: exited[0], Message: fmt.Sprintf("no rank is left to put %q: %s", key.name, c.exits[exited[0]])}
		if len(exited) > 1 {
			failure.Message += fmt.Sprintf(", and %s ended too", textio.NameRanks(exited[1:]))
		}
		c.refuse(getters, failure)
		delete(c.store.getters, key)
		return // those ranks may now put the keys that others wait for
	}
}
