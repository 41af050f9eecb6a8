package nodeproto

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// overPipe runs test on a fake clock, with a peer and the other end of its stream.
func overPipe(t *testing.T, test func(t *testing.T, near *Peer, far net.Conn)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ours, far := net.Pipe()
		near := NewPeer(ours)
		defer time.Sleep(time.Minute) // for the goroutines of both ends to finish
		defer near.Close()
		test(t, near, far)
	})
}

func ignore(wire.Frame) error { return nil }

func serve(p *Peer, timing Timing, handle func(wire.Frame) error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- p.Serve(timing, handle) }()
	return ended
}

func encode(t *testing.T, f wire.Frame) []byte {
	t.Helper()
	var stream struct {
		bytes.Buffer
		io.Closer
	}
	if err := wire.NewConn(&stream).Send(f); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes()
}

func TestFramesArriveInOrderWithoutTheHeartbeats(t *testing.T) {
	overPipe(t, func(t *testing.T, near *Peer, far net.Conn) {
		var sent, got []int
		for i := range 1000 { // nobody reads yet, and Send does not block
			near.Send(TypeInputTaken.Frame(i))
			sent = append(sent, i)
		}
		serve(near, Timed, ignore)
		routes := wire.Router{TypeInputTaken.To(func(i int) { got = append(got, i) })}
		ended := serve(NewPeer(far), Timed, routes.Dispatch)
		time.Sleep(time.Hour)
		near.Close()
		if err := <-ended; err.Error() != "the connection has closed" || !slices.Equal(got, sent) {
			t.Errorf("ended with %q after %v", err, got)
		}
	})
}

func TestSilence(t *testing.T) {
	const never = time.Hour
	heartbeat := typeHeartbeat.Frame(0)
	asleep, awake := typeAsleep.Frame(true), typeAsleep.Frame(false)
	for name, c := range map[string]struct {
		timing    Timing
		timeout   time.Duration
		heard     []wire.Frame
		lostAfter time.Duration
	}{
		"by default":             {Timed, 0, nil, 2 * time.Minute},
		"with a timeout":         {Timed, 3 * time.Second, nil, 3 * time.Second},
		"untimed":                {Untimed, 0, nil, never},
		"before the first frame": {TimedOnceHeard, 0, nil, never},
		"after the first frame":  {TimedOnceHeard, 0, []wire.Frame{heartbeat}, 121 * time.Second},
		"unheard for a minute":   {Timed, 0, []wire.Frame{typeHeartbeat.Frame(60)}, 61 * time.Second},
		"asleep":                 {Timed, 0, []wire.Frame{asleep}, never},
		"awake again":            {Timed, 0, []wire.Frame{asleep, awake}, 121 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			overPipe(t, func(t *testing.T, near *Peer, far net.Conn) {
				near.SetTimeout(c.timeout)
				began, ended := time.Now(), serve(near, c.timing, ignore)
				for _, f := range c.heard {
					_, _ = far.Write(encode(t, f))
				}
				select {
				case err := <-ended:
					if !strings.HasPrefix(err.Error(), "no heartbeat for ") {
						t.Errorf("ended with %v", err)
					}
				case <-time.After(never):
				}
				if waited := time.Since(began); waited != c.lostAfter {
					t.Errorf("lost after %v, want %v", waited, c.lostAfter)
				}
			})
		})
	}
}

func TestASlowFrameCountsAsLife(t *testing.T) {
	overPipe(t, func(t *testing.T, near *Peer, far net.Conn) {
		arrived := errors.New("the frame has arrived")
		ended := serve(near, Timed, func(wire.Frame) error { return arrived })
		for _, b := range encode(t, TypeNote.Frame("slow")) {
			time.Sleep(5 * time.Second)
			_, _ = far.Write([]byte{b})
		}
		if err := <-ended; !errors.Is(err, arrived) {
			t.Errorf("ended with %v", err)
		}
	})
}

func TestABrokenStreamEndsServeWithItsCause(t *testing.T) {
	note := encode(t, TypeNote.Frame("text"))
	for want, data := range map[string][]byte{
		"the connection has closed":       note,
		"unexpected EOF":                  note[:len(note)-1],
		"does not speak gorun's protocol": []byte("Welcome to the cluster!\n"),
		`malformed "note" message`:        encode(t, wire.Frame{Type: "note", Body: []byte("7")}),
		`malformed "asleep" message`:      encode(t, wire.Frame{Type: "asleep", Body: []byte("{")}),
		`unknown message "other"`:         encode(t, wire.Frame{Type: "other"}),
	} {
		overPipe(t, func(t *testing.T, near *Peer, far net.Conn) {
			ended := serve(near, Timed, wire.Router{TypeNote.Do(func() {})}.Dispatch)
			_, _ = far.Write(data)
			_ = far.Close()
			if err := <-ended; !strings.Contains(err.Error(), want) {
				t.Errorf("ended with %q, want %q", err, want)
			}
		})
	}
}

func TestFlushGivesUpOnAPeerThatDoesNotRead(t *testing.T) {
	overPipe(t, func(t *testing.T, near *Peer, _ net.Conn) {
		near.Send(TypeNote.Frame("unread"))
		began := time.Now()
		near.Flush()
		if waited := time.Since(began); waited != flushTimeout {
			t.Errorf("waited %v", waited)
		}
	})
}

// A guardian that is stopped late in a cut must not give its agent a whole time-out more.
func TestUpstreamSilenceIsPassedOn(t *testing.T) {
	overPipe(t, func(t *testing.T, guardian *Peer, far net.Conn) {
		cut, _ := net.Pipe()
		guardian.Upstream = NewPeer(cut)
		defer guardian.Upstream.Close()
		began := time.Now()
		serve(guardian.Upstream, Timed, ignore)
		serve(guardian, Untimed, ignore)
		agent := NewPeer(far)
		agent.SetTimed()
		ended := serve(agent, Untimed, ignore)
		time.Sleep(DefaultTimeout - 10*time.Second)
		guardian.beats.Stop()
		err := <-ended
		if late := time.Since(began) - DefaultTimeout; !errors.Is(err, ErrSilent) || late >= agent.FenceTime() {
			t.Errorf("%v after the time-out: %v", late, err)
		}
	})
}
