// Package plugins runs a collective backend in a process of its own.
//
// A plugin's main function calls [Serve], and nothing else. gorun finds the
// binary by its name, gorun-plugin-NAME. The life cycle travels over
// hashicorp/go-plugin and gRPC, and operations through shared memory.
package plugins

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/pb"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/internal/plugin/server"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Serve serves b to the gorun that started this process. It does not return:
// the process ends when gorun stops it, or dies. What the process prints goes
// to the job's standard error.
func Serve(b backend.Backend) { server.Serve(&service{backend: b}) }

type service struct {
	pb.UnimplementedBackendServer
	backend backend.Backend

	mu     sync.Mutex
	server *proxy.Server
}

func (s *service) Describe(context.Context, *emptypb.Empty) (*wrapperspb.BytesValue, error) {
	text, err := json.Marshal(s.backend.Describe())
	return wrapperspb.Bytes(text), err
}

func (s *service) Probe(ctx context.Context, request *pb.ProbeRequest) (*wrapperspb.BytesValue, error) {
	text, err := json.Marshal(s.backend.Probe(ctx, request.GetOptions()))
	return wrapperspb.Bytes(text), err
}

func (s *service) Attach(ctx context.Context, request *pb.AttachRequest) (*wrapperspb.BytesValue, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		return nil, errors.New("this plugin serves a rank already")
	}
	var config backend.Config
	if err := json.Unmarshal(request.GetConfigJson(), &config); err != nil {
		return nil, err
	}
	place, err := env.Read(os.Getenv)
	if err != nil {
		return nil, err
	}
	place.Socket = request.GetSocket()
	m, err := rankconn.JoinAsPlugin(ctx, place, int(request.GetWorld()))
	if err != nil {
		return nil, err
	}
	channel := agentapi.Segment{Name: request.GetChannelName(), Size: int(request.GetChannelSize())}
	if s.server, err = proxy.Serve(ctx, m, s.backend, config, channel); err != nil {
		return nil, err
	}
	return s.Describe(ctx, nil)
}

func (s *service) Detach(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		return &emptypb.Empty{}, nil
	}
	return &emptypb.Empty{}, s.server.Abandon()
}
