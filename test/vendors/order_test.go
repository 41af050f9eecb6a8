//go:build cgo

package vendors

import "testing"

func TestCollectivesKeepTheirPlaceAmongKernelsOnTheDefaultStream(t *testing.T) {
	for _, placement := range []string{"plugin", "rank"} {
		for _, policy := range []string{"default", "dedicated", "multi"} {
			t.Run(placement+"/"+policy, func(t *testing.T) {
				n := newNode(t, libraries[0], 2)
				job := n.job(2, placement, interop, "default-stream")
				n.succeeds(append([]string{"--stream-policy", policy}, job...)...)
			})
		}
	}
}

func TestAMismatchThatTheLibraryCompletesFailsTheJob(t *testing.T) {
	for check, want := range map[string][]string{
		"other-reduction": {"rank 0 called allreduce(8 int32, sum)", "rank 1 called allreduce(8 int32, max)"},
		"other-type":      {"rank 0 called send(8 int32, to rank 1)", "rank 1 called recv(8 float32, from rank 0)"},
		"crossed":         {"different communicators"},
	} {
		t.Run(check, func(t *testing.T) {
			n := newNode(t, libraries[0], 2)
			n.fails(append(want, "the ranks disagree"), n.job(2, "rank", interop, check)...)
		})
	}
}
