// Command embedder is a program of another module that runs jobs, and prints what became of its own state.
// Its arguments are a gorun executable and a stand-in for ssh.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"unsafe"

	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	syscall.Umask(0o027)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	brief, lasting := exec.Command("sh", "-c", "exit 5"), exec.Command("sleep", "600")
	check(errors.Join(brief.Start(), lasting.Start()))

	spec, err := cmdline.Parse(cmdline.Invocation{Environ: os.Environ(), Args: []string{
		"gorun", "--rsh", os.Args[2], "-H", "a,b", "--stdin", "1",
		"sh", "-c", `[ $RANK = 0 ] && exec sleep 600; umask; read code; exit $code`,
	}})
	check(err)
	input, feed := io.Pipe()
	output, sink := io.Pipe()
	running, err := (&launcher.Job{Spec: spec, Gorun: os.Args[1], Stdin: input,
		Stdout: sink}).Start(context.Background())
	check(err)
	line, err := bufio.NewReader(output).ReadString('\n')
	check(err)
	fmt.Print("the rank's umask: ", line)

	check(syscall.Kill(os.Getpid(), syscall.SIGTERM))
	fmt.Println("own signal:", <-terminated)
	fmt.Fprintln(feed, 9)
	result, err := running.Wait()
	failure, _ := errors.AsType[*launcher.ExitError](err)
	fmt.Println("job:", failure.Code, failure.Rank, failure.Host, result.Ranks[0].Outcome)

	// A job whose keeper is killed is the one after which the gorun command kills its children.
	orphaned := launcher.Command(1, "sh", "-c", `read -r _ _ _ keeper _ </proc/$PPID/stat; kill -9 $keeper`)
	orphaned.Gorun = os.Args[1]
	_, _ = orphaned.Run(context.Background())

	check(lasting.Process.Signal(syscall.SIGHUP))
	fmt.Println("own children:", brief.Wait(), "and", lasting.Wait())
	const getSubreaper = 37
	var subreaper int32
	_, _, _ = syscall.Syscall(syscall.SYS_PRCTL, getSubreaper, uintptr(unsafe.Pointer(&subreaper)), 0)
	fmt.Printf("subreaper: %d, umask: %o\n", subreaper, syscall.Umask(0))

	// Nobody has caught this signal, so it ends the program.
	check(syscall.Kill(os.Getpid(), syscall.SIGHUP))
	check(exec.Command("sleep", "20").Run())
}
