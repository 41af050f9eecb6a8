package preload

import (
	"crypto/rand"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// recordSuffix makes the name of a folder's record from its own.
	recordSuffix = ".copies"
	// partName is the file that is being received.
	partName = ".gorun-part"
)

// Folder holds a node's copies. Ranks may write there too, so a record beside it tells the copies from their files.
// The record is locked for as long as the process that made it lives.
type Folder struct {
	Path   string
	record record
	lock   *os.File
}

type record struct {
	// Stamp is the time of every copy that nobody has written to.
	Stamp time.Time
	Names job.Strings
}

// NewFolder names a folder in parent. It first clears those that this user's dead jobs have left there.
func NewFolder(parent string) *Folder {
	host, _ := os.Hostname() // parent may be shared, and its locks not
	prefix := "gorun-preload-" + host + "-"
	entries, _ := os.ReadDir(parent) // Create reports a parent that is of no use
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if id, ours := strings.CutPrefix(name, prefix); isRecord && ours && !strings.Contains(id, "-") {
			removeIfDead(filepath.Join(parent, name))
		}
	}
	return &Folder{Path: filepath.Join(parent, prefix+rand.Text())}
}

// Create makes the folder, which only this user can enter, for the manifest's files.
func (f *Folder) Create(m *Manifest) (err error) {
	f.record.Stamp = time.Now().Add(-time.Minute).Truncate(time.Minute) // which any file system can hold
	for _, file := range m.Files {
		f.record.Names = append(f.record.Names, string(file.Name))
	}
	if f.lock, err = os.OpenFile(f.Path+recordSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = syscall.Flock(int(f.lock.Fd()), syscall.LOCK_EX) // without locks, no other job clears it either
		if err = json.NewEncoder(f.lock).Encode(f.record); err == nil {
			err = os.Mkdir(f.Path, 0o700)
		}
	}
	if err != nil {
		_ = os.Remove(f.Path + recordSuffix) // if it was made
		return job.Errorf(job.ExitInternal, "make a folder for the job's files in %s: %w: name another with -x TMPDIR",
			filepath.Dir(f.Path), cause(err))
	}
	return nil
}

// Written reports whether the folder holds files that will be kept, as the ranks have made or changed them.
func (f *Folder) Written() bool {
	_, kept := f.record.survey(f.Path)
	return kept
}

// removeIfDead is [Remove] for a folder whose process has ended. It leaves any other alone.
func removeIfDead(path string) {
	file, err := os.OpenFile(path+recordSuffix, os.O_RDWR|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		Remove(path)
	}
}

// Remove removes the copies in a folder that no process uses, and the folder unless it holds more.
func Remove(path string) {
	var r record
	if !isOwn(path+recordSuffix, 0) {
		return
	}
	if text, err := os.ReadFile(path + recordSuffix); err != nil || json.Unmarshal(text, &r) != nil {
		return // it may be being written
	}
	if isOwn(path, fs.ModeDir) {
		removable, _ := r.survey(path)
		for _, entry := range slices.Backward(removable) {
			_ = os.Remove(entry) // a folder that is not empty stays
		}
	}
	_ = os.Remove(path + recordSuffix) // nobody is left to tell
}

func isOwn(path string, kind fs.FileMode) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == kind && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// survey lists the folders, untouched copies and Python's caches below root, parents first. kept says if there is more.
func (r *record) survey(root string) (removable []string, kept bool) {
	copies := map[string]bool{}
	for _, name := range r.Names {
		copies[filepath.Join(root, name)] = true
	}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error { // which returns no error
		switch {
		case err != nil:
		case info.IsDir(), copies[path] && info.ModTime().Equal(r.Stamp), path == filepath.Join(root, partName),
			filepath.Base(filepath.Dir(path)) == "__pycache__":
			removable = append(removable, path)
		default:
			kept = true
		}
		return nil
	})
	return removable, kept
}
