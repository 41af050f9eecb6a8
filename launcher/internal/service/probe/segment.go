// Package probe lets the agent see the NCCL and Gloo operations of an unchanged program.
//
// A probe is code that a rank loads because of its environment: NCCL's profiler plugin in nccl/, and a Python
// start-up hook in python/. For each communicator it asks the agent for a [Segment], and writes there what it issues.
// docs/dev/probes.md has the design.
package probe

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
)

// TypeOpen (Membership, a file) asks for a segment. The membership lasts as long as the connection.
const TypeOpen wire.Message[Membership] = "probe"

// Membership is a rank's place in a communicator.
type Membership struct {
	Rank int
	// Library and Group are the same for all members.
	Library, Group string
	// Member is the rank's number in the communicator, which has Size of them.
	Member, Size int
}

// State is what a probe knows of an operation.
type State int32

// The states. The end of an operation that is merely issued may never be seen.
const (
	Issued State = iota
	Running
	Done
)

// NoMember stands where an operation has no root, or its peer is not known.
const NoMember = -1

// Operation is what a rank has issued.
type Operation struct {
	Name string
	// Data gives the count and type, unless it is a barrier.
	Data string `json:",omitempty"`
	// Number counts the communicator's collectives, or the transfers from one member to another, from 0.
	Number uint64
	// Peer is the member that is the root or the other end.
	Peer  int
	State State
	// Age is the time since it was issued, and Took, once it is done, how long that took.
	Age  time.Duration
	Took time.Duration `json:",omitempty"`
}

// Activity is what a segment holds.
type Activity struct {
	// Collectives holds the latest, oldest first.
	Collectives []Operation
	// Transfers holds the latest send to each member, and the latest receive from each.
	Transfers []Operation
	// Abandoned says that the probe has lost count.
	Abandoned bool `json:",omitempty"`
}

// header is in a segment's first slot.
type header struct{ RingLength, Traced, Abandoned uint32 }

// record is in each other slot. The second is for a transfer whose peer is not known. A send and a receive for each
// member follow, and then the ring of collectives. A probe writes Number last.
type record struct {
	// Number is 1 more than Operation's, so that an empty slot has 0.
	Number uint64
	// Issued and Seen are on the monotonic clock. Seen is when it ended, or when a probe that polls last looked.
	Issued, Seen time.Duration
	Count        int64
	Root         int32
	State        State
	Name         [24]byte
	Type         [16]byte
}

const (
	recordSize    = 80
	firstPeerSlot = 2
	maxMembers    = 1 << 20
	// A traced job's ring holds all that a rank issues between two readings.
	ringLength, tracedRingLength = 1 << 10, 1 << 14
	// pollerTimeout is when a probe that polls counts as held up, as by the GIL.
	pollerTimeout = time.Second
)

// Segment is the shared memory of one membership.
type Segment struct {
	file        *os.File
	ring, slots int
}

// NewSegment returns a segment for a communicator of that size, and a file for the probe, which the caller closes.
func NewSegment(size int, traced bool) (*Segment, *os.File, error) {
	if size < 1 || size > maxMembers {
		return nil, nil, fmt.Errorf("a communicator cannot have %d members", size)
	}
	h := header{RingLength: ringLength}
	if traced {
		h = header{RingLength: tracedRingLength, Traced: 1}
	}
	s := &Segment{ring: firstPeerSlot + 2*size}
	s.slots = s.ring + int(h.RingLength)
	var err error
	if s.file, err = ipc.NewSegment("probe", s.slots*recordSize); err != nil {
		return nil, nil, err
	}
	if err := binary.Write(s.file, binary.NativeEndian, h); err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	fd, err := unix.FcntlInt(s.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return s, os.NewFile(uintptr(fd), s.file.Name()), nil
}

// Close frees the agent's share of the memory.
func (s *Segment) Close() error { return s.file.Close() }

// Read returns the latest transfers, and at most limit collectives of those numbered from or higher.
func (s *Segment) Read(from uint64, limit int) (activity Activity) {
	// Numbers come from the first copy and the rest from the second, so that no number goes with an older time.
	numbers, bodies := make([]byte, s.slots*recordSize), make([]byte, s.slots*recordSize)
	_, _ = s.file.ReadAt(numbers, 0) // it cannot shrink
	_, _ = s.file.ReadAt(bodies, 0)
	var h header
	_, _ = binary.Decode(bodies, binary.NativeEndian, &h) // the size fits
	activity.Abandoned = h.Abandoned != 0
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // every kernel has it
	number := func(slot int) uint64 { return binary.NativeEndian.Uint64(numbers[slot*recordSize:]) }
	operation := func(slot int) Operation {
		var r record
		_, _ = binary.Decode(bodies[slot*recordSize:], binary.NativeEndian, &r) // the size fits
		r.Number = number(slot)
		return r.operation(time.Duration(clock.Nano()))
	}
	var ring []int
	for slot := 1; slot < s.slots; slot++ {
		if slot >= s.ring && number(slot) > from {
			ring = append(ring, slot)
		} else if slot < s.ring && number(slot) > 0 {
			transfer := operation(slot)
			transfer.Peer = slot/2 - 1 // NoMember in the second slot
			activity.Transfers = append(activity.Transfers, transfer)
		}
	}
	slices.SortFunc(ring, func(a, b int) int { return cmp.Compare(number(a), number(b)) })
	for _, slot := range ring[max(len(ring)-limit, 0):] {
		activity.Collectives = append(activity.Collectives, operation(slot))
	}
	return activity
}

func (r record) operation(now time.Duration) Operation {
	op := Operation{Name: text(r.Name[:]), Number: r.Number - 1, Peer: int(r.Root), State: r.State, Age: now - r.Issued}
	if elements := text(r.Type[:]); elements != "" {
		op.Data = fmt.Sprintf("%d %s", r.Count, elements)
	}
	switch {
	case r.State == Done:
		op.Took = r.Seen - r.Issued
	case r.Seen != 0 && now-r.Seen > pollerTimeout:
		op.State = Issued
	}
	return op
}

func text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return strings.ToValidUTF8(string(field), "?")
}
