// Package subprocess runs a gRPC service in a child process, over
// hashicorp/go-plugin: [Serve] is the child's side and [Start] the parent's.
//
// To go-plugin it adds a lifeline that ends the child when the parent dies, a
// deadline on every step, tolerance of output before the handshake, a watch for
// frozen children, and a socket that leaves no file behind.
package subprocess

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

const (
	// varKind is go-plugin's magic cookie.
	varKind = "GORUN_PLUGIN_KIND"
	// lifelineFD is a pipe that only the parent can write to.
	lifelineFD = 3
)

// Protocol names a service and its version. Both sides must give the same.
type Protocol struct {
	Kind    string
	Version int
}

func (p Protocol) handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: uint(p.Version), MagicCookieKey: varKind, MagicCookieValue: p.Kind}
}

// service lets go-plugin register the gRPC service. The parent uses the bare connection.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	s.register(server)
	return nil
}

func (s *service) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// Serve answers the parent until that stops the process or dies. It does not return.
func Serve(protocol Protocol, register func(*grpc.Server)) {
	switch kind := os.Getenv(varKind); kind {
	case protocol.Kind:
	case "":
		fmt.Fprintf(os.Stderr, "%s is a plugin, which gorun starts by itself: see gorun plugin list\n", filepath.Base(os.Args[0]))
		os.Exit(2)
	default:
		fmt.Fprintf(os.Stderr, "this is a %s plugin, not a %s plugin\n", protocol.Kind, kind)
		os.Exit(2)
	}
	unix.CloseOnExec(lifelineFD)
	_ = unix.SetNonblock(lifelineFD, true) // saves a thread; a blocking read works too
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline")) // any end of the read means the same
		removeSocketDir(os.Getenv(plugin.EnvUnixSocketDir))
		os.Exit(0)
	}()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: protocol.handshake(),
		Plugins:         plugin.PluginSet{protocol.Kind: &service{register: register}},
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.UnaryInterceptor(restoreOutput()))...)
		},
		Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: os.Stderr, DisableTime: true}),
	})
	os.Exit(0)
}

// restoreOutput undoes, at the first call, go-plugin's relay of os.Stdout and
// os.Stderr through gRPC, which loses the last words of a process that exits.
func restoreOutput() grpc.UnaryServerInterceptor {
	stdout, stderr := os.Stdout, os.Stderr
	restore := sync.OnceFunc(func() { os.Stdout, os.Stderr = stdout, stderr })
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		restore()
		return handle(ctx, request)
	}
}
