// Package signals carries the signals that are sent to a job, and sorts them by what they ask of it.
// It catches none: they come from the program that runs the job.
package signals

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Action is what a signal asks for.
type Action int

// The actions.
const (
	// Ignore is for SIGCONT, and for a signal that repeats a Stop.
	Ignore Action = iota
	// Stop passes the signal on and ends the job, with the grace period.
	Stop
	// Kill, which is SIGKILL or a SIGINT after a Stop, ends the job at once.
	Kill
	// Forward passes the signal on, and the job continues.
	Forward
	// Suspend is Ctrl-Z. It must be answered by [Watcher.Sleep].
	Suspend
	// Resize says that the terminal has a new size.
	Resize
)

// echo is the time within which a second SIGINT is taken for a copy of the
// first: timeout(1), sudo and the like pass on a signal that the terminal also delivers.
const echo = 50 * time.Millisecond

// Watcher receives one job's signals. Any goroutine may call Send, and one at a time the other methods.
type Watcher struct {
	// C gives signals for Classify.
	C chan os.Signal

	stops            []syscall.Signal
	firstStop        time.Time
	cancelled, ended <-chan struct{}
	// asleep gives Send the channel whose closing ends a Sleep.
	asleep chan chan struct{}

	sending sync.Mutex
	wake    chan struct{} // nil unless the job is suspended
}

// Stops lists the signals that would end this process's job. Under nohup, SIGHUP is not among them.
func Stops() []os.Signal {
	stops := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) {
		stops = append(stops, syscall.SIGHUP)
	}
	return stops
}

// NewWatcher returns the watcher of a job that extraStops also end. The channels close when it is cancelled and over.
func NewWatcher(extraStops []int, cancelled, ended <-chan struct{}) *Watcher {
	w := &Watcher{
		C: make(chan os.Signal, 16), asleep: make(chan chan struct{}), cancelled: cancelled, ended: ended,
		stops: []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP},
	}
	for _, number := range extraStops {
		w.stops = append(w.stops, syscall.Signal(number))
	}
	return w
}

// Send gives the job a signal, and wakes it if it is suspended. For Ctrl-Z, it returns once the job is.
func (w *Watcher) Send(number syscall.Signal) error {
	w.sending.Lock()
	defer w.sending.Unlock()
	select {
	case <-w.ended:
		return os.ErrProcessDone
	default:
	}
	suspends := number == syscall.SIGTSTP && !slices.Contains(w.stops, number)
	if w.wake != nil {
		if suspends {
			return nil
		}
		close(w.wake)
		w.wake = nil
	}
	select {
	case w.C <- number:
	case <-w.ended:
	}
	if suspends {
		select {
		case w.wake = <-w.asleep:
		case <-w.ended:
		}
	}
	return nil
}

// Sleep says that the job is suspended, and returns when it is to go on.
func (w *Watcher) Sleep() {
	wake := make(chan struct{})
	w.asleep <- wake
	select {
	case <-wake:
	case <-w.cancelled:
	}
}

// Classify says what a signal from C asks for, given those before it.
func (w *Watcher) Classify(received os.Signal) (Action, syscall.Signal) {
	number := received.(syscall.Signal)
	stops := slices.Contains(w.stops, number)
	switch {
	case number == syscall.SIGKILL, number == syscall.SIGINT && w.Stopping() && time.Since(w.firstStop) > echo:
		w.firstStop = time.Now()
		return Kill, number
	case stops && !w.Stopping():
		w.firstStop = time.Now()
		return Stop, number
	case stops, number == syscall.SIGCONT:
		return Ignore, number
	case number == syscall.SIGTSTP:
		return Suspend, number
	case number == syscall.SIGWINCH:
		return Resize, number
	}
	return Forward, number
}

// Stopping reports whether Classify has seen a signal that ends the job.
func (w *Watcher) Stopping() bool { return !w.firstStop.IsZero() }

// Idle acts on a signal from C while no rank runs. It returns an error for one that ends the job.
func (w *Watcher) Idle(received os.Signal) error {
	switch action, number := w.Classify(received); action {
	case Stop, Kill:
		return Error(number)
	case Suspend:
		w.Sleep()
	}
	return nil
}

// Interruptible runs work while no rank does. A signal that ends the job calls
// cancel, which must end the work, and is then the error.
func (w *Watcher) Interruptible(cancel func(), work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case received := <-w.C:
			if err := w.Idle(received); err != nil {
				cancel()
				<-done
				return err
			}
		}
	}
}

// ErrStopped is wrapped by every [Error].
var ErrStopped = errors.New("the job was stopped")

// Error is the result of a job that a signal has ended.
func Error(number syscall.Signal) error {
	return job.Errorf(job.ExitSignal+int(number), "%w by %s", ErrStopped, process.SignalName(number))
}
