//go:build cgo

package vendors

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

// The sizes by which interop's calls are known: six by the policy, a send and a
// receive by the policy, streams 0 to 2, and stream 1's handle as the caller's own.
var markedCalls = []int{101, 102, 103, 104, 105, 106, 301, 302, 200, 201, 202, 400}

// streamsUsed writes the vendor's stream of each marked call on device 0: "0" for
// the default stream, else a letter by first use, capital if its priority is high.
func streamsUsed(calls []fakevendor.Call) string {
	var used []byte
	letters := map[uint64]byte{0: '0'}
	for _, size := range markedCalls {
		for _, call := range calls {
			if call.Device != 0 || call.Bytes != size || !strings.HasPrefix(call.Name[1:], "ccl") {
				continue
			}
			if letters[call.Stream] == 0 {
				letters[call.Stream] = 'a' + byte(len(letters)-1)
				if call.Priority < 0 {
					letters[call.Stream] -= 'a' - 'A'
				}
			}
			used = append(used, letters[call.Stream])
		}
	}
	return string(used)
}

func TestEachPolicyReachesItsVendorStream(t *testing.T) {
	onGPUs := map[string]string{"default": "000000 00 0ab a", "dedicated": "AAAAAA AA 0bc b",
		"multi": "ABCABC DE 0fg f"}
	onNPUs := map[string]string{"default": "aaaaaa aa abc b", "dedicated": "aaaaaa aa bcd c",
		"multi": "abcabc de fgh g"}
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		for i, policy := range []string{"default", "dedicated", "multi", "auto"} {
			if !testutil.Sampled(2, i, slices.Index([]string{"plugin", "rank"}, placement)) {
				continue
			}
			t.Run(policy, func(t *testing.T) {
				n := newNode(t, l, 2)
				job := n.job(2, placement, interop, "streams")
				n.succeeds(append([]string{"--stream-policy", policy, "--streams", "3"}, job...)...)
				table, meaning := onGPUs, policy
				if l.vendor == discover.Ascend {
					table = onNPUs
				}
				if policy == "auto" {
					if meaning = "dedicated"; l.vendor == discover.AMD {
						meaning = "default"
					}
				}
				want := strings.ReplaceAll(table[meaning], " ", "")
				if placement == "plugin" {
					want = want[:len(want)-1]
				}
				if got := streamsUsed(n.calls("")); got != want {
					t.Errorf("streams %s, want %s", got, want)
				}
			})
		}
	})
}
