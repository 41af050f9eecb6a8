package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// summaryTimeout is how long the summary of an interrupted job waits for its reader.
const summaryTimeout = time.Second

// supervisor is what this process adds to a job: its signals, its terminal and the summary of a failure.
type supervisor struct {
	received chan os.Signal
	// stops are the signals that end the job.
	stops []os.Signal
	// modes are the terminal's at the start, or nil.
	modes *unix.Termios
}

// newSupervisor catches signals for the rest of the process's life.
func newSupervisor(extraStops []int) *supervisor {
	s := &supervisor{received: make(chan os.Signal, 16), stops: []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGQUIT}}
	for _, number := range extraStops {
		s.stops = append(s.stops, syscall.Signal(number))
	}
	s.stops = append(s.stops, unix.SIGHUP)
	if signal.Ignored(unix.SIGHUP) { // under nohup
		s.stops = slices.DeleteFunc(s.stops, func(stop os.Signal) bool { return stop == unix.SIGHUP })
	}
	signal.Notify(s.received, s.stops...)
	signal.Notify(s.received, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGWINCH, unix.SIGPIPE)
	// In a pipeline, a pager may own the modes.
	if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil && inForeground() {
		if modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err == nil {
			s.modes = modes
		}
	}
	return s
}

// wait relays signals until the job has ended, and prints the summary if it has failed.
func (s *supervisor) wait(running *launcher.Running) error {
	ended := make(chan error, 1)
	go func() {
		_, err := running.Wait()
		ended <- err
	}()
	for {
		select {
		case err := <-ended:
			return s.summarize(err)
		case received := <-s.received:
			s.relay(received, running)
		}
	}
}

// relay ignores Signal's error, which says only that the job has ended.
func (s *supervisor) relay(received os.Signal, running *launcher.Running) {
	stops := slices.Contains(s.stops, received)
	if received == unix.SIGPIPE && !stops { // the failed write says why
		return
	}
	_ = running.Signal(received)
	if received == unix.SIGTSTP && !stops {
		stopSelf()
		_ = running.Signal(unix.SIGCONT)
	}
}

func (s *supervisor) summarize(err error) error {
	failure, failed := errors.AsType[*launcher.ExitError](err)
	if _, silent := errors.AsType[job.Exit](err); silent || !failed {
		return err
	}
	if s.modes != nil && inForeground() { // a rank that was killed at a prompt leaves them changed
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, s.modes) // the terminal may have hung up
	}
	printed := make(chan struct{})
	go func() {
		// Unlike os.Stderr, a new File copes with a descriptor that a rank has made non-blocking.
		fmt.Fprintln(os.NewFile(uintptr(unix.Stderr), "stderr"), "gorun:", failure)
		close(printed)
	}()
	var overdue <-chan time.Time
	if failure.Interrupted {
		overdue = time.After(summaryTimeout)
	}
	for {
		select {
		case <-printed:
		case <-overdue:
		case received := <-s.received:
			if received == unix.SIGTSTP {
				stopSelf()
			}
			if !slices.Contains(s.stops, received) {
				continue
			}
		}
		return job.Exit(failure.Code)
	}
}

// inForeground is false if stdin is this process's terminal and another job has it.
func inForeground() bool {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// stopSelf stops this process, as Ctrl-Z would have, and returns when it is continued.
func stopSelf() {
	// Sent to the calling thread, the signal takes effect before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP) // a thread may always signal itself
}
