// Package bindings_test runs the C library and the Python wheel under gorun.
package bindings_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

// run returns a command's output. It runs outside the repository.
func run(t *testing.T, environ []string, args ...string) string {
	t.Helper()
	return testutil.Command{Env: environ}.Run(t, args...).Want(0).Output()
}

func TestCProgramsOnEachKindOfBackend(t *testing.T) {
	gorun := testutil.GorunPath(t)
	program, example := testutil.Make(t, "build/bindings/interface"), testutil.Make(t, "bin/examples/allreduce-c")
	outside := []string{"GORUN_PLUGIN_PATH=" + filepath.Dir(testutil.Make(t, "bin/examples/gorun-plugin-toy"))}
	for _, c := range []struct {
		backend, placement string
		environ            []string
	}{
		{"shm", "rank", nil},
		{"nccl", "rank", fakevendor.Environ(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 3})},
		{"toy", "plugin", outside},
		{"toy", "rank", append(outside, "LD_LIBRARY_PATH="+filepath.Dir(testutil.Make(t, "build/toy/libgorun.so")))},
	} {
		launch := []string{gorun, "-np", "3", "--backend", c.backend}
		output := run(t, c.environ, append(launch, program)...)
		if strings.Count(output, "ok: "+c.backend+" in "+c.placement) != 3 {
			t.Errorf("on %s:\n%s", c.backend, output)
		}
		if output := run(t, c.environ, append(launch, example)...); strings.Count(output, "is right") != 3 {
			t.Errorf("the example on %s:\n%s", c.backend, output)
		}
	}
}

func TestDevicePointersOfTwoWorldsInPluginsDiffer(t *testing.T) {
	environ := []string{"GORUN_PLUGIN_PATH=" + filepath.Dir(testutil.Make(t, "bin/examples/gorun-plugin-toy"))}
	gorun, program := testutil.Make(t, "bin/gorun"), testutil.Make(t, "build/bindings/worlds")
	if output := run(t, environ, gorun, "-np", "1", "--backend", "toy", program); output != "10\n11\n" {
		t.Errorf("the worlds read back:\n%s", output)
	}
}

func TestTheLibraryExportsTheHeaderAndNoMore(t *testing.T) {
	library, err := elf.Open(testutil.Make(t, "lib/libgorun.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	symbols, _ := library.DynamicSymbols()
	header, _ := os.ReadFile(testutil.Make(t, "include/gorun.h"))
	var exported, declared []string
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			exported = append(exported, symbol.Name)
		}
	}
	for _, match := range regexp.MustCompile(`(gorun[A-Z]\w*)\(`).FindAllSubmatch(header, -1) {
		declared = append(declared, string(match[1]))
	}
	slices.Sort(exported)
	if slices.Sort(declared); len(declared) == 0 || !slices.Equal(exported, declared) {
		t.Errorf("exported: %v\ndeclared: %v", exported, declared)
	}
}

func TestTheLibraryLeavesSignalsToTheProgram(t *testing.T) {
	packages := run(t, nil, "go", "list", "-C", testutil.Root(t), "-deps", "./bindings/libgorun")
	if strings.Contains(packages, "os/signal\n") {
		t.Error("libgorun imports os/signal")
	}
}

func TestPkgConfigBuildsTheExampleAsCPlusPlus(t *testing.T) {
	environ := []string{"PKG_CONFIG_PATH=" + filepath.Dir(testutil.Make(t, "lib/pkgconfig/gorun.pc"))}
	testutil.Make(t, "bin/examples/allreduce-c")
	flags := strings.Fields(run(t, environ, testutil.Program(t, "pkg-config"), "--cflags", "--libs", "gorun"))
	program := filepath.Join(t.TempDir(), "allreduce")
	source := filepath.Join(testutil.Root(t), "examples/c/allreduce.c")
	compile := []string{testutil.Program(t, "g++"), "-Wall", "-Wextra", "-Werror", "-pedantic", source, "-o", program}
	run(t, nil, append(compile, flags...)...)
	if output := run(t, nil, program); !strings.Contains(output, "rank 0 of 1") {
		t.Errorf("outside a launcher it printed:\n%s", output)
	}
}
