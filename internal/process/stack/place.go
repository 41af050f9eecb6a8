package stack

import (
	"path"
	"slices"
	"strings"
)

// Place returns the innermost frame in the user's own code. Where all of that is installed as a package,
// it is the innermost Python frame outside the standard library and PyTorch.
func (s Stack) Place() (Frame, bool) {
	if i := s.place(); i >= 0 {
		return s.Frames[i], true
	}
	return Frame{}, false
}

func (s Stack) place() int {
	call, _ := s.collective() // what a collective calls is never the user's, wherever its library lies
	for _, likely := range []func(Frame) bool{isUsers, isInPackage, isInProgram} {
		if i := slices.IndexFunc(s.Frames[call+1:], likely); i >= 0 {
			return call + 1 + i
		}
	}
	return -1
}

// Collective returns the communication call in which the stack stands, such as "MPI_Allreduce",
// "torch.distributed.barrier" or "ccl.AllReduce", or "".
func (s Stack) Collective() string {
	_, name := s.collective()
	return name
}

// collective finds the outermost such frame, since one call is often made of others. Without one it returns -1.
func (s Stack) collective() (int, string) {
	for i, frame := range slices.Backward(s.Frames) {
		if name := collectiveName(frame); name != "" {
			return i, name
		}
	}
	return -1, ""
}

const ownModule = "github.com/gorun-hpc/gorun/"

func collectiveName(f Frame) string {
	switch f.Language {
	case Python:
		public := f.Function != "" && f.Function[0] != '_' && f.Function[0] != '<'
		if public && strings.HasSuffix(f.File, "torch/distributed/distributed_c10d.py") {
			return "torch.distributed." + f.Function
		}
	case Go:
		method, found := strings.CutPrefix(f.Function, ownModule+"ccl.(*Comm).")
		if found && method != "" && method[0] <= 'Z' {
			return "ccl." + method
		}
	case Native:
		// An asynchronous operation is awaited from C++, as in DistributedDataParallel's backward pass.
		if strings.HasPrefix(f.Function, "c10d::") && strings.Contains(f.Function, "Work") &&
			strings.HasSuffix(f.Function, "::wait") {
			return "torch.distributed.Work.wait"
		}
		return mpiName(f)
	}
	return ""
}

// mpiName gives C's spelling also for the profiling and Fortran names, such as PMPI_Send and mpi_send_.
func mpiName(f Frame) string {
	name, _, _ := strings.Cut(f.Function, ".") // the compiler's suffix, as in MPI_Send.cold
	inLibrary := strings.HasPrefix(path.Base(f.Module), "libmpi")
	for _, prefix := range []string{"MPI_", "PMPI_", "mpi_", "pmpi_"} {
		rest, found := strings.CutPrefix(name, prefix)
		rest = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(rest, "_"), "_f08"), "_f08ts")
		if found && rest != "" && (inLibrary || strings.HasSuffix(prefix, "MPI_")) { // users may name theirs mpi_
			return "MPI_" + strings.ToUpper(rest[:1]) + strings.ToLower(rest[1:])
		}
	}
	return ""
}

func isUsers(f Frame) bool {
	switch f.Language {
	case Python:
		return !isStandardPython(f.File) && !isInstalled(f.File)
	case Go:
		return isUsersGo(f)
	}
	// Headers put the standard library's lines into the user's program.
	header := strings.HasPrefix(f.File, "/usr/") && strings.Contains(f.File, "/include/") ||
		strings.Contains(f.File, "/include/c++/") || strings.HasPrefix(f.File, "/rustc/")
	return f.Line > 0 && !header && !f.Interpreter && !isSystemLibrary(f.Module)
}

func isInPackage(f Frame) bool {
	return f.Language == Python && isInstalled(f.File) && !strings.Contains(f.File, "-packages/torch/")
}

// isInProgram accepts a frame without a line, if it is in the program and not in a library.
func isInProgram(f Frame) bool {
	return f.Language == Native && path.IsAbs(f.Module) && !isShared(f.Module) && !f.Interpreter &&
		f.Function != "_start" && !strings.HasPrefix(f.Function, "std::") && !strings.HasPrefix(f.Function, "__")
}

func isInstalled(file string) bool {
	return strings.Contains(file, "/site-packages/") || strings.Contains(file, "/dist-packages/")
}

func isStandardPython(file string) bool {
	standard := strings.Contains(file, "/lib/python3") || strings.Contains(file, "/lib64/python3")
	return standard && !isInstalled(file) || strings.HasPrefix(file, "<frozen ")
}

func isShared(module string) bool {
	return strings.HasSuffix(module, ".so") || strings.Contains(path.Base(module), ".so.")
}

// runtimeLibraries begins the names of libraries that environments and package managers put anywhere.
var runtimeLibraries = []string{
	"ld-", "libc.", "libc-", "libc++", "libc10", "libcu", "libevent", "libfabric", "libffi", "libgcc_s", "libgfortran",
	"libgomp", "libgorun", "libiomp", "libm.", "libmkl", "libmpi", "libnccl", "libomp", "libopen-", "libopenblas",
	"libpmix", "libpthread", "libpython", "libstdc++", "libtorch", "libucp", "libucs", "libuct", "libuv.", "mca_",
}

func isSystemLibrary(module string) bool {
	hasPrefix := func(text string, prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	return isShared(module) && (hasPrefix(module, "/lib", "/usr/lib", "/usr/local/lib") ||
		hasPrefix(path.Base(module), runtimeLibraries...) || isInstalled(module) || isStandardPython(module))
}

// standardGo lists the first elements of the standard library's import paths whose code can be on a stack for long.
var standardGo = []string{
	"archive", "bufio", "bytes", "compress", "container", "context", "crypto", "database", "encoding", "fmt", "hash",
	"internal", "io", "iter", "log", "maps", "math", "net", "os", "path", "reflect", "regexp", "runtime", "slices",
	"sort", "strconv", "strings", "sync", "syscall", "testing", "text", "time", "unicode", "vendor",
}

func isUsersGo(f Frame) bool {
	if strings.HasPrefix(f.Function, "main.") {
		return !strings.Contains(f.File, "_cgo_")
	}
	end := strings.IndexAny(f.Function, "./")
	dependency := strings.Contains(f.File, "@v") || strings.Contains(f.File, "/vendor/")
	return end > 0 && !slices.Contains(standardGo, f.Function[:end]) && !dependency &&
		!strings.HasPrefix(f.Function, ownModule)
}
