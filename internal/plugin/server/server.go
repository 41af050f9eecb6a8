// Package server is a backend plugin's side of hashicorp/go-plugin. Package subprocess is its parent's.
package server

import (
	"context"
	"errors"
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
	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
)

// service lets go-plugin register the gRPC service.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	backend pb.BackendServer
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterBackendServer(server, s.backend)
	return nil
}

func (s *service) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.ErrUnsupported
}

// Serve answers the parent until that stops the process or dies. It does not return.
func Serve(backend pb.BackendServer) {
	if os.Getenv(subprocess.VarKind) != subprocess.Kind {
		fmt.Fprintln(os.Stderr, filepath.Base(os.Args[0]),
			"is a plugin, which gorun starts by itself: see gorun plugin list")
		os.Exit(2)
	}
	const lifelineFD = subprocess.LifelineFD
	unix.CloseOnExec(lifelineFD)
	_ = unix.SetNonblock(lifelineFD, true) // saves a thread; a blocking read works too
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline")) // any end of the read means the same
		subprocess.RemoveSocketDir(os.Getenv(plugin.EnvUnixSocketDir))
		os.Exit(0)
	}()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion: proxy.Version, MagicCookieKey: subprocess.VarKind, MagicCookieValue: subprocess.Kind,
		},
		Plugins: plugin.PluginSet{subprocess.Kind: &service{backend: backend}},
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
