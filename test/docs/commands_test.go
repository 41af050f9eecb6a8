// Package docs checks the manual: it runs the commands on every page, and follows the links.
//
// Every sh or console block has a mark on the line above its fence, which readers do not see:
//
//	<!-- test: run -->           runs the block
//	<!-- test: ssh -->           runs it on the login node of test/bed/bed, which has the nodes n1 and n2
//	<!-- test: slurm -->         the same, with Slurm
//	<!-- test: dry-run -->       runs it with --dry-run for gorun and -n for make: for GPUs, long work, unknown hosts
//	<!-- test: skip REASON -->   only checks the shell's syntax
//
// Options may follow the first three: exit=N if the last command fails with N, and unordered if the
// lines of output come in any order. Further lines of the comment are shell commands that run first.
//
// A block runs under bash -e. The blocks of a page run in turn in one new folder, which is also $HOME. It holds
// bin/, examples/, test/, ./program (examples/allreduce) and an empty train.py. gorun is on PATH, $ROOT is
// the repository, and no device is visible. Of bin/, the test builds gorun and whatever the block names.
//
// In a console block, commands follow "$ " and the other lines must be their output. A line "..." stands for any
// lines, and node1 for this machine. Spacing, process IDs, job IDs and durations are not compared.
package docs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

const blockTimeout = 3 * time.Minute

// dryRun makes gorun and make check their arguments and do nothing. gorun probes a named backend
// last, so a command that fails for want of the vendor's library has passed the other checks.
const dryRun = `
gorun() {
	local said subcommand=
	if [[ $1 == bench ]]; then subcommand=$1; shift; fi
	said=$(command gorun $subcommand --dry-run "$@" 2>&1) || [[ $said == *" is not usable: "* ]] ||
		{ echo "$said" >&2; return 1; }
}
bin/gorun() { gorun "$@"; }
make() { command make -n -C "$ROOT" "$@" >/dev/null; }
`

// block is a fenced block of shell commands.
type block struct {
	line     int
	mark     []string // the words after "test:"
	script   string
	output   string
	compared bool
}

var (
	blockPattern   = regexp.MustCompile("(?ms)(?:^ *<!-- test: ([^\n]*?)(\n.*?)? ?-->\n)?^ *```(\\w*)\n(.*?)^ *```$")
	backendPattern = regexp.MustCompile(`--backend (nccl|hccl|sdma)\b`)
	builtPattern   = regexp.MustCompile(`\bbin/examples/[\w-]+`)
)

func blocks(text string) []block {
	var found []block
	for _, at := range blockPattern.FindAllStringSubmatchIndex(text, -1) {
		group := func(name string) string { return string(blockPattern.ExpandString(nil, name, text, at)) }
		b := block{line: 1 + strings.Count(text[:at[0]], "\n"), mark: strings.Fields(group("$1"))}
		b.script = group("$2") + "\n"
		switch group("$3") {
		case "sh", "bash", "shell":
			b.script += group("$4")
		case "console":
			b.compared = true
			for line := range strings.Lines(group("$4")) {
				if command, ok := strings.CutPrefix(line, "$ "); ok {
					b.script += command
				} else {
					b.output += line
				}
			}
		default:
			continue
		}
		found = append(found, b)
	}
	return found
}

func TestCommands(t *testing.T) {
	for name, text := range pages(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := workDir(t)
			for _, b := range blocks(text) {
				t.Run("line"+strconv.Itoa(b.line), func(t *testing.T) { b.check(t, dir) })
			}
		})
	}
}

func workDir(t *testing.T) string {
	dir, root := t.TempDir(), testutil.Root(t)
	testutil.Make(t, "bin/gorun")
	for name, target := range map[string]string{
		"bin": root + "/bin", "examples": root + "/examples", "test": root + "/test",
		"program": testutil.Make(t, "bin/examples/allreduce"),
	} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "train.py"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

// command returns the arguments that check the block as its mark asks.
func (b block) command(t *testing.T) []string {
	if len(b.mark) == 0 {
		t.Fatal("the block needs a mark such as <!-- test: run -->: see test/docs/commands_test.go")
	}
	if b.mark[0] == "skip" && len(b.mark) > 1 {
		return []string{"bash", "-nc", b.script}
	}
	for _, target := range builtPattern.FindAllString(b.script, -1) {
		testutil.Make(t, target)
	}
	for _, backend := range backendPattern.FindAllStringSubmatch(b.script, -1) {
		testutil.Make(t, "bin/gorun-plugin-"+backend[1])
	}
	if strings.Contains(b.script, "gorun bench") {
		testutil.Make(t, "bin/gorun-bench")
	}
	bed := []string{filepath.Join(testutil.Root(t), "test", "bed", "bed")}
	switch b.mark[0] {
	case "run":
		return []string{"bash", "-ec", b.script}
	case "dry-run":
		return []string{"bash", "-ec", dryRun + b.script}
	case "ssh":
		bed = append(bed, "--no-slurm")
	case "slurm":
	default:
		t.Fatalf("the mark %q is unknown, or lacks its reason", b.mark)
	}
	if lacking, err := exec.Command(bed[0], "--check").Output(); err != nil {
		testutil.Missing(t, "the test bed's "+strings.TrimSpace(string(lacking)))
	}
	return append(bed, "bash", "-ec", b.script)
}

func (b block) check(t *testing.T, dir string) {
	args, root := b.command(t), testutil.Root(t)
	ctx, cancel := context.WithTimeout(t.Context(), blockTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.WaitDelay = dir, 10*time.Second
	cmd.Env = []string{
		"PATH=" + root + "/bin:" + os.Getenv("PATH"), "HOME=" + dir, "ROOT=" + root,
		"CUDA_VISIBLE_DEVICES=", "ASCEND_RT_VISIBLE_DEVICES=",
	}
	if strings.Contains(b.script, "go build") {
		cmd.Env = append(cmd.Env, goCaches(t)...)
	}
	output, err := cmd.CombinedOutput()
	exit := "exit=0"
	if i := slices.IndexFunc(b.mark, func(word string) bool { return strings.HasPrefix(word, "exit=") }); i > 0 {
		exit = b.mark[i]
	}
	if exit != "exit="+strconv.Itoa(cmd.ProcessState.ExitCode()) {
		t.Fatalf("%s\nended with %v, want %s; it printed:\n%s", b.script, err, exit, output)
	}
	ran := b.mark[0] != "skip" && b.mark[0] != "dry-run"
	if ran && b.compared && !shows(b.output, string(output), slices.Contains(b.mark, "unordered")) {
		t.Errorf("%s\nprinted:\n%s\nbut the page shows:\n%s", b.script, output, b.output)
	}
}

// goCaches returns the variables with which a build under another $HOME reuses what make has built.
func goCaches(t *testing.T) []string {
	variables := []string{"GOFLAGS=-trimpath", "GOPROXY=off", "CGO_ENABLED=0"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE"} {
		value, err := exec.Command("go", "env", name).Output()
		if err != nil {
			t.Fatal(err)
		}
		variables = append(variables, name+"="+strings.TrimSpace(string(value)))
	}
	return variables
}

var varying = regexp.MustCompile(`pid \d+|\d+ +running|\b[0-9a-f]{12}\b|\b(\d[\d.]*(µs|ms|s|m))+\b`)

// shows reports whether the output on a page stands for the real output.
func shows(page, output string, unordered bool) bool {
	host, _ := os.Hostname()
	stable := func(text string) string {
		var lines []string
		for line := range strings.Lines(varying.ReplaceAllString(text, "_")) {
			lines = append(lines, strings.Join(strings.Fields(line), " ")+"\n")
		}
		if unordered {
			slices.Sort(lines)
		}
		return strings.Join(lines, "")
	}
	pattern := regexp.QuoteMeta(stable(strings.ReplaceAll(page, "node1", host)))
	pattern = strings.ReplaceAll(pattern, `\.\.\.`+"\n", `(.*\n)*`)
	return regexp.MustCompile("^" + pattern + "$").MatchString(stable(output))
}

func TestShownOutputIsCompared(t *testing.T) {
	for _, c := range []struct {
		page, output    string
		unordered, want bool
	}{
		{"rank 2 (pid 1) after 1.5s\n", "rank 2  (pid 77) after 9ms\n", false, true},
		{"rank 2\n", "rank 3\n", false, false},
		{"a\n", "a\nb\n", false, false},
		{"a\n...\nd\n", "a\nb\nc\nd\n", false, true},
		{"a\nb\n", "b\na\n", false, false},
		{"a\nb\n", "b\na\n", true, true},
	} {
		if got := shows(c.page, c.output, c.unordered); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
