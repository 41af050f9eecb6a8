package rankconn

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// stoppedMemory is how many closed communicators are remembered, so that late
// notices for them are dropped and not kept for a Watch that never comes.
const stoppedMemory = 256

// news keeps the notices that a present or future Watch needs.
type news struct {
	mu      sync.Mutex
	notices map[uint64][]agentapi.Notice // by communicator; 0 holds those for all
	watches []*watch
	stopped []uint64
}

func (n *news) deliver(notice agentapi.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.Contains(n.stopped, notice.Comm) {
		return
	}
	if n.notices == nil {
		n.notices = map[uint64][]agentapi.Notice{}
	}
	n.notices[notice.Comm] = append(n.notices[notice.Comm], notice)
	for _, w := range n.watches {
		if (notice.Comm == 0 || notice.Comm == w.comm) && w.apply(notice) && w.onChange != nil {
			w.onChange()
		}
	}
}

// watch implements backend.Watch.
type watch struct {
	news     *news
	comm     uint64
	onChange func()
	aborted  atomic.Pointer[backend.RankError]
	left     []atomic.Pointer[backend.RankError] // by world rank
	anyLeft  atomic.Bool
}

// Watch implements backend.Host.
func (m *Member) Watch(comm uint64, onChange func()) backend.Watch {
	w := &watch{news: &m.news, comm: comm, onChange: onChange}
	w.left = make([]atomic.Pointer[backend.RankError], m.Env.Size)
	m.news.mu.Lock()
	defer m.news.mu.Unlock()
	for _, notice := range slices.Concat(m.news.notices[comm], m.news.notices[0]) {
		w.apply(notice)
	}
	m.news.watches = append(m.news.watches, w)
	return w
}

// apply keeps the first abort and each rank's first departure, and reports whether notice was one.
func (w *watch) apply(notice agentapi.Notice) bool {
	cause := &backend.RankError{Message: notice.Message, Culprit: notice.Rank}
	switch {
	case notice.Kind == agentapi.NoticeAbort:
		return w.aborted.CompareAndSwap(nil, cause)
	case notice.Kind == agentapi.NoticeLeft && notice.Rank >= 0 && notice.Rank < len(w.left):
		defer w.anyLeft.Store(true)
		return w.left[notice.Rank].CompareAndSwap(nil, cause)
	}
	return false
}

func (w *watch) Aborted() error { return orNil(w.aborted.Load()) }

func (w *watch) AnyLeft() bool { return w.anyLeft.Load() }

func (w *watch) Left(rank int) error { return orNil(w.left[rank].Load()) }

func orNil(err *backend.RankError) error {
	if err == nil {
		return nil
	}
	return err
}

func (w *watch) Stop() {
	n := w.news
	n.mu.Lock()
	defer n.mu.Unlock()
	n.watches = slices.DeleteFunc(n.watches, func(other *watch) bool { return other == w })
	watched := slices.ContainsFunc(n.watches, func(other *watch) bool { return other.comm == w.comm })
	if w.comm > agentapi.WorldComm && !watched {
		delete(n.notices, w.comm)
		n.stopped = append(n.stopped[max(len(n.stopped)-stoppedMemory+1, 0):], w.comm)
	}
}

// Abort fails a communicator, or with comm 0 the world: here at once, and on
// every other member soon. message is a whole clause that names the culprit.
func (m *Member) Abort(comm uint64, culprit int, message string) {
	notice := agentapi.Notice{Kind: agentapi.NoticeAbort, Comm: comm, Rank: culprit, Message: message}
	m.news.deliver(notice)
	m.Tell(agentapi.TypeAbort.Frame(notice))
}
