package agent

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process"
)

// attachWait is how long a request of gorun attach waits for output, or for room for its input.
const attachWait = time.Second

// openKeyboard makes a rank's input under --stdin attach, and returns the rank's end for the caller to close.
// The other end stays open with the attempt, so the rank waits for input whether or not anybody is attached.
func (t *attempt) openKeyboard(r *rank) (stdin *os.File, err error) {
	if stdin, r.keyboard, err = os.Pipe(); err != nil {
		return nil, fmt.Errorf("cannot make a pipe: %w", err)
	}
	t.plainPipes.Store(process.PipeOf(stdin), true)
	return stdin, nil
}

// attach serves gorun attach for one of the node's ranks.
func (t *attempt) attach(request agentapi.Attach) (answer agentapi.Attached) {
	r := t.rank(request.Rank)
	if <-r.settled; r.process == nil {
		return answer
	}
	answer.Reads = r.keyboard != nil
	switch {
	case request.Interrupt:
		r.process.SignalGroup(syscall.SIGINT)
	case request.Input == nil:
		answer.Output, answer.From = r.output.Recent.Since(request.From, attachWait)
	case answer.Reads:
		_ = r.keyboard.SetWriteDeadline(time.Now().Add(attachWait)) // a pipe takes one
		var err error
		if answer.Taken, err = r.keyboard.Write(request.Input); err != nil && !os.IsTimeout(err) {
			answer.Reads = false // the rank has closed its input
		}
	}
	return answer
}
