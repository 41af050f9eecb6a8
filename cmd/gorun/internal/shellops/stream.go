package shellops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Data of any size moves in rounds, so no process holds more than one. The
// first round has a piece from every rank. In each further round one rank sends
// a piece, and every part ends in a byte of flags.
const (
	pieceSize = 1 << 20
	// firstRoundSize is shared between the ranks of an allgather.
	firstRoundSize = 16 << 20

	flagMore   = 1
	flagClosed = 2
)

// transfer is one rank's side of a collective over standard input and output.
type transfer struct {
	*Rank
	in    io.Reader
	out   io.Writer // nil if the rank wants nothing
	round int
	// ahead is in, if it may be read ahead while other ranks are waited for.
	ahead *spool
	// outErr is the first error of out. The rank goes on taking part, for the others' sake.
	outErr error
}

// Broadcast copies root's in to every rank's out. The others do not read in.
// With Options.Local, root is a local rank.
func (r *Rank) Broadcast(ctx context.Context, root int, in io.Reader, out io.Writer) error {
	return r.fromRoot(ctx, "bcast", root, in, out)
}

func (r *Rank) checkRoot(root int) error {
	if root < 0 || root >= r.size {
		return job.Usagef("--root %d is not among the %d ranks that take part", root, r.size)
	}
	return nil
}

func (r *Rank) fromRoot(ctx context.Context, name string, root int, in io.Reader, out io.Writer) error {
	if err := r.checkRoot(root); err != nil {
		return err
	}
	t, limit := &transfer{Rank: r, in: in, out: out}, 0
	if r.index == root {
		limit = pieceSize
	} else {
		awaitPipeline(in)
	}
	return t.run(ctx, fmt.Sprint(name, " --root ", root), limit, "")
}

// AllGather copies every rank's in to every rank's out, in rank order, with separator between them.
func (r *Rank) AllGather(ctx context.Context, separator string, in io.Reader, out io.Writer) error {
	return r.fromAll(ctx, "allgather", separator, in, out)
}

// Gather is AllGather in which only root writes.
func (r *Rank) Gather(ctx context.Context, root int, separator string, in io.Reader, out io.Writer) error {
	if err := r.checkRoot(root); err != nil {
		return err
	}
	if r.index != root {
		out = nil
	}
	return r.fromAll(ctx, fmt.Sprint("gather --root ", root), separator, in, out)
}

func (r *Rank) fromAll(ctx context.Context, operation, separator string, in io.Reader, out io.Writer) error {
	ahead := newSpool(in)
	t := &transfer{Rank: r, in: ahead, out: out, ahead: ahead}
	return t.run(ctx, operation, max(min(pieceSize, firstRoundSize/r.size), 1), separator)
}

// run sends up to limit bytes in the first round. With 0 the rank reads nothing.
func (t *transfer) run(ctx context.Context, operation string, limit int, separator string) error {
	piece, more, err := t.read(limit)
	if err != nil {
		return err
	}
	done := t.ahead.waiting()
	parts, unfinished, err := t.meet(ctx, operation, piece, more)
	done()
	if err != nil {
		return err
	}
	for sender, part := range parts {
		if sender > 0 {
			t.write([]byte(separator))
		}
		t.write(part)
		for more := unfinished[sender]; more; {
			var wanted bool
			if more, wanted, err = t.relayPiece(ctx, sender); err != nil {
				return err
			}
			if !wanted {
				return t.result()
			}
		}
	}
	return t.result()
}

// relayPiece reports whether the sender has more, and whether any rank can still write it.
func (t *transfer) relayPiece(ctx context.Context, sender int) (more, wanted bool, err error) {
	var piece []byte
	var flags byte
	if sender == t.index {
		if piece, more, err = t.read(pieceSize); err != nil {
			return false, false, err
		}
	}
	if more {
		flags |= flagMore
	}
	if t.out == nil || t.outErr != nil {
		flags |= flagClosed
	}
	t.round++
	var result agentapi.Exchanged
	done := t.ahead.waiting()
	request := agentapi.Continue{Round: t.round, Timeout: t.Timeout}
	joined, err := t.call(ctx, agentapi.TypeContinue.Frame(request), append(piece, flags), &result)
	done()
	if err != nil {
		return false, false, err
	}
	parts, err := t.split(joined, result.Sizes)
	if err == nil && slices.Contains(result.Sizes, 0) {
		err = errors.New("a rank's part has no flags")
	}
	if err != nil {
		return false, false, err
	}
	flagsOf := func(part []byte) byte { return part[len(part)-1] }
	t.write(parts[sender][:len(parts[sender])-1])
	wanted = slices.ContainsFunc(parts, func(part []byte) bool { return flagsOf(part)&flagClosed == 0 })
	return flagsOf(parts[sender])&flagMore != 0, wanted, nil
}

func (t *transfer) read(limit int) (piece []byte, more bool, err error) {
	if limit == 0 {
		return nil, false, nil
	}
	piece = make([]byte, limit, limit+1) // with room for the flags
	n, err := io.ReadFull(t.in, piece)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, false, job.Errorf(exitFailed, "%w", err)
	}
	return piece[:n], err == nil, nil
}

func (t *transfer) write(data []byte) {
	if t.out != nil && t.outErr == nil && len(data) > 0 {
		_, t.outErr = t.out.Write(data)
	}
}

// result ends on a closed pipe as cat does: in silence, with SIGPIPE's code.
func (t *transfer) result() error {
	switch {
	case t.outErr == nil:
		return nil
	case errors.Is(t.outErr, syscall.EPIPE):
		return job.Exit(job.ExitSignal + int(syscall.SIGPIPE))
	}
	return job.Errorf(exitFailed, "%w", t.outErr)
}
