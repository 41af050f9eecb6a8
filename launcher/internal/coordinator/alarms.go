package coordinator

import (
	"slices"
	"time"
)

// alarms are the coordinator's timers. Unlike the runtime's, they can stand still while the job is suspended.
type alarms struct{ pending []*alarm }

type alarm struct {
	due    time.Time
	action func() // nil once cancelled
}

func (a *alarms) set(after time.Duration, action func()) *alarm {
	added := &alarm{due: time.Now().Add(after), action: action}
	a.pending = append(a.pending, added)
	slices.SortStableFunc(a.pending, func(x, y *alarm) int { return x.due.Compare(y.due) })
	return added
}

// cancel may be called on nil.
func (a *alarm) cancel() {
	if a != nil {
		a.action = nil
	}
}

// next returns a channel that fires when it is time to call ring.
func (a *alarms) next() <-chan time.Time {
	if len(a.pending) == 0 {
		return nil
	}
	return time.After(time.Until(a.pending[0].due))
}

func (a *alarms) ring() {
	first := a.pending[0]
	if a.pending = a.pending[1:]; first.action != nil {
		first.action()
	}
}

func (a *alarms) postpone(by time.Duration) {
	for _, pending := range a.pending {
		pending.due = pending.due.Add(by)
	}
}
