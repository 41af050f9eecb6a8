//go:build cgo

package dlopen_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
)

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o755); err != nil {
		t.Fatal(err)
	}
}

func sharedObject(t *testing.T, flags ...string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lib.so")
	cc := exec.Command("gcc", append([]string{"-shared", "-fPIC", "-xc", "-", "-o", path}, flags...)...)
	cc.Stdin = strings.NewReader("int present(void) { return 1; }")
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// machine returns a search whose every place is below a fresh folder.
func machine(t *testing.T, soname string) (dlopen.Search, string) {
	root := filepath.Join(t.TempDir(), "odd [name]*")
	for name, dir := range map[string]string{"LD_LIBRARY_PATH": "path", "VIRTUAL_ENV": "venv",
		"CONDA_PREFIX": "conda", "HOME": "home", "PATH": "python/bin"} {
		t.Setenv(name, filepath.Join(root, dir))
	}
	write(t, filepath.Join(root, "python/bin/python3"), nil)
	return dlopen.Search{
		Name: "Thing", Variable: "THING_LIBRARY", Sonames: []string{soname}, PipDirs: []string{"thing/lib"},
		Dirs: []string{"relative", filepath.Join(root, "vendor")}, Install: "install it",
	}, root
}

func TestSearchOrder(t *testing.T) {
	object := sharedObject(t)
	places := []string{
		"path", "venv/lib/python3.12/site-packages/thing/lib", "conda/lib/python3.13/site-packages/thing/lib",
		"conda/lib",
		"vendor", "python/lib/python3/dist-packages/thing/lib", "home/.local/lib/python3.11/site-packages/thing/lib",
	}
	for i, best := range places {
		soname := fmt.Sprintf("libthing%d.so", i)
		search, root := machine(t, soname)
		for _, place := range places[i:] {
			write(t, filepath.Join(root, place, soname), object)
		}
		if library, err := search.Open(); err != nil || library.Path != filepath.Join(root, best, soname) {
			t.Errorf("got %+v, %v; want the one in %s", library, err, best)
		}
	}
}

func TestVariableWinsAndThenTheLoadedCopy(t *testing.T) {
	soname := "lib" + rand.Text() + ".so" // a library stays loaded
	object := sharedObject(t, "-Wl,-soname,"+soname)
	search, root := machine(t, soname)
	want := filepath.Join(root, "chosen", soname)
	write(t, want, object)
	write(t, filepath.Join(root, "path", soname), object)
	for _, value := range []string{want, filepath.Dir(want), ""} {
		t.Setenv(search.Variable, value)
		if library, err := search.Open(); err != nil || library.Path != want {
			t.Errorf("with %q: got %+v, %v", value, library, err)
		}
	}
	t.Setenv(search.Variable, want+".old")
	if _, err := search.Open(); err == nil || !strings.Contains(err.Error(), "THING_LIBRARY="+want+".old") {
		t.Errorf("a wrong variable gave %v", err)
	}
}

func TestErrorsKeepTheLoadersWords(t *testing.T) {
	object := sharedObject(t)
	search, root := machine(t, "libbroken.so")
	t.Chdir(root)
	write(t, "libbroken.so", object)
	write(t, "relative/libbroken.so", object)
	_, err := search.Open()
	if status := dlopen.Status(err); !strings.Contains(status.Reason, "libbroken.so: cannot open shared object file") ||
		status.Remedy != "install it, or set THING_LIBRARY to the path of libbroken.so" {
		t.Errorf("with no library but in the working directory: %+v", status)
	}
	write(t, "vendor/libbroken.so", []byte("junk"))
	if _, err := search.Open(); err == nil || !strings.Contains(err.Error(), "vendor/libbroken.so: file too short") {
		t.Errorf("with a broken library: %v", err)
	}
}

func TestBind(t *testing.T) {
	object := sharedObject(t)
	search, root := machine(t, "libbind.so")
	write(t, filepath.Join(root, "vendor/libbind.so"), object)
	library, err := search.Open()
	if err != nil {
		t.Fatal(err)
	}
	var table [5]unsafe.Pointer
	if err := dlopen.Bind(unsafe.Pointer(&table), "- ?absent present", library); err != nil ||
		table[0] != nil || table[1] != nil || table[2] == nil {
		t.Errorf("got %v, %v", table, err)
	}
	if err := dlopen.Bind(unsafe.Pointer(&table), "a b c d e", library); err == nil ||
		!strings.HasSuffix(err.Error(), "libbind.so lacks a, b, c, 2 more") {
		t.Errorf("got %v", err)
	}
}
