package tasks

import (
	"fmt"
	"io"
	"os"
)

// inMemory is how much of one stream of a running task is kept in memory.
const inMemory = 64 << 10

// spool holds one stream of a task until that has ended. What memory does not hold goes to a file without a name.
type spool struct {
	head []byte
	rest *os.File
}

func (s *spool) add(data []byte, dir string) (err error) {
	if s.rest == nil && len(s.head)+len(data) <= inMemory {
		s.head = append(s.head, data...)
		return nil
	}
	if s.rest == nil {
		if s.rest, err = os.CreateTemp(dir, "gorun-map-"); err == nil {
			err = os.Remove(s.rest.Name())
		}
	}
	if err == nil {
		_, err = s.rest.Write(data)
	}
	if err != nil {
		return fmt.Errorf("a task's output cannot be kept until it ends (%w): set TMPDIR to a folder with room", err)
	}
	return nil
}

func (s *spool) writeTo(out io.Writer) error {
	if _, err := out.Write(s.head); err != nil || s.rest == nil {
		return err
	}
	if _, err := s.rest.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(out, struct{ io.Reader }{s.rest}) // File.WriteTo would reword the writer's error
	return err
}

func (s *spool) clear() {
	if s.rest != nil {
		_ = s.rest.Close() // nothing in it is needed
	}
	*s = spool{}
}
