package sdma

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Tests with ranks and test doubles are in test/sdma.

func TestPTXIsFromThisSource(t *testing.T) {
	header, _, _ := bytes.Cut(kernelPTX, []byte("\n"))
	if !bytes.Contains(header, fmt.Appendf(nil, "%x", sha256.Sum256([]byte(kernelSource)))) {
		t.Error("kernel/reduce.cu has changed: run make sdma-ptx")
	}
}

func TestSizeOptions(t *testing.T) {
	for text, want := range map[string]int{"4096": 4096, "5000": 5000, "64k": 64 << 10,
		"8M": 8 << 20, "16MiB": 16 << 20} {
		if got, err := parseSettings(map[string]string{"chunk": text}); err != nil || got.Chunk != want {
			t.Errorf("chunk=%s: got %d, %v", text, got.Chunk, err)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for _, pair := range []string{"route=fast", "route=", "chunk=", "chunk=1", "chunk=-4M",
		"chunk=1G", "chunk=4X", "scratch=17179869188G"} {
		key, value, _ := strings.Cut(pair, "=")
		status := New().Probe(t.Context(), map[string]string{key: value})
		if status.Ready || !strings.HasPrefix(status.Reason, key+" is ") ||
			!strings.Contains(status.Reason, `"`+value+`"`) {
			t.Errorf("%s: got %+v", pair, status)
		}
	}
}

func TestOpenRefusesWhatItCannotReach(t *testing.T) {
	for want, config := range map[string]backend.Config{
		"ranks 0 and 2 are on different nodes": {Size: 3, Nodes: []int{0, 0, 1}},
		"at most 64 ranks":                     {Size: 65, Nodes: make([]int, 65)},
	} {
		if _, err := New().Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
