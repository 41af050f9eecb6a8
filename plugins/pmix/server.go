//go:build pmix

package pmix

/*
#cgo pkg-config: pmix
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "server.h"
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
)

// Serve runs the server until the agent stops it.
func Serve() {
	// A scheduler signals every process of a job, and ranks that save their state still need the server.
	signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
	pmixproc.Serve(server)
	C.PMIx_server_finalize() // removes the files that ranks asked to have removed
}

// nodeServer is the [pmixproc.Server].
type nodeServer struct {
	// agent and job are set before the library starts.
	agent *agentapi.Client
	job   pmixproc.Job

	mu     sync.Mutex
	worlds map[string]*pmixproc.World // by namespace
}

// server is where the library's callbacks go. A process can start the library once.
var server = &nodeServer{worlds: map[string]*pmixproc.World{}}

func (s *nodeServer) Start(job pmixproc.Job) (address string, err error) {
	s.job = job
	if s.agent, err = agentapi.Dial(context.Background(), job.Socket, nil); err != nil {
		return "", err
	}
	info, err := serverInfo(&job).array()
	if err != nil {
		return "", err
	}
	if err := check("start the PMIx library", C.start_server(info)); err != nil {
		return "", err
	}
	for _, world := range job.Worlds {
		if err := s.Add(world); err != nil {
			return "", err
		}
	}
	return listeningAddress(job.Namespace(0))
}

func (s *nodeServer) Add(world pmixproc.World) error {
	l := newLayout(&s.job, world)
	s.mu.Lock()
	s.worlds[l.namespace] = &world
	s.mu.Unlock()
	attributes, err := l.jobInfo()
	if err != nil {
		return err
	}
	info, err := attributes.array()
	if err != nil {
		return err
	}
	namespace := C.CString(l.namespace)
	defer C.free(unsafe.Pointer(namespace))
	local := l.ranksOn[s.job.Node]
	if err := check("register the job", C.register_job(namespace, C.int(len(local)), info)); err != nil {
		return err
	}
	for _, rank := range local {
		if err := check("register a rank", C.register_rank(namespace, C.pmix_rank_t(rank))); err != nil {
			return err
		}
	}
	return nil
}

func (s *nodeServer) worldOf(member *C.pmix_proc_t) (world *pmixproc.World, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	world, known = s.worlds[C.GoString(&member.nspace[0])]
	return world, known
}

// rankOf returns the number that a process has in the job, or agentapi.NoRank.
func (s *nodeServer) rankOf(member *C.pmix_proc_t) int {
	if world, known := s.worldOf(member); known && int(member.rank) < len(world.Nodes) {
		return world.First + int(member.rank)
	}
	return agentapi.NoRank
}

// memberOf undoes rankOf. The latest world counts, since one that has failed to start leaves its numbers to the next.
func (s *nodeServer) memberOf(rank int) pmixproc.Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	member := pmixproc.Member{Rank: rank}
	for _, world := range s.worlds {
		if world.First <= rank && world.Number > member.World {
			member = pmixproc.Member{World: world.Number, Rank: rank - world.First}
		}
	}
	return member
}

// listeningAddress reads the address from the variables that the library would give a rank.
func listeningAddress(world string) (string, error) {
	namespace := C.CString(world)
	defer C.free(unsafe.Pointer(namespace))
	var variables **C.char // made once, and never freed
	status := C.rank_variables(namespace, 0, &variables)
	if err := check("get a rank's variables", status); err != nil {
		return "", err
	}
	for _, text := range copyStrings(variables) {
		pair := string(text)
		if _, address, found := strings.Cut(pair, ";tcp4://"); found && strings.HasPrefix(pair, "PMIX_SERVER_URI") {
			return address, nil
		}
	}
	return "", errors.New("the PMIx library has no IPv4 port: unset the PMIX_MCA_ptl_* variables")
}

// locality returns the parts of the node that CPUs lie in, as the library writes them.
func locality(cpus string) (string, error) {
	text := C.CString("hwloc:" + cpus)
	defer C.free(unsafe.Pointer(text))
	var parts *C.char
	err := check("locate CPUs "+cpus, C.locate_cpus(text, &parts))
	defer C.free(unsafe.Pointer(parts))
	return C.GoString(parts), err
}

func check(step string, status C.pmix_status_t) error {
	if status != C.PMIX_SUCCESS {
		return fmt.Errorf("%s: %s", step, C.GoString(C.PMIx_Error_string(status)))
	}
	return nil
}

func statusOf(err error) C.pmix_status_t {
	if err != nil {
		return C.PMIX_ERR_UNREACH
	}
	return C.PMIX_SUCCESS
}

var eventKinds = map[C.int]string{
	C.EVENT_INIT: agentapi.MPIInit, C.EVENT_FINALIZE: agentapi.MPIFinalize,
	C.EVENT_ABORT: agentapi.MPIAbort, C.EVENT_LOST: agentapi.MPILost,
}

// reportEvent lets the rank go on only once the agent knows, so that the news
// comes before the rank's exit. Like every callback, it must not block the library's thread.
//
//export reportEvent
func reportEvent(kind C.int, member *C.pmix_proc_t, code C.int, done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	event := agentapi.MPIEvent{Rank: server.rankOf(member), Kind: eventKinds[kind], Code: int(code)}
	go func() {
		_, err := server.agent.Call(context.Background(), agentapi.TypeMPI.Frame(event), nil, nil)
		C.finish_event(done, state, statusOf(err))
	}()
}

//export showMessage
func showMessage(text *C.char) {
	message := "Open MPI says:\n" + strings.TrimRight(C.GoString(text), "\n")
	server.agent.Tell(agentapi.TypeWarn.Frame(agentapi.Warning{Text: message}))
}

// finishLater leaves the library's thread, which holds a lock that done takes.
//
//export finishLater
func finishLater(done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	go func() { C.finish_event(done, state, C.PMIX_SUCCESS) }()
}
