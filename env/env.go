// Package env is the variable contract between gorun and its ranks: the
// launcher writes a [Rank] with [Rank.Environ], and a rank reads it with [Read].
package env

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// The variables that every rank gets. [Rank] gives their meaning.
const (
	VarRank             = "GORUN_RANK"
	VarSize             = "GORUN_SIZE"
	VarLocalRank        = "GORUN_LOCAL_RANK"
	VarLocalSize        = "GORUN_LOCAL_SIZE"
	VarNodeRank         = "GORUN_NODE_RANK"
	VarJobID            = "GORUN_JOB_ID"
	VarSocket           = "GORUN_SOCKET"
	VarDevice           = "GORUN_DEVICE"
	VarShareDevices     = "GORUN_SHARE_DEVICES"
	VarBackend          = "GORUN_BACKEND"
	VarBackendFallbacks = "GORUN_BACKEND_FALLBACKS"
	VarBackendNote      = "GORUN_BACKEND_NOTE"
	VarBackendOptions   = "GORUN_BACKEND_OPTIONS"
	VarPlacement        = "GORUN_PLACEMENT"
	VarStreamPolicy     = "GORUN_STREAM_POLICY"
	VarStreams          = "GORUN_STREAMS"
)

// VarPluginPath lists extra folders to search for plugins, separated by colons.
const VarPluginPath = "GORUN_PLUGIN_PATH"

// NoDevice is [Rank.Device] on a node without devices.
const NoDevice = -1

// Rank is one process's place in a job and the job's collective settings.
type Rank struct {
	Rank, Size           int
	LocalRank, LocalSize int
	NodeRank             int
	JobID                string
	// Socket names the Unix socket of the node's agent. It is empty outside a job.
	Socket string

	// Device indexes the devices visible to the rank, or is NoDevice.
	Device int
	// ShareDevices lets several ranks use one device.
	ShareDevices bool

	// Backend names the collective backend.
	Backend string
	// BackendFallbacks are tried in turn if Backend is unusable on any rank.
	// Only --backend auto sets them.
	BackendFallbacks []string
	// BackendNote says why --backend auto leaves devices unused. Init has the launcher print it.
	BackendNote string
	// BackendOptions holds the --backend-opt pairs; the variable is a JSON object.
	BackendOptions map[string]string
	Placement      Placement

	StreamPolicy StreamPolicy
	// Streams is how many streams PolicyMulti takes in turn.
	Streams int
}

// Environ returns every variable as NAME=value, empty ones included, so that
// nothing inherited from an outer job survives.
func (r Rank) Environ() []string {
	options, share := "", "0"
	if len(r.BackendOptions) > 0 {
		text, _ := json.Marshal(r.BackendOptions) // a map of strings always encodes
		options = string(text)
	}
	if r.ShareDevices {
		share = "1"
	}
	return []string{
		VarRank + "=" + strconv.Itoa(r.Rank),
		VarSize + "=" + strconv.Itoa(r.Size),
		VarLocalRank + "=" + strconv.Itoa(r.LocalRank),
		VarLocalSize + "=" + strconv.Itoa(r.LocalSize),
		VarNodeRank + "=" + strconv.Itoa(r.NodeRank),
		VarJobID + "=" + r.JobID,
		VarSocket + "=" + r.Socket,
		VarDevice + "=" + strconv.Itoa(r.Device),
		VarShareDevices + "=" + share,
		VarBackend + "=" + r.Backend,
		VarBackendFallbacks + "=" + strings.Join(r.BackendFallbacks, ","),
		VarBackendNote + "=" + r.BackendNote,
		VarBackendOptions + "=" + options,
		VarPlacement + "=" + string(r.Placement),
		VarStreamPolicy + "=" + string(r.StreamPolicy),
		VarStreams + "=" + strconv.Itoa(r.Streams),
	}
}

// foreignSizes are the variables in which other launchers give the rank count.
var foreignSizes = []string{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}

// Read returns the rank that getenv, usually [os.Getenv], describes. Outside
// any launcher that is rank 0 of 1. It is an error if the variables show
// several ranks and no agent to reach them through.
func Read(getenv func(string) string) (Rank, error) {
	p := parser{getenv: getenv}
	r := Rank{JobID: getenv(VarJobID), Socket: getenv(VarSocket), Backend: getenv(VarBackend),
		BackendNote: getenv(VarBackendNote)}
	r.Size = p.number(VarSize, 1, 1, maxRanks)
	r.Rank = p.number(VarRank, 0, 0, r.Size-1)
	r.LocalSize = p.number(VarLocalSize, r.Size, 1, r.Size)
	r.LocalRank = p.number(VarLocalRank, r.Rank, 0, r.LocalSize-1)
	r.NodeRank = p.number(VarNodeRank, 0, 0, maxRanks)
	r.Device = p.number(VarDevice, NoDevice, NoDevice, maxRanks)
	r.ShareDevices = p.number(VarShareDevices, 0, 0, 1) == 1
	r.Streams = p.number(VarStreams, DefaultStreams, 1, MaxStreams)
	if list := getenv(VarBackendFallbacks); list != "" {
		r.BackendFallbacks = strings.Split(list, ",")
	}
	var err error
	if text := getenv(VarBackendOptions); text != "" {
		p.check(VarBackendOptions, json.Unmarshal([]byte(text), &r.BackendOptions))
	}
	r.Placement, err = ParsePlacement(getenv(VarPlacement))
	p.check(VarPlacement, err)
	r.StreamPolicy, err = ParseStreamPolicy(getenv(VarStreamPolicy))
	p.check(VarStreamPolicy, err)
	if p.err != nil {
		return Rank{}, p.err
	}
	if r.Socket == "" {
		for _, name := range append([]string{VarSize}, foreignSizes...) {
			if size, err := strconv.Atoi(getenv(name)); err == nil && size > 1 {
				return Rank{}, fmt.Errorf("env: %s=%d shows several ranks, but %s is not set: "+
					"start the job with gorun, and let wrappers pass the GORUN_* variables on", name, size, VarSocket)
			}
		}
	}
	return r, nil
}

const maxRanks = 1 << 24

// parser keeps the first error of a run of look-ups.
type parser struct {
	getenv func(string) string
	err    error
}

func (p *parser) check(name string, err error) {
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("env: %s=%q: %w", name, p.getenv(name), err)
	}
}

func (p *parser) number(name string, unset, lo, hi int) int {
	text := p.getenv(name)
	if text == "" {
		return unset
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < lo || n > hi {
		p.check(name, fmt.Errorf("want a whole number from %d to %d", lo, hi))
		return unset
	}
	return n
}
