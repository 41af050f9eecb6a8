// Package pmixrpc is the life cycle of gorun-plugin-pmix: a gRPC service whose
// two methods carry JSON. In between, the plugin is a client of package control.
package pmixrpc

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
)

// Protocol is what both sides give to package pluginproc.
var Protocol = subprocess.Protocol{Kind: "pmix", Version: 2}

const service = "gorun.pmix.v1.Server"

// Job is what a node's server is told.
type Job struct {
	Namespace string
	// Socket is the agent's, and Dir an empty folder that the agent removes.
	Socket, Dir string
	// Node is this node's number. Hosts holds each node's name, no two alike.
	Node  int
	Hosts []string
	// Nodes and Apps hold each rank's node and program number.
	Nodes, Apps []int
	// Oversubscribed says that this node has more ranks than CPUs.
	Oversubscribed bool
	// CPUs holds the bindings of this node's ranks, by rank. Those that are not bound have none.
	CPUs map[int][]int
}

// ServerNamespace names the servers, whose ranks are the nodes' numbers.
func (j *Job) ServerNamespace() string { return j.Namespace + "-server" }

// Programs returns each program's lowest rank, and how many ranks it has.
func (j *Job) Programs() (firsts, sizes []int) {
	for rank, app := range j.Apps {
		for len(sizes) <= app {
			firsts, sizes = append(firsts, rank), append(sizes, 0)
		}
		sizes[app]++
	}
	return firsts, sizes
}

// List writes numbers with a separator between them.
func List(numbers []int, separator string) string {
	texts := make([]string, len(numbers))
	for i, number := range numbers {
		texts[i] = strconv.Itoa(number)
	}
	return strings.Join(texts, separator)
}

// Server is the plugin's side.
type Server interface {
	// Start returns the host and port on which the library listens.
	Start(ctx context.Context, job Job) (address string, err error)
	// Stop removes the files that ranks asked to have removed.
	Stop()
}

// Serve answers the agent. It does not return.
func Serve(server Server) {
	subprocess.Serve(Protocol, func(rpc *grpc.Server) {
		rpc.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: []grpc.MethodDesc{
			method("Start", func(ctx context.Context, job Job) (any, error) { return server.Start(ctx, job) }),
			method("Stop", func(context.Context, struct{}) (any, error) { server.Stop(); return nil, nil }),
		}}, nil)
	})
}

func method[Request any](name string, serve func(context.Context, Request) (any, error)) grpc.MethodDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var message wrapperspb.BytesValue
		var request Request
		if err := decode(&message); err != nil {
			return nil, err
		}
		if err := json.Unmarshal(message.Value, &request); err != nil {
			return nil, err
		}
		result, err := serve(ctx, request)
		if err != nil {
			return nil, err
		}
		message.Value, err = json.Marshal(result)
		return &message, err
	}
	return grpc.MethodDesc{MethodName: name, Handler: handler}
}

// Start calls [Server.Start].
func Start(ctx context.Context, conn *grpc.ClientConn, job Job) (address string, err error) {
	err = call(ctx, conn, "Start", job, &address)
	return address, err
}

// Stop calls [Server.Stop].
func Stop(ctx context.Context, conn *grpc.ClientConn) error {
	return call(ctx, conn, "Stop", struct{}{}, &struct{}{})
}

func call(ctx context.Context, conn *grpc.ClientConn, name string, request, result any) error {
	const maxReply = 64 << 20
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	var reply wrapperspb.BytesValue
	if err := conn.Invoke(ctx, "/"+service+"/"+name, wrapperspb.Bytes(text), &reply, grpc.MaxCallRecvMsgSize(maxReply)); err != nil {
		return errors.New(status.Convert(err).Message())
	}
	return json.Unmarshal(reply.Value, result)
}
