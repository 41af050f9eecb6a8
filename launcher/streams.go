package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"syscall"
)

// streams are a job's standard streams as files. A reader or writer that is none is served through a pipe.
type streams struct {
	stdin, stdout, stderr *os.File

	// fail ends the job.
	fail    func(error)
	opened  []*os.File
	copying sync.WaitGroup
	// lost is the first error of a writer.
	lost     error
	lostOnce sync.Once
}

func openStreams(stdin io.Reader, stdout, stderr io.Writer, fail func(error)) (*streams, error) {
	s := &streams{fail: fail}
	var inErr, outErr, errErr error
	s.stdin, inErr = s.input(stdin)
	s.stdout, outErr = s.output(stdout)
	if reflect.ValueOf(stdout).Comparable() && stdout == stderr {
		s.stderr = s.stdout
	} else {
		s.stderr, errErr = s.output(stderr)
	}
	if err := cmp.Or(inErr, outErr, errErr); err != nil {
		_ = s.close() // nothing was written
		return nil, fmt.Errorf("open the job's streams: %w", err)
	}
	return s, nil
}

func (s *streams) input(from io.Reader) (*os.File, error) {
	if file, ok := from.(*os.File); ok {
		return file, nil
	}
	if from == nil {
		null, err := os.Open(os.DevNull)
		s.opened = append(s.opened, null)
		return null, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.opened = append(s.opened, read, write)
	// Nobody waits for this goroutine, since a Read cannot be interrupted.
	go func() {
		_, err := io.Copy(write, from)
		if err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, os.ErrClosed) {
			s.fail(fmt.Errorf("cannot read stdin: %w", err))
			return // with the pipe open, or the rank would take a part for the whole
		}
		write.Close()
	}()
	return read, nil
}

func (s *streams) output(to io.Writer) (*os.File, error) {
	if file, ok := to.(*os.File); ok {
		return file, nil
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.opened = append(s.opened, write)
	if to == nil {
		to = io.Discard
	}
	s.copying.Go(func() {
		defer read.Close()
		if _, err := io.Copy(to, read); err != nil {
			s.lostOnce.Do(func() { s.lost = fmt.Errorf("cannot write the job's output: %w", err) })
			s.fail(s.lost)
			_, _ = io.Copy(io.Discard, read)
		}
	})
	return write, nil
}

// close returns once the writers have all of the output, or says why they have not.
func (s *streams) close() error {
	for _, file := range s.opened {
		file.Close()
	}
	s.copying.Wait()
	return s.lost
}
