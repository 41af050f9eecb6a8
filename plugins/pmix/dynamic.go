//go:build pmix

package pmix

// Spawning, published names, and the addresses of ranks that no fence has brought.

// #include "server.h"
import "C"

import (
	"bytes"
	"context"
	"runtime/cgo"
	"slices"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
)

// parentPort is how Open MPI leads children to their parent. It is empty for those that are no MPI programs.
const parentPort = "OMPI_PARENT_PORT="

//export startSpawn
func startSpawn(parent *C.pmix_proc_t, apps *C.pmix_app_t, count C.size_t,
	done C.pmix_spawn_cbfunc_t, state unsafe.Pointer) {
	spawn := agentapi.Spawn{Parent: server.rankOf(parent)}
	for _, app := range unsafe.Slice(apps, count) {
		info := newAttributes(app.info, app.ninfo)
		program := agentapi.SpawnProgram{
			Ranks: int(app.maxprocs), Args: copyStrings(app.argv), Env: copyStrings(app.env),
			Dir:      info.bytes(C.PMIX_WDIR),
			Hosts:    info.bytes(C.PMIX_HOST, C.PMIX_ADD_HOST),
			HostFile: info.bytes(C.PMIX_HOSTFILE, C.PMIX_ADD_HOSTFILE),
		}
		if len(program.Dir) == 0 { // Open MPI then asks for the parent's
			program.Dir = []byte(C.GoString(app.cwd))
		}
		spawn.Awaited = slices.ContainsFunc(program.Env, func(pair []byte) bool {
			return len(pair) > len(parentPort) && bytes.HasPrefix(pair, []byte(parentPort))
		})
		spawn.Programs = append(spawn.Programs, program)
	}
	go func() {
		var world int
		var status C.pmix_status_t = C.PMIX_SUCCESS
		if _, err := server.agent.Call(context.Background(), agentapi.TypeSpawn.Frame(spawn), nil, &world); err != nil {
			status = C.PMIX_ERR_JOB_FAILED_TO_LAUNCH
		}
		namespace := C.CString(server.job.Namespace(world))
		defer C.free(unsafe.Pointer(namespace))
		C.finish_spawn(done, state, status, namespace)
	}()
}

// useNames makes requests in turn until one fails. undone is the status for one that the job server turns down.
func useNames(requests []agentapi.Name, undone C.pmix_status_t) (last agentapi.Named, status C.pmix_status_t) {
	for _, request := range requests {
		if _, err := server.agent.Call(context.Background(), agentapi.TypeName.Frame(request), nil, &last); err != nil {
			return last, statusOf(err)
		}
		if !last.Done {
			return last, undone
		}
	}
	return last, C.PMIX_SUCCESS
}

// startPublish publishes strings and byte objects to the whole job, whatever range they ask for.
//
//export startPublish
func startPublish(publisher *C.pmix_proc_t, info *C.pmix_info_t, count C.size_t,
	done C.pmix_op_cbfunc_t, state unsafe.Pointer) C.pmix_status_t {
	var requests []agentapi.Name
	all := newAttributes(info, count)
	for key, value := range all {
		if isDirective(key) {
			continue
		}
		if value._type != C.PMIX_STRING && value._type != C.PMIX_BYTE_OBJECT {
			return C.PMIX_ERR_NOT_SUPPORTED
		}
		requests = append(requests, agentapi.Name{Action: agentapi.NamePublish, Key: []byte(key), Entry: agentapi.Entry{
			Publisher: server.rankOf(publisher), Value: all.bytes(key), Binary: value._type != C.PMIX_STRING,
			Once: all.number(C.PMIX_PERSISTENCE) == C.PMIX_PERSIST_FIRST_READ,
		}})
	}
	go func() {
		_, status := useNames(requests, C.PMIX_EXISTS)
		C.finish_event(done, state, status)
	}()
	return C.PMIX_SUCCESS
}

// isDirective reports whether a key of a publication says how to publish the others.
func isDirective(key string) bool {
	return slices.Contains([]string{
		C.PMIX_RANGE, C.PMIX_PERSISTENCE, C.PMIX_USERID, C.PMIX_GRPID, C.PMIX_TIMEOUT,
	}, key)
}

//export startUnpublish
func startUnpublish(keys **C.char, done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	var requests []agentapi.Name
	for _, key := range copyStrings(keys) {
		requests = append(requests, agentapi.Name{Action: agentapi.NameUnpublish, Key: key})
	}
	go func() {
		_, status := useNames(requests, C.PMIX_ERR_NOT_FOUND)
		C.finish_event(done, state, status)
	}()
}

//export startLookup
func startLookup(key *C.char, info *C.pmix_info_t, count C.size_t, done C.pmix_lookup_cbfunc_t, state unsafe.Pointer) {
	asked := newAttributes(info, count)
	request := agentapi.Name{
		Action: agentapi.NameLookup, Key: []byte(C.GoString(key)),
		Wait: asked[C.PMIX_WAIT] != nil, Timeout: time.Duration(asked.number(C.PMIX_TIMEOUT)) * time.Second,
	}
	var unknown C.pmix_status_t = C.PMIX_ERR_NOT_FOUND
	if request.Wait {
		unknown = C.PMIX_ERR_TIMEOUT
	}
	go func() {
		found, status := useNames([]agentapi.Name{request}, unknown)
		publisher := server.memberOf(found.Publisher)
		key, namespace := C.CString(string(request.Key)), C.CString(server.job.Namespace(publisher.World))
		value := C.CString(string(found.Value))
		C.finish_lookup(done, state, status, key, namespace, C.pmix_rank_t(publisher.Rank),
			value, C.size_t(len(found.Value)), C.bool(found.Binary))
		for _, text := range []*C.char{key, namespace, value} {
			C.free(unsafe.Pointer(text))
		}
	}()
}

// startFetch gets the addresses of a rank on another node.
//
//export startFetch
func startFetch(member *C.pmix_proc_t, done C.pmix_modex_cbfunc_t, state unsafe.Pointer) C.pmix_status_t {
	rank := server.rankOf(member)
	if rank == agentapi.NoRank {
		return C.PMIX_ERR_NOT_FOUND
	}
	go func() {
		reply, err := server.agent.Call(context.Background(), agentapi.TypeFetch.Frame(rank), nil, nil)
		C.finish_fence(done, state, statusOf(err), cBytes(reply.Payload), C.size_t(len(reply.Payload)))
	}()
	return C.PMIX_SUCCESS
}

// addresses is the library's answer to request_addresses.
type addresses struct {
	status C.pmix_status_t
	data   []byte
}

// Fetch is the other end of startFetch.
func (s *nodeServer) Fetch(member pmixproc.Member) ([]byte, error) {
	found := make(chan addresses, 1)
	handle, namespace := cgo.NewHandle(found), C.CString(s.job.Namespace(member.World))
	defer handle.Delete()
	defer C.free(unsafe.Pointer(namespace))
	answer := addresses{status: C.request_addresses(namespace, C.pmix_rank_t(member.Rank), C.uintptr_t(handle))}
	if answer.status == C.PMIX_SUCCESS {
		answer = <-found
	}
	return answer.data, check("ask the PMIx library", answer.status)
}

//export addressesFound
func addressesFound(handle C.uintptr_t, status C.pmix_status_t, data *C.char, size C.size_t) {
	cgo.Handle(handle).Value().(chan addresses) <- addresses{status, C.GoBytes(unsafe.Pointer(data), C.int(size))}
}
