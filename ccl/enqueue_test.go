package ccl_test

import (
	"context"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// idle is a backend whose operations do nothing, so that only ccl's own time is left.
type idle struct{ fake }

type idleSession struct{ backend.Session }

func init() {
	backend.Register("idle", idle{fake{Name: "idle", Ordered: true,
		Capabilities: []backend.Capability{{Kind: backend.Batch}, {Kind: backend.AllReduce}}}})
}

func (i idle) Open(ctx context.Context, config backend.Config) (backend.Session, error) {
	session, err := i.fake.Open(ctx, config)
	return idleSession{session}, err
}

func (idleSession) Submit(*backend.Op) error         { return nil }
func (idleSession) Poll(backend.Event) (bool, error) { return true, nil }

func BenchmarkEnqueue(b *testing.B) {
	for _, policy := range []env.StreamPolicy{env.PolicyDefault, env.PolicyDedicated, env.PolicyMulti} {
		b.Run(string(policy), func(b *testing.B) {
			world, err := ccl.Init(b.Context(), ccl.WithBackend("idle"), ccl.WithStreamPolicy(policy))
			if err != nil {
				b.Fatal(err)
			}
			defer world.Close()
			x, _ := world.Alloc(b.Context(), ccl.Float32, 256)
			s := world.Stream(ccl.PolicyStream)
			for i := 1; b.Loop(); i++ {
				if s.AllReduce(x, x, ccl.Sum); i%64 == 0 && s.Synchronize(b.Context()) != nil {
					b.Fatal(world.Err())
				}
			}
		})
	}
}
