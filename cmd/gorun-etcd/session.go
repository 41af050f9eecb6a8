package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
)

// refusals are etcd's answers to wrong credentials.
var refusals = []error{rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty}

// session connects anew after any failure, and so need not wait for gRPC to give up a dead connection.
type session struct {
	config etcdproc.Config
	client *clientv3.Client
	// renewals stays open, since the client logs in for each new stream, which costs etcd a password hash.
	renewals etcdserverpb.Lease_LeaseKeepAliveClient
}

func (s *session) answer(request etcdproc.Request) etcdproc.Reply {
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Timeout)
	defer cancel()
	var reply etcdproc.Reply
	err := s.connect()
	if err == nil {
		reply, err = s.do(ctx, request)
	}
	if err == nil {
		return reply
	}
	if s.client != nil {
		_ = s.client.Close() // err says what is wrong
		s.client, s.renewals = nil, nil
	}
	failure, described := errors.AsType[*etcdproc.Error](err)
	if !described {
		failure = &etcdproc.Error{Message: status.Convert(err).Message()}
		failure.Refused = slices.Contains(refusals, rpctypes.Error(err)) || strings.Contains(failure.Message, "tls: ")
	}
	return etcdproc.Reply{Error: failure}
}

func (s *session) connect() (err error) {
	if s.client != nil {
		return nil
	}
	c := s.config
	config := clientv3.Config{
		Endpoints: c.Endpoints, Username: c.User, Password: c.Password, DialTimeout: c.Timeout, Logger: zap.NewNop(),
		MaxUnaryRetries: 2,
		DialOptions:     []grpc.DialOption{grpc.WithChainUnaryInterceptor(failFast), grpc.WithNoProxy()},
	}
	if strings.HasPrefix(c.Endpoints[0], "https:") {
		files := transport.TLSInfo{TrustedCAFile: c.CACert, CertFile: c.Cert, KeyFile: c.Key}
		if config.TLS, err = files.ClientConfig(); err != nil {
			return &etcdproc.Error{Message: "a certificate or key cannot be used: " + err.Error(), Refused: true}
		}
	}
	s.client, err = clientv3.New(config)
	return err
}

// failFast has a call say why there is no connection, where the client would wait for one until the time is up.
func failFast(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

func (s *session) do(ctx context.Context, request etcdproc.Request) (etcdproc.Reply, error) {
	lease := clientv3.LeaseID(request.Lease)
	switch request.Op {
	case etcdproc.Grant:
		granted, err := s.client.Grant(ctx, request.TTL)
		if err != nil {
			return etcdproc.Reply{}, err
		}
		return etcdproc.Reply{OK: true, Lease: int64(granted.ID)}, nil
	case etcdproc.Renew:
		return s.renew(ctx, request.Lease)
	case etcdproc.Inspect:
		found, err := s.client.TimeToLive(ctx, lease)
		if err != nil {
			return etcdproc.Reply{}, err
		}
		age := time.Duration(found.GrantedTTL-found.TTL) * time.Second
		return etcdproc.Reply{OK: found.GrantedTTL > 0, Age: age}, nil // one that is gone has no granted time
	case etcdproc.Revoke:
		if _, err := s.client.Revoke(ctx, lease); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return etcdproc.Reply{}, err
		}
		return etcdproc.Reply{}, nil
	case etcdproc.Transact:
		return s.transact(ctx, request)
	}
	return etcdproc.Reply{}, &etcdproc.Error{
		Message: fmt.Sprintf("%s knows no request %q: install it with gorun", etcdproc.Program, request.Op),
		Refused: true,
	}
}

func (s *session) renew(ctx context.Context, lease int64) (_ etcdproc.Reply, err error) {
	client := s.client
	defer context.AfterFunc(ctx, func() { client.Close() })() // the stream has no time limit of its own
	if s.renewals == nil {
		leases := etcdserverpb.NewLeaseClient(client.ActiveConnection())
		if s.renewals, err = leases.LeaseKeepAlive(client.Ctx()); err != nil {
			return etcdproc.Reply{}, err
		}
	}
	_ = s.renewals.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: lease}) // Recv gives the reason for a failure
	renewed, err := s.renewals.Recv()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return etcdproc.Reply{OK: renewed.GetTTL() > 0}, err
}

func (s *session) transact(ctx context.Context, request etcdproc.Request) (etcdproc.Reply, error) {
	var changes, reads []clientv3.Op
	for _, entry := range request.Put {
		lease := clientv3.WithLease(clientv3.LeaseID(entry.Lease))
		changes = append(changes, clientv3.OpPut(entry.Key, string(entry.Value), lease))
	}
	for _, key := range request.Delete {
		changes = append(changes, clientv3.OpDelete(key))
	}
	if request.Get != "" {
		reads = append(reads, clientv3.OpGet(request.Get, clientv3.WithPrefix()))
	}
	txn := s.client.Txn(ctx)
	if request.Guard != "" {
		txn = txn.If(clientv3.Compare(clientv3.LeaseValue(request.Guard), "=", request.Lease))
	}
	done, err := txn.Then(append(changes, reads...)...).Else(reads...).Commit()
	if err != nil {
		return etcdproc.Reply{}, err
	}
	reply := etcdproc.Reply{OK: done.Succeeded}
	for _, response := range done.Responses {
		for _, pair := range response.GetResponseRange().GetKvs() {
			entry := etcdproc.Entry{Key: string(pair.Key), Value: pair.Value, Lease: pair.Lease}
			reply.Entries = append(reply.Entries, entry)
		}
	}
	return reply, nil
}
