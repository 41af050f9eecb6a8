package ccl

import (
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

type pollCounter struct {
	backend.Session
	polls int
}

func (p *pollCounter) Poll(backend.Event) (bool, error) {
	p.polls++
	return false, nil
}

// A waiter may see a host's work unfinished and, a moment later, past submitted.
func TestOnlyASubmittedWorksEventIsPolled(t *testing.T) {
	for stage, want := range map[progress]int{0: 0, communicated: 0, submitted: 1, done: 0} {
		session := &pollCounter{}
		work := &Work{comm: &Comm{world: &world{chosen: &engine{session: session}}}}
		work.advance(stage)
		if work.reap(); session.polls != want {
			t.Errorf("at stage %d the device was polled %d times, want %d", stage, session.polls, want)
		}
	}
}
