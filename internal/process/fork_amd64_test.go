package process

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// eachWay runs test as on a kernel with clone3, and as on one without.
func eachWay(t *testing.T, test func()) {
	t.Helper()
	defer cloneRefused.Store(false)
	for _, refused := range []bool{false, true} {
		cloneRefused.Store(refused)
		test()
	}
}

func TestBothWaysToForkGiveTheSameChild(t *testing.T) {
	const script = `pwd; echo "$X"; ls /proc/$$/fd; readlink /proc/$$/fd/0; ulimit -Sn; grep '^Sig[BIC]' /proc/self/status
		[ "$(cut -d' ' -f6 /proc/$$/stat)" = $$ ] && echo leads its session`
	var seen []string
	eachWay(t, func() {
		c := shell(script)
		c.Dir, c.Env = "/usr", []string{"X=a b", "PATH=" + os.Getenv("PATH")}
		_, out := startWithOutput(t, c)
		text, _ := io.ReadAll(out)
		seen = append(seen, string(text))
	})
	if seen[0] != seen[1] || seen[0] == "" {
		t.Errorf("got\n%s\nand from package syscall\n%s", seen[0], seen[1])
	}
}

func TestBothWaysToForkGiveTheSameErrors(t *testing.T) {
	noProgram := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(noProgram, []byte("text"), 0o755); err != nil {
		t.Fatal(err)
	}
	for want, c := range map[syscall.Errno]Command{
		syscall.ENOENT:  {Path: "/bin/sh", Dir: "/no/such/folder"},
		syscall.EACCES:  {Path: "/etc/passwd"},
		syscall.ENOEXEC: {Path: noProgram},
		syscall.EINVAL:  {Path: "/bin/sh", Args: []string{"a\x00b"}},
	} {
		eachWay(t, func() {
			if _, err := Start(c); !errors.Is(err, want) {
				t.Errorf("%+v: got %v, want %v", c, err, want)
			}
		})
	}
}

func TestDescriptorsThatChangePlacesAreLeftToPackageSyscall(t *testing.T) {
	const none = ^uintptr(0)
	for _, c := range []struct {
		files   []uintptr
		inOrder bool
	}{
		{[]uintptr{0, 7, 7}, true},
		{[]uintptr{9, 3, 3, 4}, true},
		{[]uintptr{9, 9, 9, none, 3}, true},
		{[]uintptr{0, 2, 1}, false},
		{[]uintptr{9, 9, 9, 8, 3}, false},
	} {
		if _, inOrder := descriptorCalls(c.files); inOrder != c.inOrder {
			t.Errorf("%v: got %v", c.files, inOrder)
		}
	}
}
