package nodeserver

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// status reads the worlds' boards, for the watchdog and for gorun status.
type status struct {
	server *Server
	// firstSeen holds when each pending record was noticed.
	firstSeen map[recordID]time.Duration
}

type recordID struct {
	world, rank int
	ticket      uint64
}

func (s *status) connected(c *client) {
	c.handle(
		agentapi.TypeDescribe.Handle(func(_ wire.None, f wire.Frame) error {
			c.Reply(f.ID, c.node.Describe(s.server.clock))
			return nil
		}),
		agentapi.TypeStatus.Handle(func(_ wire.None, f wire.Frame) error {
			info := c.node.Describe(s.server.clock)
			if info.Suspended { // and so is the coordinator
				c.Reply(f.ID, agentapi.Status{Job: info, Ranks: s.ranks()})
				return nil
			}
			return c.relay(f, service.TypeStatus.Frame(info))
		}),
	)
}

// sample tells the job server of pending operations until the node closes.
func (s *status) sample() {
	node := s.server.node
	for ticks := time.Tick(watchdog.Interval); ; {
		select {
		case <-node.Context.Done():
			return
		case <-ticks:
		}
		s.server.locked(func() {
			stall := watchdog.Stall{Probed: s.server.probes.sample()}
			for _, records := range s.readBoards() {
				stall.Add(records)
			}
			if stall != (watchdog.Stall{}) && !s.server.clock.Suspended() {
				node.Tell(watchdog.TypeStall.Frame(stall))
			}
		})
	}
}

// readBoards returns each world's records, each rank's oldest first. Nothing of a rank that has left counts as pending.
func (s *status) readBoards() map[*world][]watchdog.Record {
	now, seen := s.server.clock.Now(), map[recordID]time.Duration{}
	records := map[*world][]watchdog.Record{}
	for _, w := range s.server.worlds.open {
		present := w.present()
		for localRank, rank := range s.server.node.Ranks {
			for _, entry := range w.board.Snapshot(localRank) {
				r := watchdog.Record{Entry: entry, Rank: rank.Number}
				r.Pending = r.Pending && present[r.Rank]
				if r.Pending {
					id := recordID{w.number, r.Rank, r.Ticket}
					since, known := s.firstSeen[id]
					if !known {
						since = now
					}
					seen[id], r.Age = since, now-since
				}
				records[w] = append(records[w], r)
			}
		}
	}
	s.firstSeen = seen
	return records
}

func (s *status) answerPoll(poll int) {
	report := watchdog.Report{Poll: poll, Ranks: s.ranks(), Worlds: map[int]watchdog.World{}}
	report.Members = s.server.probes.report()
	for w, records := range s.readBoards() {
		part := watchdog.World{Comms: map[uint64]service.Ranks{}, Records: watchdog.Essential(records)}
		for _, r := range part.Records {
			if members := w.membersOf(r.Comm); members != nil {
				part.Comms[r.Comm] = members
			}
		}
		report.Worlds[w.number] = part
	}
	s.server.node.Tell(watchdog.TypeReport.Frame(report))
}

func (s *status) ranks() (ranks []agentapi.RankStatus) {
	node := s.server.node
	for _, rank := range node.AllRanks() {
		pid, state := int(rank.PID.Load()), rank.Exit()
		switch {
		case state != "":
		case pid == 0:
			state = watchdog.Starting
		case isStopped(pid):
			state = watchdog.Stopped
		default:
			state = watchdog.Running
		}
		ranks = append(ranks, agentapi.RankStatus{Rank: rank.Number, Host: node.Host(), PID: pid, State: state})
	}
	return ranks
}

// isStopped reports whether a signal or a debugger has stopped the process.
func isStopped(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // a process that has just ended is not stopped
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	return bytes.HasPrefix(afterName, []byte(" T")) || bytes.HasPrefix(afterName, []byte(" t"))
}
