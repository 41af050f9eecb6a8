// Package tlslink makes authenticated, encrypted TCP connections between the
// processes of one job.
//
// Both ends derive one Ed25519 key from the job's secret and run TLS 1.3, each
// accepting only that key from the other. The secret itself never travels, and
// no clock or host name takes part.
package tlslink

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net"
	"time"
)

// handshakeTimeout bounds how long a silent peer is waited for.
const handshakeTimeout = 10 * time.Second

// ErrWrongSecret means that the peer speaks TLS, but holds another secret.
var ErrWrongSecret = errors.New("the peer holds another secret")

// Key proves knowledge of a secret.
type Key struct {
	// OnWrongSecret, if set before Listen, is told of each caller that holds another secret.
	OnWrongSecret func(caller net.Addr)

	config *tls.Config
}

// NewKey derives the key of a secret. Ends that give a label, which is public,
// pass over those with another one without comparing their secrets.
func NewKey(secret string, label ...string) (*Key, error) {
	if secret == "" {
		return nil, errors.New("the job has no secret")
	}
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "gorun link 1", ed25519.SeedSize)
	if err != nil {
		return nil, fmt.Errorf("derive the job's key: %w", err)
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, fmt.Errorf("derive the job's key: %w", err)
	}
	return &Key{config: &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		NextProtos:             label,
		// There is no authority to ask: VerifyConnection pins the key, and the
		// handshake proves that the peer holds its private half.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(label) > 0 && state.NegotiatedProtocol == "" {
				return errors.New("the peer serves something else")
			}
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongSecret
			}
			return nil
		},
	}}, nil
}

// Dial connects to a [Listener] with the same key.
func (k *Key) Dial(ctx context.Context, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: k.config}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return abrupt{conn.(*tls.Conn)}, nil
}

// DialAny connects to whichever address first proves the key. Earlier addresses
// get a head start, so one that drops packets costs little time.
func (k *Key) DialAny(ctx context.Context, addresses []string) (net.Conn, error) {
	const headStart = 250 * time.Millisecond
	if len(addresses) == 1 {
		return k.Dial(ctx, addresses[0])
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns, failures := make(chan net.Conn), make(chan error, len(addresses))
	var errs []error
	for next := 0; len(errs) < len(addresses); {
		var nextTurn <-chan time.Time
		if next < len(addresses) {
			go func(address string) {
				conn, err := k.Dial(ctx, address)
				if err != nil {
					failures <- err
					return
				}
				select {
				case conns <- conn:
				case <-ctx.Done():
					conn.Close()
					failures <- ctx.Err()
				}
			}(addresses[next])
			next++
			nextTurn = time.After(headStart)
		}
		select {
		case conn := <-conns:
			return conn, nil
		case err := <-failures:
			errs = append(errs, err)
		case <-nextTurn:
		}
	}
	return nil, fmt.Errorf("none of %d addresses answered: %w", len(addresses), errors.Join(errs...))
}

// abrupt closes without TLS's farewell, which would wait on a peer that is cut
// off. Frames carry their length, so a truncated stream shows anyway.
type abrupt struct{ *tls.Conn }

func (c abrupt) Close() error { return c.NetConn().Close() }
