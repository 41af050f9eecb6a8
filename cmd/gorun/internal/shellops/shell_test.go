package shellops

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

// everyRank runs one command in each rank, and returns their errors.
func everyRank(t *testing.T, j *launchertest.Job, options Options, command func(rank int, r *Rank) error) []error {
	t.Helper()
	errs := make([]error, j.Size())
	j.Run(func(rank int, getenv func(string) string) error {
		r, err := Connect(t.Context(), getenv, options)
		if err != nil {
			return err
		}
		errs[rank] = command(rank, r)
		return r.Close()
	})
	return errs
}

func twoNodes(t *testing.T) *launchertest.Job {
	return launchertest.Start(t, launchertest.Options{Nodes: []int{0, 1, 0}})
}

func wantExit(t *testing.T, err error, code int, text string) {
	t.Helper()
	if job.ExitCode(err) != code || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("got code %d (%v), want %d and %q", job.ExitCode(err), err, code, text)
	}
}

func TestAnySizesArriveInOrder(t *testing.T) {
	j := twoNodes(t)
	for _, sizes := range [][]int{
		{0, 0, 0}, {1, 0, 7}, {pieceSize - 1, pieceSize, pieceSize + 1}, {3*pieceSize + 5, 2 * pieceSize, 0},
	} {
		data := make([][]byte, len(sizes))
		for rank, size := range sizes {
			data[rank] = make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{byte(rank)}).Read(data[rank])
		}
		errs := everyRank(t, j, Options{}, func(rank int, r *Rank) error {
			var out bytes.Buffer
			in := iotest.ErrReader(errors.New("only the root may read"))
			if rank == 1 {
				in = bytes.NewReader(data[1])
			}
			if err := errors.Join(r.AllGather(t.Context(), "\x00|", bytes.NewReader(data[rank]), &out),
				r.Broadcast(t.Context(), 1, in, &out)); err != nil {
				return err
			}
			if !bytes.Equal(out.Bytes(), append(bytes.Join(data, []byte("\x00|")), data[1]...)) {
				return fmt.Errorf("rank %d got %d wrong bytes", rank, out.Len())
			}
			return nil
		})
		if err := errors.Join(errs...); err != nil {
			t.Errorf("sizes %v: %v", sizes, err)
		}
	}
}

type closedPipe struct{}

func (closedPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestClosedOutputHarmsNobodyElse(t *testing.T) {
	j := twoNodes(t)
	var whole bytes.Buffer
	errs := everyRank(t, j, Options{}, func(rank int, r *Rank) error {
		return r.Broadcast(t.Context(), 0, bytes.NewReader(make([]byte, 3*pieceSize)),
			[]io.Writer{closedPipe{}, closedPipe{}, &whole}[rank])
	})
	wantExit(t, errs[0], 141, "")
	if errs[2] != nil || whole.Len() != 3*pieceSize {
		t.Errorf("rank 2 got %d bytes: %v", whole.Len(), errs[2])
	}
	// Endless input stops once nobody reads.
	for _, err := range everyRank(t, j, Options{}, func(_ int, r *Rank) error {
		return r.Broadcast(t.Context(), 0, rand.NewChaCha8([32]byte{}), closedPipe{})
	}) {
		wantExit(t, err, 141, "")
	}
}

func TestSenderThatBreaksOffIsNamed(t *testing.T) {
	errs := everyRank(t, twoNodes(t), Options{}, func(_ int, r *Rank) error {
		return r.Broadcast(t.Context(), 1,
			io.MultiReader(bytes.NewReader(make([]byte, 2*pieceSize)), iotest.ErrReader(syscall.EIO)), io.Discard)
	})
	wantExit(t, errs[1], 1, "input/output error")
	wantExit(t, errs[0], 1, "rank 1 (host node1")
	wantExit(t, errs[2], 1, "broke off gorun bcast")
}

func TestTimedOutPartIsWithdrawn(t *testing.T) {
	j := twoNodes(t)
	errs := everyRank(t, j, Options{Timeout: 50 * time.Millisecond}, func(rank int, r *Rank) error {
		if rank != 2 {
			return nil
		}
		return r.Barrier(t.Context())
	})
	wantExit(t, errs[2], 124, "waiting for ranks 0-1")
	for _, err := range everyRank(t, j, Options{}, func(_ int, r *Rank) error {
		_, err := r.AllReduce(t.Context(), "sum", []string{"1"})
		return err
	}) {
		wantExit(t, err, 0, "")
	}
}

func TestLocalScopeHasItsOwnRanksAndKeys(t *testing.T) {
	got := make([]string, 3)
	errs := everyRank(t, twoNodes(t), Options{Local: true}, func(rank int, r *Rank) error {
		var out bytes.Buffer
		_, addErr := r.KV(t.Context(), agentapi.KVAdd, "n", "5")
		gatherErr := r.AllGather(t.Context(), ",", strings.NewReader(fmt.Sprint(rank)), &out)
		sum, getErr := r.KV(t.Context(), agentapi.KVGet, "n", "")
		got[rank] = fmt.Sprintf("%s=%s", &out, sum)
		return errors.Join(addErr, gatherErr, getErr)
	})
	if err := errors.Join(errs...); err != nil || fmt.Sprint(got) != "[0,2=10 1=5 0,2=10]" {
		t.Error(got, err)
	}
}

func TestStoreIsBounded(t *testing.T) {
	errs := everyRank(t, launchertest.Local(t, 1), Options{}, func(_ int, r *Rank) error {
		value := strings.Repeat("v", agentapi.MaxValue)
		_, err := r.KV(t.Context(), agentapi.KVPut, "k", value+"v")
		wantExit(t, err, 1, "over the limit of 1 MiB")
		_, err = r.KV(t.Context(), agentapi.KVPut, strings.Repeat("k", agentapi.MaxKey+1), "")
		wantExit(t, err, 1, "a key has 1 to 1024 bytes")
		for i := range agentapi.MaxStore / agentapi.MaxValue {
			if _, err = r.KV(t.Context(), agentapi.KVPut, fmt.Sprint(i), value); err != nil {
				break
			}
		}
		wantExit(t, err, 1, "the store is full")
		_, err = r.KV(t.Context(), agentapi.KVPut, "0", value)
		return err
	})
	wantExit(t, errs[0], 0, "")
}

func TestReduce(t *testing.T) {
	for _, test := range [][3]string{
		{"sum", "9007199254740993 9007199254740993 -1", "18014398509481985"},
		{"prod", "4294967296 4294967296 -4294967296", "-79228162514264337593543950336"},
		{"sum", "010 +5", "15"},
		{"sum", "0.1 0.2", "0.3"},
		{"sum", "1e16 1 -1e16", "1"},
		{"sum", "1e308 1e308", "inf"},
		{"prod", "1e-30 2", "2e-30"},
		{"max", "9007199254740993 9007199254740992.0 .5", "9007199254740993"},
		{"min", "3 -2.50 -2", "-2.5"},
		{"avg", "1 2", "1.5"},
		{"avg", "1 1 2", "1.3333333333333333"},
		{"avg", "9007199254740993 9007199254740995", "9007199254740994"},
		{"avg", "9007199254740993 9007199254740994", "9007199254740993.5"},
		{"min", "inf 4", "4"},
		{"max", "1 -nan", "nan"},
		{"sum", "-inf 1", "-inf"},
	} {
		var numbers []number
		for text := range strings.FieldsSeq(test[1]) {
			n, err := parseNumber(text)
			if err != nil {
				t.Fatal(err)
			}
			numbers = append(numbers, n)
		}
		if got := reduce(test[0], numbers); got != test[2] {
			t.Errorf("%s of %s is %s, want %s", test[0], test[1], got, test[2])
		}
	}
	for _, text := range []string{
		"", "1 2", "1,5", "0x10", "0x1p4", "1_000", "1/2", "1e999", strings.Repeat("9", maxDigits+1),
	} {
		if _, err := parseNumber(text); job.ExitCode(err) != job.ExitUsage {
			t.Errorf("%.20q gave %v", text, err)
		}
	}
}
