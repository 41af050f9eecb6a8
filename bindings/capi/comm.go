package capi

/*
#include "request.h"
extern char **environ;
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
)

type comm struct {
	*ccl.Comm
	world *ccl.Comm
}

func initWorld(r *request) error {
	var options []ccl.Option
	variables := map[string]string{}
	for _, text := range goStrings((**C.char)(r.in)) {
		if pair, ok := strings.CutPrefix(text, "env="); ok {
			name, value, _ := strings.Cut(pair, "=")
			variables[name] = value
			options = append(options, ccl.WithEnv(func(name string) string { return variables[name] }))
			continue
		}
		option, err := parseOption(text)
		if err != nil {
			return err
		}
		options = append(options, option)
	}
	if err := adoptEnvironment(); err != nil {
		return err
	}
	world, err := ccl.Init(context.Background(), options...)
	if err == nil {
		comms.put(r.out, &comm{world, world})
	}
	return err
}

func parseOption(text string) (ccl.Option, error) {
	switch key, value, _ := strings.Cut(text, "="); key {
	case "backend":
		return ccl.WithBackend(value), nil
	case "placement":
		return ccl.WithPlacement(env.Placement(value)), nil
	case "stream-policy":
		return ccl.WithStreamPolicy(env.StreamPolicy(value)), nil
	case "device":
		if index, err := strconv.Atoi(value); err == nil {
			return ccl.WithDevice(index), nil
		}
	case "backend-opt":
		if name, setting, ok := strings.Cut(value, "="); ok {
			return ccl.WithBackendOption(name, setting), nil
		}
	}
	return nil, invalidf("option %q: use backend=NAME, placement=NAME, stream-policy=NAME, "+
		"device=N, backend-opt=KEY=VALUE or env=NAME=VALUE", text)
}

// goStrings copies a NULL-ended list, which may itself be NULL.
func goStrings(list **C.char) (texts []string) {
	for ; list != nil && *list != nil; list = (**C.char)(unsafe.Add(unsafe.Pointer(list), unsafe.Sizeof(*list))) {
		texts = append(texts, C.GoString(*list))
	}
	return texts
}

// adoptEnvironment brings Go's copy of the environment, made when the library was loaded, up to date.
func adoptEnvironment() (err error) {
	present := map[string]bool{}
	for _, pair := range goStrings(C.environ) {
		name, value, ok := strings.Cut(pair, "=")
		if known, had := os.LookupEnv(name); ok && name != "" && !present[name] && (!had || known != value) {
			err = errors.Join(err, os.Setenv(name, value))
		}
		present[name] = true
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); !present[name] {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	return err
}

// manage serves the functions on a communicator that are no operations.
func manage(r *request, c *comm) error {
	switch r.function {
	case C.fnRank:
		*(*C.int)(r.out) = C.int(c.Rank())
	case C.fnSize:
		*(*C.int)(r.out) = C.int(c.Size())
	case C.fnGet:
		return describe(r, c.Setup())
	case C.fnProbe:
		found, err := c.Probe(int(r.root))
		*(*C.int)(r.out) = 0
		if found {
			*(*C.int)(r.out) = 1
		}
		return err
	case C.fnAbort:
		c.Abort(errors.New(cmp.Or(C.GoString((*C.char)(r.in)), "no reason given")))
	case C.fnAlloc, C.fnAllocHost:
		return allocations.alloc(c, int(r.count), r.function == C.fnAllocHost, (*uintptr)(r.out))
	case C.fnClose:
		if _, err := comms.remove(r.comm); err != nil {
			return err
		}
		if c.Comm == c.world {
			allocations.forgetDevice(c.world)
		}
		return c.Close()
	default:
		return divide(r, c)
	}
	return nil
}

func divide(r *request, c *comm) (err error) {
	var part *ccl.Comm
	if r.function == C.fnSplit {
		part, err = c.Split(context.Background(), int(r.color), int(r.key))
	} else if r.in == nil || r.count > C.size_t(c.Size()) {
		err = invalidf("the list of ranks is NULL, or longer than the communicator's %d", c.Size())
	} else {
		var ranks []int
		for _, rank := range unsafe.Slice((*C.int)(r.in), r.count) {
			ranks = append(ranks, int(rank))
		}
		part, err = c.Subgroup(context.Background(), ranks)
	}
	*(*uintptr)(r.out) = 0
	if part != nil {
		comms.put(r.out, &comm{part, c.world})
	}
	return err
}

func describe(r *request, s ccl.Setup) error {
	key := C.GoString((*C.char)(r.in))
	host := "shm"
	if s.Backend.HostMemory {
		host = s.Backend.Name
	}
	value, ok := map[string]string{
		"backend": s.Backend.Name, "placement": string(s.Placement), "stream-policy": string(s.StreamPolicy),
		"device": strconv.Itoa(s.Device), "local-rank": strconv.Itoa(s.LocalRank),
		"node-rank": strconv.Itoa(s.NodeRank), "host-backend": host,
	}[key]
	if !ok {
		return invalidf("unknown key %q: use backend, host-backend, placement, stream-policy, device, "+
			"local-rank or node-rank", key)
	}
	if C.size_t(len(value)) >= r.count {
		return invalidf("the value of %s needs %d bytes", key, len(value)+1)
	}
	putText(r.out, len(value)+1, value)
	return nil
}
