package reduce

import (
	"bytes"
	"crypto/rand"
	"slices"
	"testing"
)

func TestCopierChangesOnlyItsDestination(t *testing.T) {
	var copier Copier
	src := make([]byte, 2000)
	rand.Read(src)
	for offset := range 70 {
		for _, size := range []int{0, 1, 63, 64, 65, 256, 1001} {
			got := bytes.Repeat([]byte{7}, 1200)
			want := slices.Clone(got)
			copy(want[offset:][:size], src[3:])
			if copier.Copy(got[offset:][:size], src[3:]); !bytes.Equal(got, want) {
				t.Errorf("%d bytes at offset %d are wrong", size, offset)
			}
		}
	}
}
