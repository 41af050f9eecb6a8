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
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
)

// Serve runs the server until the agent stops it.
func Serve() {
	// A scheduler signals every process of a job, and ranks that save their state still need the server.
	signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
	pmixproc.Serve(start)
	C.PMIx_server_finalize() // removes the files that ranks asked to have removed
}

// agent is set before the library starts, which a process can do once.
var agent *agentapi.Client

func start(job pmixproc.Job) (string, error) {
	var err error
	if agent, err = agentapi.Dial(context.Background(), job.Socket, nil); err != nil {
		return "", err
	}
	l := newLayout(job)
	info, err := l.serverInfo().array()
	if err != nil {
		return "", err
	}
	if err := check("start the PMIx library", C.start_server(info)); err != nil {
		return "", err
	}
	attributes, err := l.jobInfo()
	if err != nil {
		return "", err
	}
	if info, err = attributes.array(); err != nil {
		return "", err
	}
	namespace := C.CString(job.Namespace)
	defer C.free(unsafe.Pointer(namespace))
	local := l.ranksOn[job.Node]
	if err := check("register the job", C.register_job(namespace, C.int(len(local)), info)); err != nil {
		return "", err
	}
	for _, rank := range local {
		if err := check("register a rank", C.register_rank(namespace, C.pmix_rank_t(rank))); err != nil {
			return "", err
		}
	}
	return listeningAddress(namespace, local[0])
}

// listeningAddress reads the address from the variables that the library would give a rank.
func listeningAddress(namespace *C.char, rank int) (string, error) {
	var variables **C.char
	status := C.rank_variables(namespace, C.pmix_rank_t(rank), &variables)
	if err := check("get a rank's variables", status); err != nil {
		return "", err
	}
	for _, pair := range takeStrings(variables) {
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

// takeStrings copies and frees a list that ends in NULL.
func takeStrings(list **C.char) []string {
	var texts []string
	for at := list; at != nil && *at != nil; at = (**C.char)(unsafe.Add(unsafe.Pointer(at), unsafe.Sizeof(*at))) {
		texts = append(texts, C.GoString(*at))
		C.free(unsafe.Pointer(*at))
	}
	C.free(unsafe.Pointer(list))
	return texts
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
// comes before the rank's exit. Like startFence, it must not block the library's thread.
//
//export reportEvent
func reportEvent(kind C.int, rank C.pmix_rank_t, code C.int, done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	go func() {
		event := agentapi.MPIEvent{Rank: int(rank), Kind: eventKinds[kind], Code: int(code)}
		_, err := agent.Call(context.Background(), agentapi.TypeMPI.Frame(event), nil, nil)
		C.finish_event(done, state, statusOf(err))
	}()
}

//export showMessage
func showMessage(text *C.char) {
	message := "Open MPI says:\n" + strings.TrimRight(C.GoString(text), "\n")
	agent.Tell(agentapi.TypeWarn.Frame(agentapi.Warning{Text: message}))
}

// finishLater leaves the library's thread, which holds a lock that done takes.
//
//export finishLater
func finishLater(done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	go func() { C.finish_event(done, state, C.PMIX_SUCCESS) }()
}

//export startFence
func startFence(members *C.pmix_proc_t, count C.size_t, data *C.char, size C.size_t,
	done C.pmix_modex_cbfunc_t, state unsafe.Pointer) {
	var fence agentapi.Fence
	for _, member := range unsafe.Slice(members, count) {
		if member.rank == C.PMIX_RANK_WILDCARD {
			fence.Members = nil
			break
		}
		fence.Members = append(fence.Members, int(member.rank))
	}
	slices.Sort(fence.Members)
	part := C.GoBytes(unsafe.Pointer(data), C.int(size))
	go func() {
		reply, err := agent.Call(context.Background(), agentapi.TypeFence.Frame(fence), part, nil)
		var gathered unsafe.Pointer
		if len(reply.Payload) > 0 {
			gathered = C.CBytes(reply.Payload)
		}
		C.finish_fence(done, state, statusOf(err), gathered, C.size_t(len(reply.Payload)))
	}()
}
