package standby

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
)

const (
	// drainEvery is how often the output of imports is taken from its pipes.
	drainEvery = 50 * time.Millisecond
	// answerTimeout covers a standby's look at the files that it has loaded.
	answerTimeout = 30 * time.Second
	// restartCount is the one planned variable that may turn out otherwise, as after gorun restart.
	restartCount = "TORCHELASTIC_RESTART_COUNT"
)

var (
	errLate  = errors.New("the imports had not finished")
	errEnded = errors.New("the waiting interpreter has ended")
)

// Standby is an interpreter that may become a rank.
type Standby struct {
	// Output holds what it has printed, and its streams.
	Output *output.Held

	order   Order
	process *process.Process
	conn    *net.UnixConn
	// imported is closed when the imports are over, and unfit says by then why they were in vain.
	imported chan struct{}
	unfit    error
	late     atomic.Bool

	mu     sync.Mutex
	exit   *process.Exit
	onExit func(process.Exit)
}

// spawn starts the rank's own command. Its input is the socket to the hook.
func (f *filling) spawn(order Order, endLine int) (*Standby, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "standby"), os.NewFile(uintptr(ends[1]), "agent")
	defer ours.Close()
	defer theirs.Close()
	placeholder, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer placeholder.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	s := &Standby{order: order, conn: conn.(*net.UnixConn), imported: make(chan struct{})}
	launch := order.Launch
	if s.Output, err = f.collector.Hold(launch); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer s.Output.Release()
	files := []*os.File{theirs, s.Output.Stdout, s.Output.Stderr}
	for _, fd := range order.Descriptors {
		files = append(append(files, make([]*os.File, fd-len(files))...), placeholder)
	}
	s.process, err = process.Start(process.Command{
		Path: launch.Path, Args: launch.Args, Env: f.environ(launch, endLine, order.Reads), Dir: launch.Dir,
		CPUs: launch.CPUs, Files: files, Reaper: f.Reaper, OnExit: s.exited,
	})
	if err != nil {
		s.Output.Close()
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

func (s *Standby) exited(exit process.Exit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exit = &exit
	if s.onExit != nil {
		s.onExit(exit)
	}
}

// receive returns the first word of the hook's next message, and the rest.
func (s *Standby) receive(timeout time.Duration) (word, rest string, err error) {
	message := make([]byte, 1024)
	_ = s.conn.SetDeadline(time.Now().Add(timeout)) // a closed socket fails the read too
	n, err := s.conn.Read(message)
	word, rest, _ = strings.Cut(string(message[:max(n, 0)]), " ")
	return word, rest, err
}

// awaitImports returns the lines of the imports that were begun, and a predicate if the last went wrong.
func (s *Standby) awaitImports() (lines []int, refusal string) {
	defer close(s.imported)
	for refusal == "" {
		word, rest, err := s.receive(drainEvery)
		s.Output.Drain()
		switch {
		case s.late.Load():
			s.unfit = errLate
			s.Discard()
			return nil, ""
		case errors.Is(err, os.ErrDeadlineExceeded):
		case word == "ready":
			return lines, ""
		case word == "at":
			line, _ := strconv.Atoi(rest) // the hook wrote it
			lines = append(lines, line)
		case word == "no":
			refusal = rest
		default:
			refusal = "ends the interpreter"
		}
	}
	s.unfit = fmt.Errorf("an import %s", refusal)
	s.Discard()
	return lines, refusal
}

func (s *Standby) giveUp() {
	s.late.Store(true)
	<-s.imported
}

// Offer gives the standby what the attempt has for its rank, and returns why it cannot be that rank. launch is as
// planned, and late has the variables that come on top. files are descriptors 0, 1, 2 and so on, where not nil.
func (s *Standby) Offer(launch *jobplan.Launch, late []string, files []*os.File) error {
	if <-s.imported; s.unfit != nil {
		return s.unfit
	}
	expected := s.order.Launch
	if launch.Path != expected.Path || !slices.Equal(launch.Args, expected.Args) || launch.Dir != expected.Dir ||
		!slices.Equal(launch.CPUs, expected.CPUs) {
		return errors.New("the command or its CPUs have changed")
	}
	for _, pair := range append(missing(launch.Env, expected.Env), missing(expected.Env, launch.Env)...) {
		if name, _, _ := strings.Cut(pair, "="); name != restartCount {
			return fmt.Errorf("%s has changed", name)
		}
	}
	var targets string
	var fds []int
	for target, file := range files {
		if file != nil && target != 0 && !slices.Contains(s.order.Descriptors, target) {
			return errors.New("the rank's files have changed")
		} else if file != nil {
			targets, fds = fmt.Sprint(targets, " ", target), append(fds, int(file.Fd()))
		}
	}
	fields := append([]string{launch.Dir, targets}, missing(slices.Concat(launch.Env, late), expected.Env)...)
	var rights []byte
	if fds != nil {
		rights = unix.UnixRights(fds...)
	}
	_ = s.conn.SetDeadline(time.Now().Add(answerTimeout)) // a closed socket fails the write too
	if _, _, err := s.conn.WriteMsgUnix([]byte(strings.Join(fields, "\x00")), rights, nil); err != nil {
		return errEnded
	}
	switch word, rest, err := s.receive(answerTimeout); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the waiting interpreter does not answer")
	case word == "no":
		return errors.New(rest)
	case word != "fit":
		return errEnded
	}
	return nil
}

// missing returns the pairs of some that others lacks.
func missing(some, others []string) []string {
	return slices.DeleteFunc(slices.Clone(some), func(pair string) bool { return slices.Contains(others, pair) })
}

// Run lets a standby that has accepted the offer run the program. onExit is as in [process.Command].
func (s *Standby) Run(onExit func(process.Exit)) *process.Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onExit = onExit
	if s.exit != nil {
		onExit(*s.exit)
	}
	_, _ = s.conn.Write([]byte("go")) // if that fails, it exits, and counts as a rank that has failed
	_ = s.conn.Close()
	return s.process
}

// Discard kills the standby, and drops its output.
func (s *Standby) Discard() {
	s.process.SignalGroup(syscall.SIGKILL)
	_ = s.conn.Close() // perhaps for the second time
	s.Output.Close()
}
