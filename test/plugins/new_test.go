package plugins_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestANewPluginBuildsAndPassesTheCheck(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source, module := filepath.Join(dir, `gorun's "source" => here`), filepath.Join(dir, "3d-npu")
	if err := os.Symlink(testutil.Root(t), source); err != nil {
		t.Fatal(err)
	}
	testutil.Command{Dir: dir}.Gorun(t, "plugin", "new", "--source", source, "3d-npu").
		Want(0, `cd 3d-npu\n +go build\n +gorun plugin check ./gorun-plugin-3d-npu\n`)
	inModule := testutil.Command{Dir: module, Env: []string{"CGO_ENABLED=0"}}
	inModule.Run(t, "go", "build", "-ldflags=-s -w").Want(0)
	inModule.Run(t, "go", "list", "-test", "-deps", "./device").Want(0, `gorun-plugin-3d-npu/device_test`)
	// The example itself goes through every check.
	gorun(t, nil, "plugin", "check", "--only", "allreduce|exit", filepath.Join(module, "gorun-plugin-3d-npu")).
		Want(0, `3 x 3d-npu 1`, `3 passed, 0 failed`)
}

func TestNewOverwritesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mine := filepath.Join(dir, "main.go")
	if err := os.WriteFile(mine, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	gorun(t, nil, "plugin", "new", "acme", dir).Want(1, `already holds main.go: name a new or empty folder`)
	gorun(t, nil, "plugin", "new", "acme", mine).Want(1, `not a directory`)
	entries, _ := os.ReadDir(dir)
	if text, _ := os.ReadFile(mine); string(text) != "mine" || len(entries) != 1 {
		t.Errorf("the folder holds %v, and main.go %q", entries, text)
	}
}

func TestNewRefusesBadInput(t *testing.T) {
	t.Parallel()
	in := testutil.Command{Dir: t.TempDir()}
	in.Gorun(t, "plugin", "new").Want(2, `takes a name`)
	in.Gorun(t, "plugin", "new", "acme", "--kit").Want(2, `after its flags`)
	in.Gorun(t, "plugin", "new", "../acme").Want(2, `cannot name a backend`)
	in.Gorun(t, "plugin", "new", "nccl").Want(2, `gorun itself uses the name nccl`)
	in.Gorun(t, "plugin", "new", "--source", ".", "acme").Want(2, `want the folder that holds gorun's`)
}
