package launcher

import (
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// newLogger returns the launcher's own log. Each entry reads "gorun: message
// key=value", and a verbose log also gives the time since the start.
func newLogger(out io.Writer, settings job.Output) zerolog.Logger {
	level, began := zerolog.WarnLevel, time.Now()
	prefix := func(any) string { return "gorun:" }
	switch {
	case settings.Verbose:
		level = zerolog.DebugLevel
		prefix = func(any) string { return fmt.Sprintf("gorun: [%.4fs]", time.Since(began).Seconds()) }
	case settings.Quiet:
		level = zerolog.ErrorLevel
	}
	return zerolog.New(zerolog.ConsoleWriter{
		Out: out, NoColor: true, FormatLevel: prefix,
		PartsOrder: []string{zerolog.LevelFieldName, zerolog.MessageFieldName},
	}).Level(level)
}
