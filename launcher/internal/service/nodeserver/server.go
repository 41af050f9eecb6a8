// Package nodeserver is an agent's part of the job's services.
package nodeserver

import "github.com/gorun-hpc/gorun/launcher/internal/service"

type (
	// Config configures a Server.
	Config = service.NodeConfig
	// Server serves the agent's socket.
	Server = service.Node
)

// New starts to listen on the node's socket.
func New(config Config) (*Server, error) { return service.NewNode(config) }
