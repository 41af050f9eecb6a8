package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// Message is the name of a frame type, tied to the type of its body:
//
//	const Stop wire.Message[syscall.Signal] = "stop"
//
// The sender calls Stop.Frame(signal). The receiver lists Stop.To(action) in its [Router].
type Message[Body any] string

// None is the body of a message that has none. A nil Body of an interface type is left out too.
type None struct{}

// Frame returns a frame with body. If that cannot be encoded, sending or decoding the frame fails.
func (m Message[Body]) Frame(body Body) Frame {
	f := Frame{Type: string(m)}
	if value := any(body); value != nil && value != (None{}) {
		f.Body, f.err = json.Marshal(body)
	}
	return f
}

// Is reports whether f is such a message.
func (m Message[Body]) Is(f Frame) bool { return f.Type == string(m) }

// Handle routes the message to handler, which also gets the frame, for its ID and payload.
func (m Message[Body]) Handle(handler func(Body, Frame) error) Route {
	return Route{string(m), func(f Frame) error {
		var body Body
		if err := f.Decode(&body); err != nil {
			return err
		}
		return handler(body, f)
	}}
}

// To routes the message to an action that needs only the body and cannot fail.
func (m Message[Body]) To(action func(Body)) Route {
	return m.Handle(func(body Body, _ Frame) error {
		action(body)
		return nil
	})
}

// Do routes the message to an action that needs nothing of it.
func (m Message[Body]) Do(action func()) Route { return m.To(func(Body) { action() }) }

// With returns f with an ID and a payload.
func (f Frame) With(id uint32, payload []byte) Frame {
	f.ID, f.Payload = id, payload
	return f
}

// Route says who handles one message.
type Route struct {
	name   string
	handle func(Frame) error
}

// Router lists the messages that a receiver knows.
type Router []Route

// ErrUnknown is wrapped by the error for a frame that has no route.
var ErrUnknown = errors.New("unknown message")

// Has reports whether f has a route.
func (r Router) Has(f Frame) bool {
	return slices.ContainsFunc(r, func(route Route) bool { return route.name == f.Type })
}

// Dispatch decodes f, calls the first route for it and returns that handler's error.
func (r Router) Dispatch(f Frame) error {
	for _, route := range r {
		if route.name == f.Type {
			return route.handle(f)
		}
	}
	return fmt.Errorf("%w %q", ErrUnknown, f.Type)
}
