package status

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

const watchInterval = time.Second

// Watch shows a job's status again and again until the job ends. With inPlace, on a terminal, each replaces the last.
func Watch(ctx context.Context, prefix string, out *os.File, inPlace bool,
	show func(io.Writer, agentapi.Status) error) error {
	status, err := Status(ctx, prefix)
	if err != nil {
		return err
	}
	for id, drawn := status.Job.ID, 0; ; {
		if err == nil {
			var text strings.Builder
			_ = show(&text, status) // writing to memory cannot fail
			shown := text.String()
			if size, err := unix.IoctlGetWinsize(int(out.Fd()), unix.TIOCGWINSZ); err == nil && inPlace {
				shown, drawn = redraw(shown, drawn, int(size.Row))
			}
			if _, err := out.WriteString(shown); err != nil {
				return err
			}
		}
		time.Sleep(watchInterval)
		status, err = Status(ctx, id)
		if hasEnded(id) { // one that does not answer is still there
			return nil
		}
	}
}

// redraw returns what replaces the last drawn lines of a terminal with text, and how many lines that takes.
// Nothing may wrap or scroll, since the cursor could not go back to the beginning then.
func redraw(text string, drawn, height int) (string, int) {
	const up, eraseBelow, wrapOff, wrapOn = "\x1b[A", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
	const keptAtEnd = 3
	lines := slices.Collect(strings.Lines(text))
	if height > 2*keptAtEnd && len(lines) >= height {
		from, to := height-keptAtEnd-2, len(lines)-keptAtEnd
		lines = slices.Replace(lines, from, to, fmt.Sprintf("(%d lines do not fit)\n", to-from))
	}
	return strings.Repeat(up, drawn) + "\r" + eraseBelow + wrapOff + strings.Join(lines, "") + wrapOn, len(lines)
}
