package conformance

import (
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// needsLateRank makes a call on every rank that cannot end before rank late has made it. That rank begins only
// when the others have waited a while and said so, so the verdict rests on no clock, which nodes do not share.
func (r *run) needsLateRank(late int, what string, call func() error) error {
	done := make(chan error, 1)
	if r.rank != late {
		go func() { done <- call() }()
		select {
		case err := <-done:
			if err == nil {
				err = fmt.Errorf("on rank %d, %s was done before rank %d had entered it", r.rank, what, late)
			}
			return err
		case <-time.After(lateness):
		}
	}
	_, err := r.meet(r.ctx, nil, nil)
	switch {
	case r.rank != late:
		if err != nil {
			r.world.Abort(err)
		}
		return <-done
	case err != nil:
		return err
	}
	return call()
}

func checkBarrier(r *run) error {
	return r.each(min(r.size, 3), func(late int) error {
		return r.needsLateRank(late, "the barrier", func() error { return r.world.Barrier(r.ctx) })
	})
}

// checkEvents waits for the event behind a receive, and behind a reduction. The second round records the same events.
func checkEvents(r *run) error {
	c := r.typical(backend.AllReduce, 1000)
	x, err := r.world.Alloc(r.ctx, c.Type, c.Count)
	if err != nil {
		return err
	}
	s := r.world.Stream(1)
	if err := r.each(4, func(i int) error {
		late := i / 2
		if i%2 == 1 {
			return r.needsLateRank(late, "the event behind an allreduce",
				func() error { return s.AllReduce(x, x, c.Reduction).Wait(r.ctx) })
		}
		return r.needsLateRank(late, "the event behind a receive", func() error {
			if r.rank != late {
				return s.Recv(x, late).Wait(r.ctx)
			}
			var sends []ccl.Transfer
			for peer := range r.size {
				if peer != late {
					sends = append(sends, ccl.SendTo(x, peer))
				}
			}
			return s.Batch(sends...).Wait(r.ctx)
		})
	}); err != nil {
		return err
	}
	return x.Free()
}
