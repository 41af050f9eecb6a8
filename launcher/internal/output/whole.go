package output

import (
	"cmp"
	"io"
)

// Whole lends a channel to write, so that nothing comes between its writes, each of which returns once the file has
// the data. Their errors are those of [Console.Failed].
func (c *Console) Whole(channel Channel, write func(io.Writer) error) error {
	m := c.mergers[channel]
	m.mu.Lock()
	defer m.mu.Unlock()
	return write(lent{c, channel})
}

type lent struct {
	console *Console
	channel Channel
}

// Write goes round os.File's, which would end the program with SIGPIPE.
func (l lent) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	l.console.mergers[l.channel].midLine = data[len(data)-1] != '\n'
	raw, _ := l.console.files[l.channel].SyscallConn() // fails only for nil
	var writeErr error
	err := raw.Control(func(fd uintptr) { writeErr = writeAll(int(fd), data) })
	if err = cmp.Or(err, writeErr); err != nil {
		return 0, explainWrite(l.channel, err)
	}
	return len(data), nil
}
