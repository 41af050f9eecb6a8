// Package preload copies a job's files from the coordinator to a folder on each node, and removes them again.
//
// The coordinator lists the files in a [Manifest]. A node asks for them piece by piece, and checks their hashes.
package preload

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// mostFiles bounds a manifest, which every node is sent.
	mostFiles = 10000
	// The pieces that are on their way to all nodes take about inFlight bytes of the coordinator's memory.
	inFlight                    = 32 << 20
	smallestPiece, largestPiece = 32 << 10, 1 << 20
)

// Messages of a copy.
const (
	// TypeWant asks the coordinator for a piece of a file.
	TypeWant wire.Message[Want] = "preload.want"
	// TypePiece answers with the piece as its payload, or says why the file could not be read.
	TypePiece wire.Message[string] = "preload.piece"
)

// Want names a place in one of the manifest's files.
type Want struct {
	File   int
	Offset int64
}

// Manifest lists what each node gets.
type Manifest struct {
	Files []File
	// Programs holds the name of each program's copy, under --preload-binary.
	Programs job.Strings

	// sources, by file, and pieceSize are for the coordinator alone.
	sources   []string
	places    map[string]int // by name
	pieceSize int64
}

// File is a file or a folder. Its name is relative to the node's folder.
type File struct {
	Name job.Text
	Mode fs.FileMode
	Size int64
	Hash []byte
}

// List finds the files that spec names, and reads none. The result is nil if spec asks for no folder on the nodes.
func List(spec *job.Spec) (*Manifest, error) {
	if !spec.Preload.Any() {
		return nil, nil
	}
	m := &Manifest{places: map[string]int{}}
	for i := 0; spec.Preload.Binary && i < len(spec.Programs); i++ {
		asked := &spec.Programs[i]
		environ := rankenv.Base(spec, asked, &rankenv.Site{Environ: spec.Environ})
		path, err := program.File(spec, asked, environ.LookupEnv)
		if err == nil {
			err = m.add(path, nameOf(spec, path))
		}
		if err != nil {
			return nil, fmt.Errorf("--preload-binary: %w", err)
		}
		m.Programs = append(m.Programs, nameOf(spec, path))
	}
	for _, typed := range spec.Preload.Files {
		path := program.Abs(string(spec.Dir), typed)
		if err := m.add(path, nameOf(spec, path)); err != nil {
			return nil, fmt.Errorf("--preload-files: %w", err)
		}
	}
	return m, nil
}

// nameOf keeps the path of what lies in the working directory, and only the last name of anything else.
func nameOf(spec *job.Spec, path string) string {
	if name, err := filepath.Rel(string(spec.Dir), path); err == nil && filepath.IsLocal(name) {
		return name
	}
	return filepath.Join(".", filepath.Base(filepath.Clean(path)))
}

// add lists a file, or a folder with all that it holds. It follows links.
func (m *Manifest) add(path, name string) error {
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(path, err)
	}
	if i, listed := m.places[name]; listed {
		if earlier, err := os.Stat(m.sources[i]); err != nil || !os.SameFile(info, earlier) {
			return job.Usagef("%s and %s would both be copied to %s: rename one, or name a folder that holds it",
				m.sources[i], path, name)
		}
		return nil
	}
	switch {
	case !info.IsDir() && !info.Mode().IsRegular():
		return job.Usagef("%s is neither a file nor a folder: leave it out", path)
	case len(m.Files) == mostFiles:
		return job.Usagef("more than %d files were named: name fewer, or pack them into an archive", mostFiles)
	}
	m.places[name], m.sources = len(m.Files), append(m.sources, path)
	m.Files = append(m.Files, File{Name: job.Text(name), Mode: info.Mode()})
	if !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return unreadable(path, err)
	}
	for _, entry := range entries {
		if err := m.add(path+"/"+entry.Name(), filepath.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func unreadable(path string, err error) error {
	return job.Usagef("%s: %w: the gorun that coordinates the job must be able to read it", path, cause(err))
}

// cause drops the operation and the path from an error.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// Seal records the files' sizes and hashes, for a job of about that many nodes.
func (m *Manifest) Seal(ctx context.Context, nodes int) error {
	m.pieceSize = int64(min(max(inFlight/nodes, smallestPiece), largestPiece))
	for i, path := range m.sources {
		if m.Files[i].Mode.IsDir() {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return unreadable(path, err)
		}
		hash, stop := sha256.New(), context.AfterFunc(ctx, func() { file.Close() })
		m.Files[i].Size, err = io.Copy(hash, file)
		m.Files[i].Hash = hash.Sum(nil)
		stop()
		file.Close()
		if err != nil {
			return unreadable(path, err)
		}
	}
	return nil
}

// Piece returns the answer to a node's request. It may be called concurrently.
func (m *Manifest) Piece(want Want) wire.Frame {
	if m == nil || want.File < 0 || want.File >= len(m.Files) {
		return TypePiece.Frame("the job has no such file")
	}
	file, err := os.Open(m.sources[want.File])
	if err != nil {
		return TypePiece.Frame(err.Error())
	}
	defer file.Close()
	piece := make([]byte, max(min(m.pieceSize, m.Files[want.File].Size-want.Offset), 0))
	size, err := file.ReadAt(piece, want.Offset)
	if err != nil && !errors.Is(err, io.EOF) { // the node's check finds a file that has shrunk
		return TypePiece.Frame(err.Error())
	}
	return TypePiece.Frame("").With(0, piece[:size])
}
