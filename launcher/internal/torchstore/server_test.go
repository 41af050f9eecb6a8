package torchstore

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// start serves a store on a free port of loopback.
func start(t *testing.T) (*Server, *net.TCPAddr) {
	t.Helper()
	s, err := Listen(Config{Address: loopback, Refused: func(net.Addr) {}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, s.listeners[0].Addr().(*net.TCPAddr)
}

// exchange sends bytes as they are, texts with their length, and numbers. It returns up to size bytes of the answer.
func exchange(t *testing.T, address net.Addr, size int64, parts ...any) string {
	t.Helper()
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var message []byte
	for _, part := range parts {
		switch part := part.(type) {
		case []byte:
			message = append(message, part...)
		case string:
			message = appendText(message, part)
		case int:
			message = appendNumber(message, int64(part))
		}
	}
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Write(message)
	answer, err := io.ReadAll(io.LimitReader(conn, size))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%q got no answer, and was not dropped", message)
	}
	return string(answer)
}

// The script checks the same against torch's own server.
func TestRealTorch(t *testing.T) {
	_, address := start(t)
	python := testutil.Peer(t, "torch/bin/python")
	cmd := exec.CommandContext(t.Context(), python, "testdata/client.py", strconv.Itoa(address.Port))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestTorchBeforeValidation(t *testing.T) {
	const set, get, deleteOrAppend = 0, 2, 8
	_, address := start(t)
	got := exchange(t, address, 10, []byte{set}, "k", "a", []byte{deleteOrAppend}, "k", "b", []byte{get}, "k")
	if got != string(appendText(nil, "ab")) {
		t.Errorf("torch 2.1 appends, and gets %q", got)
	}
	if got := exchange(t, address, 8, []byte{deleteOrAppend}, "k"); got != string(appendNumber(nil, 1)) {
		t.Errorf("torch 2.0 deletes, and gets %q", got)
	}
}

func TestStraysAreDropped(t *testing.T) {
	_, address := start(t)
	http, tls := []byte("GET / HTTP/1.0\r\n\r\n"), []byte{0x16, 3, 1}
	for _, stray := range [][]any{{http}, {tls}, {[]byte{2}, -1}, {[]byte{5}, 1 << 40}} {
		if got := exchange(t, address, 1, stray...); got != "" {
			t.Errorf("%v was answered with %q", stray, got)
		}
	}
}

func TestCloseDropsWaitersAndFreesThePort(t *testing.T) {
	const countKeys, wait = 6, 5
	s, address := start(t)
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Write(appendText(appendNumber([]byte{countKeys, wait}, 1), "never"))
	if _, err := io.ReadFull(conn, make([]byte, 8)); err != nil {
		t.Fatal(err)
	}
	s.Close()
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the waiter was kept: %v", err)
	}
	next, err := Listen(Config{Address: loopback, Port: address.Port})
	if err != nil {
		t.Fatal(err)
	}
	next.Close()
}

func TestOtherUsersAreKeptOut(t *testing.T) {
	if os.Geteuid() != 0 {
		testutil.Missing(t, "root, to run a client as another user")
	}
	_, address := start(t)
	for uid, want := range map[uint32]int{0: 8, 65534: 0} {
		cmd := exec.CommandContext(t.Context(), "bash", "-c",
			`exec 3<>/dev/tcp/127.0.0.1/$0 && echo -n + && printf '\6' >&3 && head -c 8 <&3`,
			strconv.Itoa(address.Port))
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		if output, err := cmd.Output(); len(output) != len("+")+want {
			t.Errorf("user %d got %q (%v)", uid, output, err)
		}
	}
}

func TestListensOnlyWhereRanksCome(t *testing.T) {
	for _, c := range []struct {
		address string
		local   bool
		want    []string
	}{
		{"127.0.0.1", true, []string{loopback}},
		{"localhost", true, []string{loopback}},
		{"10.1.2.3", false, []string{"10.1.2.3", loopback}},
		{"node1", false, []string{""}},
	} {
		if got := hostsFor(c.address, c.local); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.address, got, c.want)
		}
	}
}
