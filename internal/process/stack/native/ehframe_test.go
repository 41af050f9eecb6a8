package native

import (
	"bytes"
	"testing"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

func TestPointerSigningIsDroppedButNotOperands(t *testing.T) {
	entry := &frame.FrameDescriptionEntry{
		CIE:          &frame.CommonInformationEntry{},
		Instructions: []byte{0x2d, frame.DW_CFA_def_cfa, 0x2d, 0x2d, 0x2d},
	}
	dropPointerSigning(entry)
	if want := []byte{0, frame.DW_CFA_def_cfa, 0x2d, 0x2d, 0}; !bytes.Equal(entry.Instructions, want) {
		t.Errorf("got % x, want % x", entry.Instructions, want)
	}
}
