package rendezvous

import "testing"

func TestFirstPod(t *testing.T) {
	const table = "127.0.0.1\tlocalhost\n10.0.0.9\ttrain-12.peers.ns.svc.cluster.local\ttrain-12\n"
	if got, want := firstPod("train-12", "12", table), "train-0.peers.ns.svc.cluster.local"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := firstPod("node12", "12", table); got != "" {
		t.Errorf("a pod on the host's network gave %q", got)
	}
}
