package cluster

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestEtcd(t *testing.T) {
	needBed(t)
	testutil.Make(t, "bin/gorun-etcd")
	runCases(t, "etcd.bash")
}

func TestEtcdLong(t *testing.T) {
	if !testutil.Long() {
		t.Skip("make test-long runs it")
	}
	needBed(t)
	testutil.Make(t, "bin/gorun-etcd")
	runCases(t, "etcdlong.bash")
}
