package process

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnInheritedDescriptorJustAboveTheGivenFilesSurvives(t *testing.T) {
	given, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 200)
	if err != nil {
		t.Fatal(err)
	}
	stderr := os.NewFile(uintptr(given), "stderr")
	defer stderr.Close()
	inherited, err := unix.FcntlInt(2, unix.F_DUPFD, given+1)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(inherited)
	command := shell(fmt.Sprint("test -e /dev/fd/", inherited))
	command.Files = []*os.File{2: stderr}
	if p, err := Start(command); err != nil || p.Wait().Code() != 0 {
		t.Errorf("the child lacks descriptor %d, or has not started: %v", inherited, err)
	}
}
