package probe

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/ipc"
)

// NCCLLibrary is the file of NCCL's profiler plugin. It is installed with gorun's plugins.
const NCCLLibrary = "gorun-probe-nccl.so"

const (
	varPython = "PYTHONPATH"
	varNCCL   = "NCCL_PROFILER_PLUGIN"
	// hookFolder begins the name of the folder that holds the Python hook.
	hookFolder = "/gorun-probe-"
)

//go:embed python/*.py
var python embed.FS

// Hooks holds what makes ranks load the probes. A part that is not to be had is left out.
type Hooks struct {
	// archive is a zip file in memory, which Python imports from through /proc. So nothing is written to a disk,
	// and only this user can read it.
	archive *os.File
	// pythonPath has a random part, so that it names nothing once another process has the agent's pid.
	pythonPath string
	nccl       string
}

// NewHooks prepares the probes for a job with that environment.
func NewHooks(getenv func(string) string) *Hooks {
	h := &Hooks{}
	folder := hookFolder + rand.Text()
	if pid, err := os.Readlink("/proc/self"); err == nil {
		if h.archive, err = newArchive(folder[1:]); err == nil {
			h.pythonPath = fmt.Sprintf("/proc/%s/fd/%d%s", pid, h.archive.Fd(), folder)
		}
	}
	for _, dir := range loader.Dirs(getenv) {
		if path := filepath.Join(dir, NCCLLibrary); h.nccl == "" && exists(path) && !hasOwnProfiler(getenv) {
			h.nccl = path
		}
	}
	return h
}

func newArchive(folder string) (*os.File, error) {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, name := range []string{"sitecustomize.py", "gorun_gloo.py"} {
		source, _ := python.ReadFile("python/" + name) // it is embedded
		size := uint64(len(source))
		entry, _ := archive.CreateRaw(&zip.FileHeader{ // writing to memory cannot fail
			Name: folder + "/" + name, CRC32: crc32.ChecksumIEEE(source),
			CompressedSize64: size, UncompressedSize64: size,
		})
		_, _ = entry.Write(source)
	}
	_ = archive.Close()
	file, err := ipc.NewSegment("python", data.Len())
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(data.Bytes()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// hasOwnProfiler reports whether NCCL would find a profiler plugin without the variable, which would displace it.
func hasOwnProfiler(getenv func(string) string) bool {
	const library = "libnccl-profiler.so"
	for _, path := range []string{cmp.Or(getenv("NCCL_CONF_FILE"), getenv("HOME")+"/.nccl.conf"), "/etc/nccl.conf"} {
		settings, _ := os.ReadFile(path) // there is seldom one
		if len(settings) > 0 && regexp.MustCompile("(?m)^"+varNCCL+"=").Match(settings) {
			return true
		}
	}
	dirs := append(filepath.SplitList(getenv("LD_LIBRARY_PATH")), "/usr/local/lib", "/usr/lib64", "/usr/lib",
		"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu")
	return slices.ContainsFunc(dirs, func(dir string) bool { return exists(filepath.Join(dir, library)) })
}

// Apply returns a rank's environment with the probes in place of any of an outer job.
func (h *Hooks) Apply(environ []string) []string {
	var pythonPath []string
	ownProfiler := false
	environ = slices.DeleteFunc(environ, func(pair string) bool {
		switch name, value, _ := strings.Cut(pair, "="); name {
		case varPython:
			pythonPath = filepath.SplitList(value)
			return true
		case varNCCL:
			ownProfiler = filepath.Base(value) != NCCLLibrary
			return !ownProfiler
		}
		return false
	})
	pythonPath = slices.DeleteFunc(pythonPath, func(entry string) bool {
		return strings.HasPrefix(entry, "/proc/") && strings.Contains(entry, hookFolder)
	})
	if h.pythonPath != "" {
		pythonPath = slices.Insert(pythonPath, 0, h.pythonPath)
	}
	if len(pythonPath) > 0 {
		environ = append(environ, varPython+"="+strings.Join(pythonPath, ":"))
	}
	if h.nccl != "" && !ownProfiler {
		environ = append(environ, varNCCL+"="+h.nccl)
	}
	return environ
}

// ForPlugin takes the NCCL probe out of a rank's environment. The rank itself reports what its plugin does.
func ForPlugin(environ []string) []string {
	return slices.DeleteFunc(environ, func(pair string) bool {
		return strings.HasPrefix(pair, varNCCL+"=") && filepath.Base(pair) == NCCLLibrary
	})
}

// Close ends the Python hook: an interpreter that starts later runs without it. h may be nil.
func (h *Hooks) Close() {
	if h != nil && h.archive != nil {
		_ = h.archive.Close() // it is only memory
	}
}
