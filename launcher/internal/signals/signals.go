// Package signals sorts the signals that a gorun receives by what they ask of the job.
package signals

import (
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Action is what a signal asks for.
type Action int

// The actions.
const (
	// Ignore is for SIGPIPE, whose cause the failed write reports, and for echoes.
	Ignore Action = iota
	// Stop passes the signal on and ends the job, with the grace period.
	Stop
	// Kill, a SIGINT after a Stop, ends the job at once.
	Kill
	// Forward passes the signal on, and the job continues.
	Forward
	// Suspend is Ctrl-Z.
	Suspend
	// Resize says that the terminal has a new size.
	Resize
)

// echo is the time within which a second SIGINT is taken for a copy of the
// first: timeout(1), sudo and the like pass on a signal that the terminal also delivers.
const echo = 50 * time.Millisecond

// Watcher receives this process's signals. It is not for concurrent use.
type Watcher struct {
	// C gives signals for Classify.
	C <-chan os.Signal

	stops     []os.Signal
	firstStop time.Time
}

// Stops lists the signals that end a job, with the extra ones given by number.
// Under nohup, SIGHUP is not among them.
func Stops(extra ...int) []os.Signal {
	stops := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP}
	for _, number := range extra {
		stops = append(stops, syscall.Signal(number))
	}
	if signal.Ignored(syscall.SIGHUP) {
		stops = slices.DeleteFunc(stops, func(s os.Signal) bool { return s == syscall.SIGHUP })
	}
	return stops
}

// Watch catches signals for the rest of the process's life. extraStops is for [Stops].
func Watch(extraStops []int) *Watcher {
	stops := Stops(extraStops...)
	c := make(chan os.Signal, 16)
	signal.Notify(c, append(stops, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGWINCH, syscall.SIGPIPE)...)
	return &Watcher{C: c, stops: stops}
}

// Classify says what a signal from C asks for, given those before it.
func (w *Watcher) Classify(received os.Signal) (Action, syscall.Signal) {
	number := received.(syscall.Signal)
	switch {
	case !slices.Contains(w.stops, received):
	case w.firstStop.IsZero():
		w.firstStop = time.Now()
		return Stop, number
	case number == syscall.SIGINT && time.Since(w.firstStop) > echo:
		return Kill, number
	default:
		return Ignore, number
	}
	switch number {
	case syscall.SIGUSR1, syscall.SIGUSR2:
		return Forward, number
	case syscall.SIGTSTP:
		return Suspend, number
	case syscall.SIGWINCH:
		return Resize, number
	}
	return Ignore, number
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
			switch action, number := w.Classify(received); action {
			case Stop, Kill:
				cancel()
				<-done
				return Error(number)
			case Suspend:
				Sleep()
			}
		}
	}
}

// Error is the result of a job that a signal has ended.
func Error(number syscall.Signal) error {
	return job.Errorf(job.ExitSignal+int(number), "the job was stopped by %s", process.SignalName(number))
}

// Sleep stops this process, as Ctrl-Z would have, and returns when it is continued.
func Sleep() {
	// Sent to the calling thread, the signal takes effect before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP) // a thread may always signal itself
}

// Stopping reports whether Classify has seen a signal that ends the job.
func (w *Watcher) Stopping() bool { return !w.firstStop.IsZero() }
