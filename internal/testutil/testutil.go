// Package testutil builds and runs the project's binaries for tests, finds the peers that gorun is
// compared with, and says how much of a slow test to run.
package testutil

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Root returns the repository's top folder.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := root()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, missing := os.Stat(filepath.Join(dir, "cmd", "gorun")); missing == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("run the tests inside the repository: %w", errors.Join(err, os.ErrNotExist))
})

var built sync.Map

// Make brings a target of the Makefile up to date, such as "bin/gorun" or
// "bin/examples/allreduce", and returns its absolute path. With
// GORUN_TEST_PREBUILT set, as make test does, a target that exists is taken as it is.
func Make(t testing.TB, target string) string {
	t.Helper()
	top := Root(t)
	path := filepath.Join(top, target)
	once, _ := built.LoadOrStore(target, sync.OnceValue(func() error {
		if _, err := os.Stat(path); err == nil && os.Getenv("GORUN_TEST_PREBUILT") != "" {
			return nil
		}
		// Packages are tested in parallel, and must not write one file at once.
		lock, err := os.Open(filepath.Join(top, "Makefile"))
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
		if output, err := exec.Command("make", "-C", top, target).CombinedOutput(); err != nil {
			return fmt.Errorf("make %s: %w\n%s", target, err, output)
		}
		return nil
	}))
	if err := once.(func() error)(); err != nil {
		t.Fatal(err)
	}
	return path
}

// FakeSSH returns a program for --rsh that logs in to this machine under any host name but "down".
func FakeSSH(t testing.TB) string { return filepath.Join(Root(t), "internal", "testutil", "fake-ssh") }

// Missing skips the test for want of a peer, or fails it where
// GORUN_TEST_REQUIRE_PEERS is set, as it is in CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("GORUN_TEST_REQUIRE_PEERS") != "" {
		t.Fatalf("%s is missing, and GORUN_TEST_REQUIRE_PEERS is set", what)
	}
	t.Skipf("%s is missing: .ci/install-peers installs it", what)
}

// Program returns the path of a program on PATH, or calls [Missing].
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Peer returns the path of a file in the conda environments below GORUN_PEERS
// (build/peers by default), such as "torch/bin/python", or calls [Missing].
func Peer(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("GORUN_PEERS")
	if dir == "" {
		dir = filepath.Join(Root(t), "build", "peers")
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, path)
	}
	return path
}

// Long reports whether tests run in full, as they do under make test-long, which sets GORUN_TEST_LONG.
func Long() bool { return os.Getenv("GORUN_TEST_LONG") != "" }

// Sampled reports whether to run the case of a cross product that has these indices. Unless tests are [Long],
// that is one case in every n, on diagonals: a value is tried whenever another axis has n values or more.
func Sampled(n int, indices ...int) bool {
	sum := 0
	for _, index := range indices {
		sum += index
	}
	return Long() || sum%n == 0
}

// Rounds returns how many of n random rounds to run: all if tests are [Long], else a quarter,
// or a tenth under the race detector. It is at least 1.
func Rounds(n int) int {
	switch {
	case Long():
		return n
	case Race:
		return (n + 9) / 10
	}
	return (n + 3) / 4
}
