package stack

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
	"github.com/gorun-hpc/gorun/internal/testutil"
)

// checkWithElfutils compares the native frames of a thread that stands still with eu-stack's.
// Above Python's frames they are only the first of those.
func checkWithElfutils(t *testing.T, s Stack) {
	t.Helper()
	cmd := exec.Command(testutil.Program(t, "eu-stack"), "-1", "-p", strconv.Itoa(s.Thread), "--debuginfo-path=/none")
	cmd.Env = []string{}      // no server of debugging data
	output, _ := cmd.Output() // it also fails for a warning
	want := regexp.MustCompile(`#\d+ +(0x\w+) ?([^@\n]*)`).FindAllStringSubmatch(string(output), -1)
	got := slices.DeleteFunc(slices.Clone(s.Frames), func(f Frame) bool { return f.Address == 0 }) // inlined or Python
	same := func(f Frame, theirs []string) bool {
		// Its addresses include the bias, which is whole pages, and are those after the calls.
		address, _ := strconv.ParseUint(theirs[1], 0, 64)
		name := theirs[2]
		aliased := strings.HasPrefix(filepath.Base(f.Module), "libc.") || strings.HasPrefix(name, "__")
		return (address-f.Address)%4096 <= 1 && (aliased || name == f.Function)
	}
	if len(pythonFrames(s)) > 0 && len(want) > len(got) {
		next := want[len(got)][2]
		if !strings.HasPrefix(next, "_PyEval_EvalFrame") && !strings.HasPrefix(next, "_TAIL_CALL") {
			t.Errorf("Python's frames begin at %s", next)
		}
		want = want[:len(got)]
	}
	if len(got) < 2 || !slices.EqualFunc(got, want, same) {
		t.Errorf("got\n%s\nbut eu-stack has\n%s", show(s), output)
	}
}

func TestNativeAgreesWithElfutils(t *testing.T) {
	for _, flags := range []string{"-O0", "-O2", "-O2 -no-pie", "-O2 -static"} {
		t.Run(flags, func(t *testing.T) {
			program := compile(t, strings.Fields("-g "+flags)...)
			for how, marks := range map[string][]string{
				"sleep": {"doze", "sleep"}, "spin": {"spin"}, "signal": {"handler", "signal"}, "epoll": {"epoll"},
			} {
				var want []string
				for _, mark := range append(marks, "outer", "main") {
					want = append(want, at(t, "waits.c", mark))
				}
				pid, state := start(t, program, how), Sleeping
				if how == "spin" {
					state = Running
				}
				stack := reach(t, pid, state, want[0])
				if !slices.Equal(usersLines(stack), want) || stack.Truncated {
					t.Errorf("want %v:\n%s", want, show(stack))
				}
				if how == "spin" {
					kill(t, pid, syscall.SIGSTOP)
					stack = reach(t, pid, Stopped, want[0])
				}
				checkWithElfutils(t, stack)
				kill(t, pid, syscall.SIGKILL)
			}
		})
	}
}

func TestProgramWithoutLines(t *testing.T) {
	for flag, want := range map[string]string{"-g0": "await", "-s": ""} {
		program := compile(t, "-O2", flag)
		until(t, map[int]int{0: start(t, program, "epoll")}, Options{}, func(stacks []Stack) bool {
			place, _ := stacks[0].Place()
			return place.Function == want && place.Module == program && place.Address != 0 && !stacks[0].Truncated
		})
	}
}

func TestMainThreadHasLeft(t *testing.T) {
	reach(t, start(t, compile(t, "-g"), "leave"), Sleeping, at(t, "waits.c", "worker"))
}

func TestMPICallsAreNamed(t *testing.T) {
	for _, name := range []string{"mpich", "openmpi", "mpich5", "ompi5"} {
		t.Run(name, func(t *testing.T) {
			tool := func(tool string) string {
				if strings.HasSuffix(name, "5") {
					return testutil.Peer(t, name+"/bin/"+tool)
				}
				return testutil.Program(t, tool+"."+name)
			}
			for _, setting := range []string{
				"MPICH_CC=gcc", "OMPI_CC=gcc", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
				"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
				"OMPI_MCA_btl=^tcp,openib", "TMPDIR=" + t.TempDir(),
			} {
				key, value, _ := strings.Cut(setting, "=")
				t.Setenv(key, value)
			}
			program := filepath.Join(t.TempDir(), "mpi")
			run(t, tool("mpicc"), "-g", "-O2", "-o", program, "testdata/mpi.c",
				"-Wl,-rpath,"+filepath.Join(tool("mpicc"), "../../lib"))
			job, pids := launch(t, tool("mpiexec"), "-n", "4", program), map[int]int{}
			for i := range 4 {
				pids[i] = job.ready(t)
			}
			defer func() { // they have process groups of their own, and mpiexec removes their files
				kill(t, job.pid, syscall.SIGTERM)
				await(t, "mpiexec ends", func() bool { return fromProc(job.pid, job.pid).State == Exited })
			}()
			want := map[string]string{"": at(t, "mpi.c", "absent")}
			for _, call := range []string{"MPI_Barrier", "MPI_Recv", "MPI_Waitall"} {
				want[call] = at(t, "mpi.c", call)
			}
			right := func(stacks []Stack) bool {
				return !slices.ContainsFunc(stacks, func(s Stack) bool { return want[s.Collective()] != placeOf(s) })
			}
			until(t, pids, Options{}, right)
			for range 10 { // ranks that poll are somewhere else each time
				if stacks := Capture(context.Background(), pids, Options{}); !right(stacks) {
					t.Fatal(show(stacks...))
				}
			}
		})
	}
}

func TestGoShowsTheMainGoroutine(t *testing.T) {
	for name, build := range map[string]struct{ cgo, flags, ways string }{
		"stripped": {"0", "-ldflags=-s", "lock read clock"},
		"cgo":      {"1", "-buildmode=pie", "lock cgo"},
	} {
		t.Run(name, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "program")
			run(t, "env", "CGO_ENABLED="+build.cgo, "go", "build", build.flags, "-o", program, "./testdata/goprogram")
			main := func(mark string) string { return at(t, "goprogram/main.go", mark) }
			for how := range strings.FieldsSeq(build.ways) {
				file, state := "goprogram/main.go", Sleeping
				switch how {
				case "cgo":
					file = "goprogram/cgo.go"
				case "clock":
					state = Running
				}
				pid, want := start(t, program, how), []string{at(t, file, how), main("inlined"), main("main")}
				if how == "cgo" {
					want = slices.Insert(want, 0, at(t, file, "stay"))
				}
				reach(t, pid, state, want[0])
				for range 20 {
					stack := look(pid)
					named := strings.Contains(show(stack), "main.inlined")
					if !slices.Equal(usersLines(stack), want) || stack.Truncated || !named {
						t.Fatalf("want %v:\n%s", want, show(stack))
					}
				}
				until(t, map[int]int{0: pid}, Options{Threads: true}, func(stacks []Stack) bool {
					return len(stacks) == 2 && placeOf(stacks[1]) == main("worker")
				})
				kill(t, pid, syscall.SIGSTOP)
				stack := reach(t, pid, Stopped, want[0])
				if how == "clock" {
					stopInHandler(t, pid, want)
				}
				if how == "cgo" && !strings.Contains(show(stack), "pause in libc") {
					t.Errorf("want C's frames above Go's:\n%s", show(stack))
				}
			}
		})
	}
}

// stopInHandler stops a busy Go program again and again, just after signals to all its threads.
func stopInHandler(t *testing.T, pid int, want []string) {
	for range 100 {
		kill(t, pid, syscall.SIGCONT)
		for _, thread := range tracee.Threads(pid) {
			_ = syscall.Tgkill(pid, thread.ID, syscall.SIGURG)
		}
		kill(t, pid, syscall.SIGSTOP)
		await(t, "it stops", func() bool {
			return !slices.ContainsFunc(tracee.Threads(pid), func(s tracee.Status) bool { return s.State != 'T' })
		})
		if stack := look(pid); !slices.Equal(usersLines(stack), want) {
			t.Fatalf("want %v:\n%s", want, show(stack))
		}
	}
}

func TestOtherNamespaces(t *testing.T) {
	unshare := []string{testutil.Program(t, "unshare"), "--user", "--map-root-user", "--mount", "--pid", "--fork"}
	if exec.Command(unshare[0], append(unshare[1:], "true")...).Run() != nil {
		t.Skip("this user may not make namespaces")
	}
	// The library is a file that only the namespace has, and the process's ID there is 1.
	library, hidden := compile(t, "-g", "-shared", "-fPIC"), t.TempDir()
	script := `mount -t tmpfs none $1 && cp $0 $1/libwaits.so &&
		gcc -o $1/run -L$1 -lwaits -Wl,-rpath,$1 && exec $1/run epoll`
	stack := asAgent(t, "capless", append(unshare, "sh", "-c", script, library, hidden)...)
	if placeOf(stack) != at(t, "waits.c", "epoll") {
		t.Error(show(stack))
	}
	python := launch(t, append(unshare, testutil.Peer(t, "python3.13/bin/python"), "testdata/waits.py", "sleep")...)
	python.ready(t)
	reach(t, python.pid, Sleeping, at(t, "waits.py", "sleep"))
}

func TestDeletedFiles(t *testing.T) {
	program := compile(t, "-g")
	stack := asAgent(t, "capless", "sh", "-c", `exec 3<$0; rm $0; exec /dev/fd/3 epoll`, program)
	if placeOf(stack) != at(t, "waits.c", "epoll") {
		t.Errorf("want the line in a deleted program:\n%s", show(stack))
	}

	// Without privileges, all that is left of a library is what is mapped.
	library := compile(t, "-g", "-shared", "-fPIC")
	program = filepath.Join(filepath.Dir(library), "run")
	run(t, "gcc", "-o", program, library)
	t.Setenv(deleteVariable, library)
	stack = asAgent(t, "capless", program, "epoll")
	if stack.Truncated || !strings.Contains(show(stack), "await in waits\n    outer in waits") {
		t.Errorf("want the exported functions of a deleted library:\n%s", show(stack))
	}
}
