package preload

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// offer returns a job that preloads the named files, of a, b/a and b/c.
func offer(t *testing.T, names ...string) *job.Spec {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"a", "b/a", "b/c"} {
		write(t, filepath.Join(dir, name), "text")
	}
	return &job.Spec{Dir: job.Text(dir), Preload: job.Preload{Files: names}}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func begin(t *testing.T, spec *job.Spec, parent string) (*Folder, *Manifest) {
	t.Helper()
	m, err := List(spec)
	if err != nil {
		t.Fatal(err)
	}
	folder := NewFolder(parent)
	if err := errors.Join(m.Seal(t.Context(), 1), folder.Create(m)); err != nil {
		t.Fatal(err)
	}
	return folder, m
}

func TestAFileThatHasChangedIsRefused(t *testing.T) {
	for _, text := range []string{"tex!", "t"} {
		spec, parent := offer(t, "a"), t.TempDir()
		folder, m := begin(t, spec, parent)
		write(t, filepath.Join(string(spec.Dir), "a"), text)
		if err := folder.Receive(m, m.Piece); !errors.Is(err, errDiffers) {
			t.Errorf("a change to %q gave %v", text, err)
		}
		Remove(folder.Path)
		if left, _ := os.ReadDir(parent); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}

func TestTheNextJobClearsOnlyADeadOnesCopies(t *testing.T) {
	parent := t.TempDir()
	folder, m := begin(t, offer(t, "a", "b"), parent)
	if err := folder.Receive(m, m.Piece); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(folder.Path, "b/__pycache__/c.pyc"), "")
	NewFolder(parent)
	if !exists(filepath.Join(folder.Path, "b/c")) || folder.Written() {
		t.Error("a running job's copies are gone, or are taken for its results")
	}
	folder.lock.Close()
	NewFolder(parent)
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestWhatCannotBeCopied(t *testing.T) {
	other := filepath.Join(string(offer(t).Dir), "a")
	for name, want := range map[string]string{
		other: "would both be copied to a", os.DevNull: "neither a file nor a folder", "absent": "no such file",
	} {
		_, err := List(offer(t, "a", "./a", name))
		if job.ExitCode(err) != job.ExitUsage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
