package launch

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

var launches = flag.Int("launches", 6, "how many jobs TestStressLaunches runs")

// runJob returns a job's exit code and stdout. It fails the test if the job leaves a process or a file.
func runJob(t *testing.T, args ...string) (int, string) {
	t.Helper()
	dir := t.TempDir()
	environ := []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + dir, script.MarkVariable + "=" + dir}
	r := testutil.Command{Dir: dir, Env: environ, OnlyEnv: true}.Gorun(t, args...)
	if left := script.Marked(dir); len(left) > 0 {
		t.Fatalf("gorun %q left processes %v", args, left)
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Fatalf("gorun %q left %v", args, files)
	}
	return r.Code, r.Stdout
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
	t.Parallel()
	for i := range *launches {
		culprit, code := i*7%size, 1+i%120
		rank, wantCode := "echo $RANK", 0
		switch i % 6 {
		case 1:
			rank, wantCode = fmt.Sprintf("[ $RANK = %d ] && exit %d; exec sleep 600", culprit, code), code
		case 2:
			rank, wantCode = fmt.Sprintf("[ $RANK != %d ] || exit %d", culprit, code), code
		case 3:
			rank = fmt.Sprintf("[ $RANK = %d ] && kill -KILL $$; trap 'exit 1' TERM; sleep 600 & wait", culprit)
			wantCode = 137
		case 4:
			rank = "setsid sleep 600 & echo $RANK"
		case 5:
			const format = `[ $RANK = %d ] && echo {} > "$TORCHELASTIC_ERROR_FILE" && exit %d; sleep 600`
			rank, wantCode = fmt.Sprintf(format, culprit, code), code
		}
		got, stdout := runJob(t, "-np", strconv.Itoa(size), "--grace", "10m", "sh", "-c", rank)
		if got != wantCode || wantCode == 0 && !everyRankOnce(stdout, size) {
			t.Fatalf("launch %d (%s): exit code %d, want %d; stdout %q", i, rank, got, wantCode, stdout)
		}
	}
}

func TestStress512Ranks(t *testing.T) {
	t.Parallel()
	if code, stdout := runJob(t, "-np", "512", "sh", "-c", "echo $RANK"); code != 0 || !everyRankOnce(stdout, 512) {
		t.Errorf("exit code %d, stdout %q", code, stdout)
	}
	if code, _ := runJob(t, "-np", "512", "sh", "-c", "[ $RANK = 511 ] && exit 9; exec sleep 600"); code != 9 {
		t.Errorf("exit code %d, want 9", code)
	}
}

// TestStressRestartsKeepNoDescriptors looks at both long-lived processes, attempt after attempt.
func TestStressRestartsKeepNoDescriptors(t *testing.T) {
	t.Parallel()
	const rank = `above() { cut -d' ' -f4 /proc/$1/stat; }; gorun=$(above $(above $PPID))
		echo $(ls /proc/$PPID/fd /proc/$gorun/fd | wc -l); exit 1`
	restarts := max(*launches/5, 30)
	code, stdout := runJob(t, "--max-restarts", strconv.Itoa(restarts), "--backoff", "0", "sh", "-c", rank)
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
