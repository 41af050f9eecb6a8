package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
)

// meetingTimeout bounds rank 1's wait for rank 0, whose Submit may be waiting for rank 1.
const meetingTimeout = time.Second

// hold makes rank 0 receive x on s, and rank 1 send it only after rank 0 has
// run enqueue. All that rank 0 enqueues behind the receive must therefore wait.
// It returns when the transfer and the work from enqueue are done.
func (r *run) hold(s ccl.Stream, x ccl.Buffer, enqueue func(transfer *ccl.Work) *ccl.Work) error {
	pair := []int{0, 1}
	transfer := s.After()
	switch r.rank {
	case 0:
		transfer = s.Recv(x, 1)
	case 1:
		ctx, cancel := context.WithTimeout(r.ctx, meetingTimeout)
		_, _ = r.meet(ctx, pair, nil) // going on early makes the check weaker, not wrong
		cancel()
		time.Sleep(lateness)
		transfer = s.Send(x, 0)
	}
	last := enqueue(transfer)
	if r.rank == 0 {
		if _, err := r.meet(r.ctx, pair, nil); err != nil {
			return err
		}
	}
	if err := last.Wait(r.ctx); err != nil {
		return err
	}
	return transfer.Wait(r.ctx)
}

// checkStreamOrder gives each declared operation an input that the stream has yet to write.
func checkStreamOrder(r *run) error {
	var cases []ccltest.Case
	for _, kind := range dataKinds() {
		if c := r.typical(kind, 1000); r.declares(c) {
			cases = append(cases, c)
		}
	}
	token, err := r.world.Alloc(r.ctx, ccl.Uint8, 1)
	if err != nil {
		return err
	}
	defer token.Free() //nolint:errcheck // the copy check covers Free
	return r.each(len(cases), func(i int) error {
		if err := r.runBehindItsInput(cases[i], token); err != nil {
			return fmt.Errorf("behind a receive and a copy on its stream: %w", err)
		}
		return nil
	})
}

func (r *run) runBehindItsInput(c ccltest.Case, token ccl.Buffer) error {
	trial, err := ccltest.Prepare(r.ctx, r.world, c)
	if err != nil {
		return err
	}
	input := trial.Input().As(ccl.Uint8)
	saved, err := r.world.Alloc(r.ctx, ccl.Uint8, input.Len())
	if err != nil {
		return err
	}
	if err := errors.Join(r.world.Copy(r.ctx, saved, input),
		r.world.Copy(r.ctx, input, ccl.Slice(make([]byte, input.Len())))); err != nil {
		return err
	}
	s := r.world.Stream(1)
	if err := r.hold(s, token, func(*ccl.Work) *ccl.Work {
		s.Copy(input, saved)
		return trial.Start(s)
	}); err != nil {
		return fmt.Errorf("%v: %w", c, err)
	}
	return errors.Join(trial.Verify(r.ctx), saved.Free())
}

// checkStreamWait passes late data down a chain of streams, each waiting for the one before.
func checkStreamWait(r *run) error {
	const size = 1000
	chains := [][]int{{1, 2}, {0, 1}, {2, 0}, {1, 2, 3, 1, 2}}
	return r.each(len(chains), func(i int) (err error) {
		chain, want, got := chains[i], pattern(size, i), make([]byte, size)
		memory, err := r.world.Alloc(r.ctx, ccl.Uint8, size*len(chain))
		if err != nil {
			return err
		}
		stage := func(n int) ccl.Buffer { return memory.Range(n*size, (n+1)*size) }
		initial := make([]byte, memory.Len())
		if r.rank != 0 {
			copy(initial, want)
		}
		if err := r.world.Copy(r.ctx, memory, ccl.Slice(initial)); err != nil {
			return err
		}
		if err := r.hold(r.world.Stream(chain[0]), stage(0), func(last *ccl.Work) *ccl.Work {
			for n := 1; n < len(chain); n++ {
				s := r.world.Stream(chain[n])
				s.After(last)
				last = s.Copy(stage(n), stage(n-1))
			}
			return last
		}); err != nil {
			return err
		}
		if err := r.world.Copy(r.ctx, ccl.Slice(got), stage(len(chain)-1)); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("on rank %d, a copy on stream %d ran before the event on stream %d that it was "+
				"to wait for", r.rank, chain[1], chain[0])
		}
		return memory.Free()
	})
}
