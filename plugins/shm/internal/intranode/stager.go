package intranode

import "time"

const (
	// leastUncached is the size from which a piece may be written past the caches.
	leastUncached = 8 << 10
	// trialPeriod is the number of such pieces from one trial of both ways to the next.
	trialPeriod = 256
	// distantFactor is how much slower a cached write must be before it is given up. Readers pay
	// for an uncached one too, so the two break even well above 1.
	distantFactor = 2.5
)

// A stager copies private data to where peers will read it. Between cores that share no
// cache, taking the lines back from the readers costs more than a trip through memory.
// Topology cannot tell: threads move, and a virtual machine hides it. So the stager
// times both ways now and then. Readers need not know which it takes.
//
// The zero value writes through the caches. It is for one goroutine at a time.
type stager struct {
	pieces           uint32
	distant          bool
	cached, uncached trials
}

// trials holds the last two costs of a way of writing, in nanoseconds a byte.
type trials [2]float32

// cost is the lesser, since an interrupt or a page fault only ever adds time.
func (t *trials) cost() float32 { return min(t[0], t[1]) }

// put is copy for slices that do not overlap.
func (s *stager) put(dst, src []byte) int {
	size := min(len(dst), len(src))
	if size < leastUncached {
		return move(dst, src)
	}
	s.pieces++
	turn := s.pieces % trialPeriod
	onTrial, uncached := turn >= trialPeriod-2, s.distant
	var start time.Time
	if onTrial {
		start, uncached = time.Now(), turn == trialPeriod-1
	}
	if uncached {
		moveUncached(dst[:size], src[:size])
	} else {
		move(dst, src)
	}
	if onTrial {
		s.record(uncached, float32(time.Since(start))/float32(size))
	}
	return size
}

// record takes the result of a trial. The uncached one comes second, and decides.
func (s *stager) record(uncached bool, cost float32) {
	if !uncached {
		s.cached = trials{cost, s.cached[0]}
		return
	}
	s.uncached = trials{cost, s.uncached[0]}
	s.distant = s.cached.cost() > distantFactor*s.uncached.cost()
}
