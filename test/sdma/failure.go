package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/ccl"
)

func expectFailure(err error, words string) {
	if err == nil || !strings.Contains(err.Error(), words) {
		check(fmt.Errorf("want a failure with %q, got %w", words, err))
	}
}

// abort has rank 0 give up on a collective that it cannot reach. No rank may take the result for good, and
// all streams must drain.
func abort(r *rank) {
	x := r.alloc(4<<20, 0)
	stream := must(r.device.NewStream(false))
	s := r.DeviceStream(uintptr(stream))
	if r.Rank() == 0 {
		check(s.Recv(x, 1).Err())
	}
	work := s.AllReduce(x, x, ccl.Sum)
	check(work.Err())
	// The abort may overtake the end of this meeting.
	if err := r.meet(); r.Rank() == 0 {
		check(err)
		r.Abort(errors.New("gave up"))
	}
	err := work.Wait(r.ctx)
	expectFailure(err, "gave up")
	if culprit, ok := ccl.Culprit(err); !ok || culprit != 0 {
		check(fmt.Errorf("rank 0 is not blamed for: %w", err))
	}
	check(r.device.Synchronize(stream))
}

// disagree has the last rank pass another count. sdma or the watchdog reports it, whichever sees it first.
func disagree(r *rank) {
	x := r.alloc(4000, 0).As(ccl.Float32)
	if r.Rank() == r.Size()-1 {
		x = x.Range(0, 999)
	}
	expectFailure(r.AllReduce(r.ctx, x, x, ccl.Sum), "999 float32")
}
