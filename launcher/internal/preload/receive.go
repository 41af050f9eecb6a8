package preload

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/job"
)

var errDiffers = errors.New("the copy differs from the file as it was at the job's start: " +
	"do not change it while the job runs")

// Receive copies the manifest's files into the folder. ask returns the coordinator's [TypePiece].
func (f *Folder) Receive(m *Manifest, ask func(Want) wire.Frame) error {
	var mount unix.Statfs_t
	if len(m.Programs) > 0 && unix.Statfs(f.Path, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		return job.Errorf(job.ExitNotExecutable,
			"--preload-binary: programs cannot run from %s: name another folder with -x TMPDIR", filepath.Dir(f.Path))
	}
	for i, file := range m.Files {
		err := f.receive(file, func(offset int64) wire.Frame { return ask(Want{File: i, Offset: offset}) })
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			err = fmt.Errorf("%w: make room, or name another folder with -x TMPDIR", cause(err))
		}
		if err != nil {
			return job.Errorf(job.ExitInternal, "copy %s to %s: %w", file.Name, filepath.Dir(f.Path), err)
		}
	}
	return nil
}

// receive gives a file its name only once it is whole.
func (f *Folder) receive(file File, ask func(offset int64) wire.Frame) error {
	if !filepath.IsLocal(string(file.Name)) {
		return errors.New("the name leads out of the folder")
	}
	path, part := filepath.Join(f.Path, string(file.Name)), filepath.Join(f.Path, partName)
	if file.Mode.IsDir() {
		return os.MkdirAll(path, 0o700)
	}
	out, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(out, file, ask), out.Chmod(file.Mode.Perm()|0o600), out.Close()); err != nil {
		return err
	}
	return errors.Join(
		os.Chtimes(part, time.Time{}, f.record.Stamp), os.MkdirAll(filepath.Dir(path), 0o700), os.Rename(part, path))
}

func fill(out io.Writer, file File, ask func(offset int64) wire.Frame) error {
	hash := sha256.New()
	for offset := int64(0); offset < file.Size; {
		piece, problem := ask(offset), ""
		if err := piece.Decode(&problem); err != nil {
			return err
		}
		switch {
		case problem != "":
			return fmt.Errorf("the coordinator cannot read it: %s", problem)
		case len(piece.Payload) == 0:
			return errDiffers
		}
		if _, err := io.MultiWriter(out, hash).Write(piece.Payload); err != nil {
			return err
		}
		offset += int64(len(piece.Payload))
	}
	if !bytes.Equal(hash.Sum(nil), file.Hash) {
		return errDiffers
	}
	return nil
}
