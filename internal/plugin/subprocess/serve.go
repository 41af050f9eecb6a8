// Package subprocess runs a backend plugin in a child process, over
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

	"github.com/gorun-hpc/gorun/internal/plugin/pb"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
)

const (
	// varKind and kind are go-plugin's magic cookie.
	varKind, kind = "GORUN_PLUGIN_KIND", "backend"
	// lifelineFD is a pipe that only the parent can write to.
	lifelineFD = 3
)

func handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: proxy.Version, MagicCookieKey: varKind, MagicCookieValue: kind}
}

// service lets go-plugin register the gRPC service. The parent uses the bare connection.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	backend pb.BackendServer
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterBackendServer(server, s.backend)
	return nil
}

func (s *service) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// Serve answers the parent until that stops the process or dies. It does not return.
func Serve(backend pb.BackendServer) {
	if os.Getenv(varKind) != kind {
		fmt.Fprintln(os.Stderr, filepath.Base(os.Args[0]),
			"is a plugin, which gorun starts by itself: see gorun plugin list")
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
		HandshakeConfig: handshake(),
		Plugins:         plugin.PluginSet{kind: &service{backend: backend}},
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
