package coordinator

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// openFiles creates the job's own files now, so that a wrong path does not show only after a week.
func (c *coordinator) openFiles() (report *os.File, err error) {
	settings := c.Spec.Output
	if settings.Trace != "" {
		file, err := createFile(settings.Trace, settings.LogDir)
		if err != nil {
			return nil, job.Usagef("--trace: %w", err)
		}
		c.trace = jobserver.NewTrace(file)
	}
	if settings.Report != "" {
		if report, err = createFile(settings.Report, settings.LogDir); err != nil {
			return nil, job.Usagef("--report: %w", err)
		}
	}
	return report, nil
}

// createFile creates or empties a file. One that is gorun's own stdout or stderr,
// under any name, keeps its contents and shares the stream's position. The file
// may lie in logDir, which the agents have yet to make.
func createFile(path, logDir string) (*os.File, error) {
	if path == "-" {
		path = "/dev/stdout"
	}
	var named, open unix.Stat_t
	if unix.Stat(path, &named) == nil {
		for _, stream := range []int{unix.Stdout, unix.Stderr} {
			if unix.Fstat(stream, &open) == nil && open.Dev == named.Dev && open.Ino == named.Ino && isWritable(stream) {
				fd, err := unix.FcntlInt(uintptr(stream), unix.F_DUPFD_CLOEXEC, 0)
				if err != nil {
					return nil, err
				}
				return os.NewFile(uintptr(fd), path), nil
			}
		}
	}
	folder := filepath.Dir(path)
	if folder == "/dev/fd" || folder == "/proc/self/fd" { // the shell has chosen between > and >>
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if absolute, err := filepath.Abs(folder); err == nil && logDir != "" {
		if logs, err := filepath.Abs(logDir); err == nil && logs == absolute {
			_ = os.MkdirAll(folder, 0o777) // the open tells what is wrong
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
}

func isWritable(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
}
