package process

import (
	"bufio"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func newReaper(t *testing.T) *Reaper {
	r := NewReaper(3)
	t.Cleanup(r.Close)
	return r
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestAReaperGivesEachChildItsExit(t *testing.T) {
	r := newReaper(t)
	var running sync.WaitGroup
	for code := range 64 {
		running.Go(func() {
			c := shell("exit " + strconv.Itoa(code))
			c.Reaper = r
			if p, err := Start(c); err != nil || p.Wait().Code() != code {
				t.Errorf("exit %d: wrong code, or error %v", code, err)
			}
		})
	}
	running.Wait()
	if left := r.Running(); len(left) > 0 {
		t.Errorf("%v still count as running", left)
	}
}

func TestAReaperCollectsOrphansUntilItIsClosed(t *testing.T) {
	if err := Adopt(); err != nil {
		t.Fatal(err)
	}
	c := shell("sleep 600 & echo $!")
	c.Reaper = newReaper(t)
	parent, out := startWithOutput(t, c)
	line, _ := bufio.NewReader(out).ReadString('\n')
	orphan, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatal(err)
	}
	parent.Wait()
	Info{PID: orphan}.Signal(syscall.SIGKILL)
	await(t, "the orphan to be reaped", func() bool { return syscall.Kill(orphan, 0) != nil })

	c.Reaper.Close()
	if _, err := Start(c); err == nil {
		t.Error("a closed reaper has started a child")
	}
	if err := exec.Command("/bin/true").Run(); err != nil {
		t.Errorf("os/exec after Close: %v", err)
	}
}

func TestAPtraceStopIsNoExit(t *testing.T) {
	c := shell("exec sleep 600")
	c.Reaper = newReaper(t)
	p, _ := startWithOutput(t, c)
	runtime.LockOSThread() // the tracer is a thread
	defer runtime.UnlockOSThread()
	if err := syscall.PtraceAttach(p.PID); err != nil {
		t.Skip("no ptrace here:", err)
	}
	await(t, "the stop", func() bool {
		_, err := syscall.PtraceGetEventMsg(p.PID)
		return err == nil
	})
	if !p.Signal(0) || !slices.Contains(c.Reaper.Running(), p.PID) {
		t.Fatalf("the stopped child %v", p.Wait())
	}
	p.Signal(syscall.SIGKILL)
	if how := p.Wait().String(); how != "was killed by SIGKILL" {
		t.Errorf("the child %s", how)
	}
}

func TestAChildOutlivesTheThreadOfItsCaller(t *testing.T) {
	check := func(r *Reaper) {
		c := shell("sleep .2")
		c.Reaper = r
		ended := make(chan Exit, 1)
		c.OnExit = func(exit Exit) { ended <- exit }
		go func() {
			runtime.LockOSThread() // so that the thread ends with this goroutine
			if _, err := Start(c); err != nil {
				t.Error(err)
				close(ended)
			}
		}()
		if exit := <-ended; exit.Code() != 0 {
			t.Errorf("with reaper %p, the child %v", r, exit)
		}
	}
	check(nil)
	check(newReaper(t))
}
