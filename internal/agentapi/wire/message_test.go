package wire

import (
	"errors"
	"io"
	"math"
	"net"
	"testing"
)

const (
	scale Message[float64] = "scale"
	reset Message[None]    = "reset"
)

func TestRouterDecodesAndDispatches(t *testing.T) {
	value := 3.0
	router := Router{scale.To(func(by float64) { value *= by }), reset.Do(func() { value = 1 })}
	for _, f := range []Frame{reset.Frame(None{}), scale.Frame(2.5)} {
		if err := router.Dispatch(f); err != nil {
			t.Fatal(err)
		}
	}
	if err := router.Dispatch(Message[string]("scale").Frame("text")); err == nil || errors.Is(err, ErrUnknown) {
		t.Errorf("a body of another type gave %v", err)
	}
	if err := router.Dispatch(Frame{Type: "other"}); !errors.Is(err, ErrUnknown) {
		t.Errorf("a frame without a route gave %v", err)
	}
	if value != 2.5 {
		t.Errorf("the value is %v, want 2.5", value)
	}
	if body := reset.Frame(None{}).Body; body != nil {
		t.Errorf("a message without a body has %q", body)
	}
}

func TestABodyThatCannotBeEncodedIsAnError(t *testing.T) {
	f := scale.Frame(math.NaN())
	if err := (Router{scale.Do(func() {})}).Dispatch(f); err == nil {
		t.Error("it was dispatched")
	}
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	if err := NewConn(near).Send(f); err == nil {
		t.Error("it was sent")
	}
}
