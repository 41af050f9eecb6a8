package pmixproc

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
)

// request is what the agent asks of a server that runs. One of its pointers is set.
type request struct {
	ID    int
	Add   *World
	Fetch *Member
}

// reply answers the request with the same ID. Replies come in any order.
type reply struct {
	ID    int
	Data  []byte
	Error string
}

// serveRequests answers the agent until the requests end.
func serveRequests(requests *json.Decoder, replies *json.Encoder, server Server) {
	var writing sync.Mutex
	for {
		var r request
		if requests.Decode(&r) != nil {
			return
		}
		go func() {
			var err error
			answer := reply{ID: r.ID}
			if r.Add != nil {
				err = server.Add(*r.Add)
			} else {
				answer.Data, err = server.Fetch(*r.Fetch)
			}
			if err != nil {
				answer.Error = err.Error()
			}
			writing.Lock()
			defer writing.Unlock()
			_ = replies.Encode(answer) // the end of the requests shows an agent that has gone
		}()
	}
}

// Add calls [Server.Add].
func (p *Process) Add(ctx context.Context, world World) error {
	_, err := p.call(ctx, request{Add: &world})
	return err
}

// Fetch calls [Server.Fetch].
func (p *Process) Fetch(ctx context.Context, member Member) ([]byte, error) {
	return p.call(ctx, request{Fetch: &member})
}

func (p *Process) call(ctx context.Context, r request) ([]byte, error) {
	replied := make(chan reply, 1)
	r.ID = int(p.lastID.Add(1))
	p.calls.Store(r.ID, replied)
	defer p.calls.Delete(r.ID)
	if err := json.NewEncoder(p.control).Encode(r); err != nil { // in one Write, which a file does not interleave
		return nil, err
	}
	select {
	case answer := <-replied:
		if answer.Error != "" {
			return nil, errors.New(answer.Error)
		}
		return answer.Data, nil
	case <-p.Done():
		return nil, errors.New("the PMIx server has ended")
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// receive passes replies to their callers until the socket closes.
func (p *Process) receive(replies *json.Decoder) {
	for {
		var answer reply
		if replies.Decode(&answer) != nil {
			return
		}
		if replied, found := p.calls.Load(answer.ID); found {
			replied.(chan reply) <- answer
		}
	}
}
