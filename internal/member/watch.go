package member

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/control"
)

// stoppedMemory is how many closed communicators are remembered, so that late
// notices for them are dropped and not kept for a Watch that never comes.
const stoppedMemory = 256

// news keeps the notices that a present or future Watch needs.
type news struct {
	mu      sync.Mutex
	notices map[uint64][]control.Notice // by communicator; 0 holds those for all
	watches []*Watch
	stopped []uint64
}

func (n *news) deliver(notice control.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.Contains(n.stopped, notice.Comm) {
		return
	}
	if n.notices == nil {
		n.notices = map[uint64][]control.Notice{}
	}
	n.notices[notice.Comm] = append(n.notices[notice.Comm], notice)
	for _, w := range n.watches {
		if (notice.Comm == 0 || notice.Comm == w.comm) && w.apply(notice) && w.onChange != nil {
			w.onChange()
		}
	}
}

// Watch follows what can end the waits on one communicator. Its errors are
// [*control.Error] values that name the culprit. Reading it takes no lock.
type Watch struct {
	news     *news
	comm     uint64
	onChange func()
	aborted  atomic.Pointer[control.Error]
	left     []atomic.Pointer[control.Error] // by world rank
	anyLeft  atomic.Bool
}

// Watch starts to follow a communicator, earlier notices included; with comm 0,
// only what befalls the whole world. onChange, if not nil, is called after each
// later change, never after Stop. It must not block, or call Watch, Stop or Abort.
func (m *Member) Watch(comm uint64, onChange func()) *Watch {
	w := &Watch{news: &m.news, comm: comm, onChange: onChange, left: make([]atomic.Pointer[control.Error], m.Env.Size)}
	m.news.mu.Lock()
	defer m.news.mu.Unlock()
	for _, notice := range slices.Concat(m.news.notices[comm], m.news.notices[0]) {
		w.apply(notice)
	}
	m.news.watches = append(m.news.watches, w)
	return w
}

// apply keeps the first abort and each rank's first departure, and reports whether notice was one.
func (w *Watch) apply(notice control.Notice) bool {
	cause := &control.Error{Message: notice.Message, Culprit: notice.Rank}
	switch {
	case notice.Kind == control.NoticeAbort:
		return w.aborted.CompareAndSwap(nil, cause)
	case notice.Kind == control.NoticeLeft && notice.Rank >= 0 && notice.Rank < len(w.left):
		defer w.anyLeft.Store(true)
		return w.left[notice.Rank].CompareAndSwap(nil, cause)
	}
	return false
}

// Aborted returns why the communicator has failed, or nil.
func (w *Watch) Aborted() error { return orNil(w.aborted.Load()) }

// AnyLeft reports whether Left returns an error for some rank of the world.
func (w *Watch) AnyLeft() bool { return w.anyLeft.Load() }

// Left returns why a world rank will do nothing more on the communicator, or
// nil. What it did before stands, so look once more before failing a wait for it.
func (w *Watch) Left(rank int) error { return orNil(w.left[rank].Load()) }

func orNil(err *control.Error) error {
	if err == nil {
		return nil
	}
	return err
}

// Stop ends the watch. Once all watches of a communicator have stopped, it cannot be watched again.
func (w *Watch) Stop() {
	n := w.news
	n.mu.Lock()
	defer n.mu.Unlock()
	n.watches = slices.DeleteFunc(n.watches, func(other *Watch) bool { return other == w })
	if w.comm > control.WorldComm && !slices.ContainsFunc(n.watches, func(other *Watch) bool { return other.comm == w.comm }) {
		delete(n.notices, w.comm)
		n.stopped = append(n.stopped[max(len(n.stopped)-stoppedMemory+1, 0):], w.comm)
	}
}

// Abort fails a communicator, or with comm 0 the world: here at once, and on
// every other member soon. message is a whole clause that names the culprit.
func (m *Member) Abort(comm uint64, culprit int, message string) {
	notice := control.Notice{Kind: control.NoticeAbort, Comm: comm, Rank: culprit, Message: message}
	m.news.deliver(notice)
	m.Tell(control.TypeAbort, notice)
}
