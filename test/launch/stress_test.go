package launch

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

var launches = flag.Int("launches", 12, "how many jobs TestStressLaunches runs")

// workplace runs jobs in a folder of its own, which is also their TMPDIR.
type workplace struct {
	t          *testing.T
	gorun, dir string
}

func newWorkplace(t *testing.T) workplace {
	return workplace{t: t, gorun: testutil.Make(t, "bin/gorun"), dir: t.TempDir()}
}

// run returns a job's exit code and stdout. It fails the test if the job hangs or leaves a process or a file.
func (w workplace) run(args ...string) (int, string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), deadline)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, w.gorun, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = w.dir, &stdout, &stderr, time.Second
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + w.dir, markVariable + "=" + w.dir}
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		w.t.Fatalf("gorun %q: %v, %v\n%s", args, err, ctx.Err(), &stderr)
	}
	if left := marked(w.dir); len(left) > 0 {
		w.t.Fatalf("gorun %q left processes %v", args, left)
	}
	if files, _ := os.ReadDir(w.dir); len(files) > 0 {
		w.t.Fatalf("gorun %q left %v", args, files)
	}
	return shellCode(cmd.ProcessState), stdout.String()
}

// everyRankOnce reports whether the lines of text are the numbers below size.
func everyRankOnce(text string, size int) bool {
	want := make([]string, size)
	for rank := range want {
		want[rank] = strconv.Itoa(rank)
	}
	slices.Sort(want)
	return slices.Equal(slices.Sorted(strings.FieldsSeq(text)), want)
}

// TestStressLaunches takes turns between jobs that succeed, fail at once or late, crash, and leave daemons.
func TestStressLaunches(t *testing.T) {
	const size = 64
	w := newWorkplace(t)
	for i := range *launches {
		culprit, code := i*7%size, 1+i%120
		script, wantCode := "echo $RANK", 0
		switch i % 6 {
		case 1:
			script, wantCode = fmt.Sprintf("[ $RANK = %d ] && exit %d; exec sleep 600", culprit, code), code
		case 2:
			script, wantCode = fmt.Sprintf("[ $RANK != %d ] || exit %d", culprit, code), code
		case 3:
			script, wantCode = fmt.Sprintf("[ $RANK = %d ] && kill -KILL $$; trap 'exit 1' TERM; sleep 600 & wait", culprit), 137
		case 4:
			script = "setsid sleep 600 & echo $RANK"
		case 5:
			script, wantCode = fmt.Sprintf(`[ $RANK = %d ] && echo {} > "$TORCHELASTIC_ERROR_FILE" && exit %d; sleep 600`, culprit, code), code
		}
		got, stdout := w.run("-np", strconv.Itoa(size), "--grace", "10m", "sh", "-c", script)
		if got != wantCode || wantCode == 0 && !everyRankOnce(stdout, size) {
			t.Fatalf("launch %d (%s): exit code %d, want %d; stdout %q", i, script, got, wantCode, stdout)
		}
	}
}

func TestStress512Ranks(t *testing.T) {
	w := newWorkplace(t)
	if code, stdout := w.run("-np", "512", "sh", "-c", "echo $RANK"); code != 0 || !everyRankOnce(stdout, 512) {
		t.Errorf("exit code %d, stdout %q", code, stdout)
	}
	if code, _ := w.run("-np", "512", "sh", "-c", "[ $RANK = 511 ] && exit 9; exec sleep 600"); code != 9 {
		t.Errorf("exit code %d, want 9", code)
	}
}

// TestStressRestartsKeepNoDescriptors looks at both long-lived processes, attempt after attempt.
func TestStressRestartsKeepNoDescriptors(t *testing.T) {
	const script = `above() { cut -d' ' -f4 /proc/$1/stat; }; gorun=$(above $(above $PPID))
		echo $(ls /proc/$PPID/fd /proc/$gorun/fd | wc -l); exit 1`
	restarts := max(*launches/5, 30)
	code, stdout := newWorkplace(t).run("--max-restarts", strconv.Itoa(restarts), "sh", "-c", script)
	var counts []int
	for field := range strings.FieldsSeq(stdout) {
		count, _ := strconv.Atoi(field)
		counts = append(counts, count)
	}
	if code != 1 || len(counts) != restarts+1 {
		t.Fatalf("exit code %d after %d attempts", code, len(counts))
	}
	// A rank may look before the agent has closed its copies, so the least of several counts is compared.
	if early, late := slices.Min(counts[:10]), slices.Min(counts[len(counts)-10:]); early == 0 || late > early {
		t.Errorf("open descriptors by attempt: %v", counts)
	}
}
