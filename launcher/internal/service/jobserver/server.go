// Package jobserver is the coordinator's part of the job's services.
package jobserver

import (
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

type (
	// Config configures a Server.
	Config = service.CenterConfig
	// Server does whatever spans nodes.
	Server = service.Center
	// Trace writes a job's timeline.
	Trace = service.Trace
)

// New returns the Server of one attempt.
func New(config Config) *Server { return service.NewCenter(config) }

// NewTrace begins a timeline in file, which it takes over.
func NewTrace(file *os.File) *Trace { return service.NewTrace(file) }
