package rendezvous

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// With etcd, any node may be the server. election.go chooses it, lease.go keeps a node's lease, and host.go is
// the fleet that stores the job's state. The nodes then meet as in any rendezvous.

// throughEtcd returns a meeting whose server listens on a free port, and publishes it.
func throughEtcd(spec *job.Spec) (*Meeting, error) {
	settings, err := readEtcdSettings(spec)
	if err != nil {
		return nil, err
	}
	r, timeout := spec.Rendezvous, cmp.Or(spec.Failure.NodeTimeout, nodeproto.DefaultTimeout)
	m := newMeeting(ticket{ID: r.ID, MinNodes: max(r.MinNodes, 1), MaxNodes: r.MaxNodes, NodeRank: noRank})
	m.NodeTimeout, m.ports = timeout, []int{0}
	m.election = &election{settings: settings, timeout: timeout, record: nodeRecord{Name: m.name}}
	m.addPlaceholders()
	return m, m.configure(r.Conf)
}

// Prepare comes before Attend, and returns how this node's agents must be started. Close undoes it.
func (m *Meeting) Prepare(spec *job.Spec, parent spawn.Options) (spawn.Options, error) {
	e := m.election
	if e == nil {
		return parent, nil
	}
	path, err := findClient(spec, parent)
	if err != nil {
		return parent, err
	}
	if err := e.settings.readPassword(); err != nil {
		return parent, err
	}
	if e.deadline, err = spawn.NewDeadline(); err != nil {
		return parent, err
	}
	e.client = &etcdproc.Client{Path: path, Env: spec.Environ, Config: e.settings.config}
	parent.Deadline = e.deadline
	return parent, nil
}

func findClient(spec *job.Spec, parent spawn.Options) (string, error) {
	gorun, _ := parent.Installed() // without it, the variable remains
	dirs := loader.DirsOf(gorun, spec.Environ.Getenv)
	for _, dir := range dirs {
		path := filepath.Join(dir, etcdproc.Program)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", job.Usagef("--rdzv-backend etcd needs the program %s, which comes with gorun: put it in %s, "+
		"or add its folder to %s", etcdproc.Program, strings.Join(dirs, " or "), env.VarPluginPath)
}

// Durable reports whether the job outlives its coordinator, so that a node which has lost that should attend again.
func (m *Meeting) Durable() bool { return m.election != nil }

// Close leaves the meeting. Nothing of the job may be left on this node.
func (m *Meeting) Close() {
	if e := m.election; e != nil && e.client != nil {
		e.close()
	}
}

// followedStream notes when the coordinator was last heard, and whether it has been seen to die.
type followedStream struct {
	*resume.Stream
	heard atomic.Int64
	gone  atomic.Bool
}

func (s *followedStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if n > 0 {
		s.heard.Store(time.Now().UnixNano())
	} else if errors.Is(err, resume.ErrGone) {
		s.gone.Store(true)
	}
	return n, err
}
