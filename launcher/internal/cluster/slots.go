package cluster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// The goruns that one machine starts in a Slurm allocation keep off each other's slots. Each binds an abstract socket
// for each slot that it takes. Nothing connects to those, and the kernel frees them however a gorun ends.

const (
	// mostSeats bounds the descriptors that a job spends on this.
	mostSeats = 1024
	// turnTimeout is how long a gorun waits while another chooses, which may have been stopped.
	turnTimeout = 5 * time.Second
)

// seating is the slots that one job has taken.
type seating struct {
	// job names the allocation.
	job     string
	sockets []int
	// displaced says that some slot was another gorun's.
	displaced bool
}

// TakeSlots moves a job that needs only a part of its allocation to the slots that no other gorun has, or else to the
// hosts with the fewest ranks beyond their slots. It never waits for a slot. They stay taken until release is called.
func (c *Choice) TakeSlots() (release func()) {
	s := &seating{job: c.Spec.Environ.Getenv("SLURM_JOB_ID")}
	release = func() { s.release(0) }
	shares, apart := c.shares()
	if shares == nil {
		return release
	}
	defer s.awaitTurn()()
	seats := make([][]int, len(c.pool))
	var order []int
	for host, first := range candidates(c.pool) {
		h := c.pool[host]
		if apart && seats[host] != nil || first < h.Slots && first+shares[0] > h.Slots {
			continue
		}
		if err := s.take(h.Name, first, shares[0]); errors.Is(err, unix.EADDRINUSE) {
			continue
		} else if err != nil { // the job runs as if it were alone
			break
		}
		if seats[host] == nil {
			order = append(order, host)
		}
		for seat := range shares[0] {
			seats[host] = append(seats[host], first+seat)
		}
		if shares = shares[1:]; len(shares) == 0 {
			break
		}
	}
	if len(shares) > 0 {
		release()
	} else if s.displaced {
		c.Hosts = nil
		for _, host := range order {
			h := c.pool[host]
			if h.Mentions = nil; statedSize(&c.Spec) > 0 {
				h.Slots = len(seats[host])
			}
			c.Hosts, c.Spec.Layout.Seats = append(c.Hosts, h), append(c.Spec.Layout.Seats, seats[host])
		}
	}
	return release
}

// shares divides the job's ranks into groups that each need one host, and says whether no two may have the same.
// It returns none for a job that has no choice of hosts.
func (c *Choice) shares() (shares []int, apart bool) {
	spec, layout, size := &c.Spec, &c.Spec.Layout, statedSize(&c.Spec)
	switch {
	case !c.allocated || layout.PerUnit != "" || size > mostSeats:
	case size == 0 && spec.Nodes.Count > 0:
		for _, h := range c.Hosts {
			shares = append(shares, cmp.Or(layout.PerNode, h.Slots, 1))
			size += shares[len(shares)-1]
		}
	case layout.PerNode > 0:
		for left := size; left > 0; left -= layout.PerNode {
			shares = append(shares, min(left, layout.PerNode))
		}
	case spec.Nodes.Count > 0 || layout.MapBy == job.UnitNode:
		shares = evenShares(size, len(c.Hosts))
	case size > 0 && c.pool != nil:
		return slices.Repeat([]int{1}, size), false
	}
	if len(shares) == 0 || len(shares) > min(len(c.Hosts), len(c.pool)) || size > mostSeats {
		return nil, false
	}
	return shares, true
}

// candidates yields hosts with a slot's number: first each host's stated slots, and then further ones in turn.
func candidates(hosts []job.Host) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i, h := range hosts {
			for seat := range h.Slots {
				if !yield(i, seat) {
					return
				}
			}
		}
		for extra := range job.MaxRanksPerNode {
			for i, h := range hosts {
				if !yield(i, h.Slots+extra) {
					return
				}
			}
		}
	}
}

// take takes count slots of a host from first on, or none.
func (s *seating) take(host string, first, count int) error {
	before := len(s.sockets)
	for seat := first; seat < first+count; seat++ {
		socket, err := s.bind(host, seat)
		if err != nil {
			s.displaced = true
			s.release(before)
			return err
		}
		s.sockets = append(s.sockets, socket)
	}
	return nil
}

// release frees all slots but the first kept.
func (s *seating) release(kept int) {
	for _, socket := range s.sockets[kept:] {
		unix.Close(socket)
	}
	s.sockets = s.sockets[:kept]
}

// awaitTurn keeps jobs that start together from each taking a part of every host.
func (s *seating) awaitTurn() (done func()) {
	for deadline := time.Now().Add(turnTimeout); ; time.Sleep(time.Millisecond) {
		if socket, err := s.bind("", 0); err == nil {
			return func() { unix.Close(socket) }
		} else if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return func() {}
		}
	}
}

func (s *seating) bind(host string, seat int) (int, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	sum := sha256.Sum256(fmt.Appendln(nil, os.Getuid(), s.job, host))
	name := fmt.Sprintf("@gorun-slot/%x/%d", sum[:16], seat)
	if err = unix.Bind(socket, &unix.SockaddrUnix{Name: name}); err != nil {
		unix.Close(socket)
	}
	return socket, err
}
