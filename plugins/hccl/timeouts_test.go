//go:build cgo

package hccl

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// absentPeer answers an exchange for a rank that never enters HCCL.
type absentPeer struct{ backend.Host }

func (absentPeer) Exchange(_ context.Context, _ string, _ []int, data []byte) ([][]byte, error) {
	return [][]byte{data, nil}, nil
}

func TestJoinGivesUpOnABrokenNetwork(t *testing.T) {
	fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.Ascend, Devices: 1})
	t.Setenv(varConnectTimeout, "")
	joinLimit = 100 * time.Millisecond
	s, err := New().Open(t.Context(), backend.Config{Host: absentPeer{}, Nodes: []int{0, 1}})
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.Join(t.Context(), backend.Group{Members: []int{0, 1}})
	if err == nil || !strings.Contains(err.Error(), "--interface") {
		t.Errorf("Join gave %v", err)
	}
}
