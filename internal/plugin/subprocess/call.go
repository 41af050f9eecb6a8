package subprocess

// The parent speaks gRPC's unary calls over net/http. The libraries of go-plugin, gRPC and protobuf take longer to
// initialise than all the rest of gorun, which every launch would pay three times.

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// Message is an encoded protobuf message. Its fields' numbers are below 16.
type Message []byte

// Bytes adds a field that is bytes, a string or a message.
func (m Message) Bytes(field byte, value []byte) Message {
	return append(binary.AppendUvarint(append(m, field<<3|2), uint64(len(value))), value...)
}

// Int adds a field that is an int64.
func (m Message) Int(field byte, value int) Message {
	return binary.AppendUvarint(append(m, field<<3), uint64(value))
}

// ErrUnreachable is wrapped by the error of a call that the plugin has not answered.
var ErrUnreachable = errors.New("its connection has failed")

// prefixSize is that of a message's flag for compression and its length.
const prefixSize = 5

// overHTTP2 takes over conn.
func overHTTP2(ctx context.Context, conn net.Conn) (*http.ClientConn, error) {
	transport := http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport.NewClientConn(ctx, "http", "plugin:80")
}

// Call calls a method, such as "grpc.health.v1.Health/Check". If the reply is a BytesValue, it returns its value.
func (p *Process) Call(ctx context.Context, method string, arguments Message) ([]byte, error) {
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(arguments))), arguments...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://plugin/"+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := p.conn.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	status := response.Trailer
	if status.Get("Grpc-Status") == "" { // a reply without a message has no trailer
		status = response.Header
	}
	if status.Get("Grpc-Status") != "0" {
		message, _ := url.PathUnescape(status.Get("Grpc-Message")) // gRPC has escaped it
		return nil, errors.New(message)
	}
	field := body[min(len(body), prefixSize+1):]
	_, lengthSize := binary.Uvarint(field)
	return field[max(lengthSize, 0):], nil
}
