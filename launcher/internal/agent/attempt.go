package agent

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/input"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/nodeserver"
	"github.com/gorun-hpc/gorun/launcher/internal/torchstore"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// starters returns how many ranks start at once. A start mostly waits for the child's exec.
func starters() int { return min(runtime.NumCPU()+1, 8) }

// attempt is one start of the node's ranks.
type attempt struct {
	agent *agent
	spec  *job.Spec
	start *nodeproto.Start
	// survey is the agent's at the start.
	survey jobplan.Survey
	// ranks ascend. Spawned ones are added with both mu and the agent's handling held.
	ranks []*rank
	// reaper starts all of the attempt's children, plugins too.
	reaper        *process.Reaper
	releaseReaper func()
	// canary is nil outside a Slurm step.
	canary *canary

	// services and collector are nil if they could not be made, and no rank starts then.
	services  *nodeserver.Server
	collector *output.Collector
	// store is nil unless this agent serves torch's.
	store *torchstore.Server
	// stdin is what the reading ranks get, and input feeds it if it is relayed.
	stdin *os.File
	input *input.Receiver
	exits *queue.Queue[*rank]

	starting        sync.WaitGroup
	ordering        sync.WaitGroup // of standbys
	preparing       sync.WaitGroup // of spawns
	spawning        sync.WaitGroup // as starting, for their ranks
	prepared        atomic.Pointer[preparedWorld]
	wrappingUp      sync.Once
	closingServices sync.Once
	failed          atomic.Bool // a rank could not start, so the rest need not
	suspended       atomic.Bool
	killed          atomic.Bool
	hurried         atomic.Pointer[time.Time] // when a hurried kill came
	// plainPipes holds the pipes whose readers are no filters: gorun's own, and those of signalled processes.
	plainPipes sync.Map
	// spared holds the pids that were left out of their group's stop signal.
	spared sync.Map

	mu         sync.Mutex
	stopSignal syscall.Signal // 0 until the ranks are told to end
	stopTime   time.Time
}

// startAttempt returns while the ranks are still starting. Whatever goes wrong, each of them gets its Exited.
func startAttempt(a *agent, start *nodeproto.Start) *attempt {
	t := &attempt{agent: a, spec: a.spec, start: start, survey: a.found}
	t.reaper, t.releaseReaper = a.openReaper()
	t.canary = startCanary(t.reaper)
	t.exits = queue.New(t.reportExit)
	for _, number := range start.Plan.Nodes[start.Node].Ranks {
		t.ranks = append(t.ranks, &rank{number: number, settled: make(chan struct{})})
	}
	if err := t.prepare(); err != nil {
		t.fail(err)
	}
	t.startRanks(t.ranks, &t.starting)
	if a.standbys != nil && !t.failed.Load() {
		scratch := a.nextScratch
		t.ordering.Go(func() { t.orderStandbys(scratch) })
	}
	return t
}

func (t *attempt) startRanks(ranks []*rank, starting *sync.WaitGroup) {
	var next atomic.Int32
	for range min(len(ranks), starters()) {
		starting.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(ranks); i = int(next.Add(1)) - 1 {
				t.startRank(ranks[i])
			}
		})
	}
}

// rank returns the node's rank with that number, which must exist.
func (t *attempt) rank(number int) *rank {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, _ := slices.BinarySearchFunc(t.ranks, number, func(r *rank, number int) int { return r.number - number })
	return t.ranks[i]
}

// prepare makes all that the ranks need before the first starts.
func (t *attempt) prepare() error {
	start, settings := t.start, t.spec.Output
	var err error
	t.services, err = nodeserver.New(nodeserver.Config{
		Job: start.HubJob(t.spec), Node: start.Node, Address: start.Address, Secret: start.Secret,
		PMI: start.Plan.PMI, PMIx: start.Plan.PMIx, PMIPort: t.spec.Collectives.PMIPort, Environ: t.spec.Environ,
		Send:         t.agent.peer.Send,
		Inspect:      t.spec.Failure.Inspect != "off",
		Attach:       t.attach,
		GaveUp:       t.gaveUp,
		PluginOutput: t.pluginOutput,
		Reaper:       t.reaper,
	})
	if err != nil {
		return err
	}
	site := rankenv.Site{Node: start.Node, Survey: t.survey, Socket: t.services.Socket(), Environ: os.Environ()}
	launches, err := rankenv.Launches(t.spec, &start.Plan, start.Attempt, site)
	if err != nil {
		return err
	}
	scratch := cmp.Or(t.agent.nextScratch, newScratch())
	t.agent.nextScratch = newScratch()
	for i, r := range t.ranks {
		r.launch, r.errorFile = &launches[i], t.nameErrorFile(&launches[i], scratch)
		t.services.RankBound(r.number, r.launch.CPUs)
		if r.launch.Note != "" {
			t.agent.note("%s", r.launch.Note)
		}
	}
	if err := t.openStore(); err != nil {
		return err
	}
	t.collector, err = output.NewCollector(output.Settings{
		Display: start.Display, Timestamp: settings.Timestamp, MergeStderr: settings.MergeStderr,
		Alone: start.Plan.Size == 1, Send: t.agent.sendOutput, Fail: t.fail,
	})
	if err != nil {
		return err
	}
	return t.openInput()
}

func newScratch() string { return filepath.Join(os.TempDir(), "gorun-"+rand.Text()) }

// nameErrorFile returns where torch's @record writes, which begins with scratch unless the job keeps logs.
func (t *attempt) nameErrorFile(launch *jobplan.Launch, scratch string) string {
	if launch.ErrorFile != "" || t.spec.Style == job.StyleMpirun {
		return launch.ErrorFile
	}
	path := fmt.Sprintf("%s-%d.json", scratch, launch.Rank)
	launch.Setenv("TORCHELASTIC_ERROR_FILE=" + path)
	return path
}

// openInput makes the input of the ranks that read.
func (t *attempt) openInput() (err error) {
	for fd := 0; fd <= lastFIFO; fd++ {
		t.plainPipes.Store(process.Info{PID: os.Getpid()}.Pipe(fd), true)
	}
	switch t.start.Input {
	case nodeproto.InputInherited:
		t.stdin = os.Stdin
	case nodeproto.InputRelayed:
		if t.input, err = input.NewReceiver(t.agent.peer); err != nil {
			return err
		}
		t.stdin = t.input.Stdin
		t.plainPipes.Store(process.PipeOf(t.stdin), true)
	}
	return nil
}

// fail ends the job for a reason of gorun's own.
func (t *attempt) fail(err error) {
	if !t.failed.Swap(true) {
		t.agent.peer.Send(nodeproto.Failure(err))
	}
}

// handle acts on the coordinator's frames that concern an attempt.
func (t *attempt) handle(f wire.Frame) error {
	switch {
	case service.Owns(f):
		if t.services != nil {
			t.services.Deliver(f)
		}
	case nodeproto.TypeInput.Is(f) || nodeproto.TypeInputOffered.Is(f):
		if t.input != nil {
			t.input.Put(f)
		}
	case !nodeproto.TypeNote.Is(f): // which is for a guardian that prints
		return wire.Router{
			nodeproto.TypeStop.To(t.stop),
			nodeproto.TypeKill.To(t.kill),
			nodeproto.TypeForward.To(t.forward),
			nodeproto.TypeSuspend.To(t.suspend),
			nodeproto.TypeResize.To(t.resize),
			nodeproto.TypePrepare.To(t.prepareWorld),
			nodeproto.TypeSpawn.Do(t.spawnWorld),
			nodeproto.TypeWrapUp.Do(func() { t.wrappingUp.Do(func() { go t.wrapUp() }) }),
		}.Dispatch(f)
	}
	return nil
}

// openStore serves torch's store, if rank 0 is here and is told that its agent does.
func (t *attempt) openStore() error {
	if len(t.ranks) == 0 || t.ranks[0].number != 0 {
		return nil
	}
	first := t.ranks[0].launch
	if t.spec.Style == job.StyleMpirun || first.Getenv(rankenv.VarAgentStore) != "True" {
		return nil
	}
	port, err := strconv.Atoi(first.Getenv("MASTER_PORT"))
	if err == nil {
		t.store, err = torchstore.Listen(torchstore.Config{
			Address: first.Getenv("MASTER_ADDR"), Port: port, Nodes: t.start.Sources, Refused: t.noteRefusal,
		})
	}
	if err != nil {
		return job.Errorf(job.ExitInternal,
			"cannot serve torch's store on the MASTER_PORT: %w: give another port, or none to get a free one", err)
	}
	return nil
}

func (t *attempt) noteRefusal(caller net.Addr) {
	t.agent.note("torch's store refused a caller at %v, which is another user's or not on the job's nodes; "+
		"if it is a rank, add -x %s=False", caller, rankenv.VarAgentStore)
}
