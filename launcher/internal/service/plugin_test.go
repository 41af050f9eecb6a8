package service_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/shm"
)

const pluginName = "shm"

// TestMain serves shm when this binary is started as a plugin, and leaves its process ID beside the link.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == loader.Prefix+pluginName {
		if err := os.WriteFile(os.Args[0]+".pid", fmt.Append(nil, os.Getpid()), 0o600); err != nil {
			panic(err)
		}
		plugins.Serve(shm.New())
	}
	os.Exit(m.Run())
}

func startPlugin(t *testing.T, m *rankconn.Member) (pid int) {
	t.Helper()
	link := filepath.Join(t.TempDir(), loader.Prefix+pluginName)
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, link)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv(env.VarPluginPath, filepath.Dir(link))
	if _, _, err := proxy.Open(deadline(t), m, pluginName, m.Config()); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(link + ".pid")
	if pid, err = strconv.Atoi(string(text)); err != nil {
		t.Fatal(err)
	}
	return pid
}

func TestPluginEndsWhenItsRankLeaves(t *testing.T) {
	owner := join(t, twoNodes(t), 1)
	pid := startPlugin(t, owner)
	if err := owner.Client.Close(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the plugin gone", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestPluginsDeathIsNamedOnOtherNodes(t *testing.T) {
	j := twoNodes(t)
	other, pid := join(t, j, 0).Watch(0, nil), startPlugin(t, join(t, j, 1))
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the abort", func() bool { return other.Aborted() != nil })
	wantFailure(t, other.Aborted(), 1, fmt.Sprintf("its shm plugin (pid %d)", pid))
}
