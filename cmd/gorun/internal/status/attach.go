package status

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// Terminal is the user's side of gorun attach.
type Terminal struct {
	In *os.File
	// Out gets the rank's output, and Notes gorun's own words.
	Out, Notes io.Writer
	// Interrupts asks for a SIGINT to the rank.
	Interrupts <-chan os.Signal
}

// attachment is a connection to one rank.
type attachment struct {
	Terminal
	client *agentapi.Client
	rank   int
}

// Attach joins a terminal to a rank until the rank or ctx ends, or the user types the end of input.
func Attach(ctx context.Context, prefix string, rank int, terminal Terminal) error {
	id, names, err := findJob(prefix)
	if err != nil {
		return err
	} else if len(names) == 0 {
		return explain(id, errNoRanks)
	}
	client, err := agentapi.Dial(ctx, names[0], nil)
	if err != nil {
		return explain(id, err)
	}
	defer client.Close()
	a := &attachment{terminal, client, rank}
	limited, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	first, err := a.call(limited, agentapi.Attach{})
	if err != nil {
		return explain(id, err)
	}

	ctx, leave := context.WithCancel(ctx)
	defer leave()
	_, err = unix.IoctlGetTermios(int(a.In.Fd()), unix.TCGETS)
	typed := err == nil
	if typed {
		a.note("joined rank %d on host %s; Ctrl-C or Ctrl-D leaves it, and Ctrl-\\ sends it SIGINT", rank, first.Host)
	}
	go func() {
		if a.sendInput(ctx); typed {
			leave()
		}
	}()
	go func() {
		for range a.Interrupts {
			_, _ = a.call(ctx, agentapi.Attach{Interrupt: true}) // follow tells of a failure
		}
	}()
	if _, cut, found := bytes.Cut(first.Output, []byte("\n")); found && first.From > 0 { // begin with a whole line
		first.From, first.Output = first.From+int64(len(first.Output)-len(cut)), cut
	}
	err = a.follow(ctx, first)
	_, refused := errors.AsType[*agentapi.Error](err) // only a job that is ending refuses what it has served before
	switch {
	case ctx.Err() != nil:
	case refused, errors.Is(err, agentapi.ErrDisconnected):
		a.note("the job's ranks have ended")
	default:
		return err
	}
	return nil
}

func (a *attachment) call(ctx context.Context, request agentapi.Attach) (answer agentapi.Attached, err error) {
	request.Rank = a.rank
	_, err = a.client.Call(ctx, agentapi.TypeAttach.Frame(request), nil, &answer)
	return answer, err
}

func (a *attachment) note(format string, args ...any) {
	fmt.Fprintf(a.Notes, "gorun: "+format+"\n", args...)
}

// follow copies the rank's output, beginning with an answer.
func (a *attachment) follow(ctx context.Context, answer agentapi.Attached) error {
	for answer.Ended == "" {
		_, err := a.Out.Write(answer.Output)
		if err != nil {
			return err
		}
		next := answer.From + int64(len(answer.Output))
		if answer, err = a.call(ctx, agentapi.Attach{From: next}); err != nil {
			return err
		}
		if answer.From > next {
			a.note("%d bytes came too fast to show here", answer.From-next)
		}
	}
	a.note("rank %d %s", a.rank, answer.Ended)
	return nil
}

// sendInput returns at the input's end, which it keeps from the rank: a debugger would quit.
func (a *attachment) sendInput(ctx context.Context) {
	warned := false
	for buffer := make([]byte, 32<<10); ; {
		n, err := a.In.Read(buffer)
		if err != nil {
			return
		}
		for data := buffer[:n]; len(data) > 0 && !warned; {
			answer, err := a.call(ctx, agentapi.Attach{Input: data})
			if err != nil {
				return
			}
			data, warned = data[answer.Taken:], !answer.Reads
			if warned {
				a.note("rank %d takes no input from here: that needs a job that was started with --stdin attach",
					a.rank)
			}
		}
	}
}
