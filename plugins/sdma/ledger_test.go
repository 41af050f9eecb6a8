package sdma

import (
	"context"
	"runtime"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// oneSegment gives every caller the same memory.
type oneSegment struct {
	backend.Host
	memory []byte
}

func (h *oneSegment) Segment(_ context.Context, _ string, size int) ([]byte, func(), error) {
	if h.memory == nil {
		h.memory = make([]byte, size)
	}
	return h.memory, func() {}, nil
}

func openLedgers(t *testing.T, members int) []*ledger {
	host, ledgers := &oneSegment{}, make([]*ledger, members)
	for rank := range ledgers {
		var err error
		if ledgers[rank], err = openLedger(t.Context(), host, "test", members, rank); err != nil {
			t.Fatal(err)
		}
	}
	return ledgers
}

func TestRacingMembersReadOneDecision(t *testing.T) {
	type decision struct {
		claim     claim
		signature signature
		offer     offer
		own       bool
	}
	var decisions [2][3 * ledgerLength]decision
	var members sync.WaitGroup
	for rank, l := range openLedgers(t, 2) {
		members.Go(func() {
			for i := range decisions[rank] {
				for !l.hasRoom() {
					runtime.Gosched()
				}
				d := &decisions[rank][i]
				d.claim = l.claim(signature{count: int64(i), root: int32(rank)}, func() (int, bool) {
					return 2*i + rank, rank == 1
				})
				d.signature = *l.signature(d.claim.member)
				d.offer, d.own, _ = l.pair(0, 1).settleOffer(func() (offer, error) {
					return offer{listing: maxListings - 1 - rank, offset: i << 32, direct: rank == 0}, nil
				})
				l.advance()
			}
		})
	}
	members.Wait()
	for i, a := range decisions[0] {
		b, first, owner := decisions[1][i], a.claim.member, 1
		if a.own {
			owner = 0
		}
		want := decision{
			claim{first, 2*i + first, first == 1}, signature{count: int64(i), root: int32(first)},
			offer{maxListings - 1 - owner, i << 32, owner == 0}, a.own,
		}
		if b.own = !b.own; a != want || b != want {
			t.Fatalf("exchange %d: got %+v and %+v, want %+v", i, a, b, want)
		}
	}
}

func TestAMemberLeadsByOneRingAtMost(t *testing.T) {
	ledgers := openLedgers(t, 2)
	lead := 0
	for ; ledgers[0].hasRoom() && lead <= ledgerLength; lead++ {
		ledgers[0].advance()
	}
	if ledgers[1].advance(); lead != ledgerLength || !ledgers[0].hasRoom() {
		t.Errorf("the lead is %d, and room after the other's step is %t", lead, ledgers[0].hasRoom())
	}
}
