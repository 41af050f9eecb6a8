package intranode

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestStagerCopiesExactlyAtAnyAlignment(t *testing.T) {
	source := make([]byte, leastUncached+4*cacheLine)
	for i := range source {
		source[i] = byte(rand.IntN(255) + 1)
	}
	for _, distant := range []bool{false, true} {
		var s stager
		for _, size := range []int{0, 1, leastUncached - 1, leastUncached, leastUncached + 1,
			leastUncached + cacheLine - 1} {
			for offset := range 2 * cacheLine {
				got, want, src := make([]byte, len(source)), make([]byte, len(source)), source[offset%7:][:size]
				copy(want[offset:], src)
				s.distant = distant
				if n := s.put(got[offset:], src); n != size || !bytes.Equal(got, want) {
					t.Fatalf("distant %v: %d bytes at offset %d: put returned %d; right bytes: %v",
						distant, size, offset, n, bytes.Equal(got, want))
				}
			}
		}
	}
}

func TestStagerFollowsItsTrials(t *testing.T) {
	var s stager
	for _, trial := range []struct {
		what             string
		cached, uncached float32
		distant          bool
	}{
		{"page faults on first use", 9, 1, false},
		{"near", 1.3, 1, false},
		{"one interrupted write", 50, 1, false},
		{"near again", 1, 1, false},
		{"moved apart", 4.5, 1, false},
		{"still apart", 4.5, 1, true},
		{"one interrupted uncached write", 4.5, 50, true},
		{"moved together", 1, 1, false},
	} {
		s.record(false, trial.cached)
		s.record(true, trial.uncached)
		if s.distant != trial.distant {
			t.Errorf("%s: distant is %v", trial.what, s.distant)
		}
	}
}
