package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
)

const (
	rankCommand = "rank"
	stepTime    = 100 * time.Millisecond
	// The ranks end once finishFile exists. doubledFile tells of a rank that met one of another attempt.
	finishFile, doubledFile = "finish", "doubled"
)

// padding makes the ranks soon need another block of a disk.
var padding = strings.Repeat("x", 1000)

// record is the first line of a rank's file. Each step then adds a byte, after it has printed its line.
type record struct {
	// Attempt is the job's ID and the attempt's number.
	Attempt         string
	Rank, Size, PID int
	Host            string
	Started         time.Time

	steps int
}

// runRank prints a numbered line in each step. A daemon that it starts must not outlive the attempt.
func runRank(traits []string) {
	if slices.Contains(traits, "stubborn") {
		signal.Ignore(syscall.SIGTERM)
	}
	place := check(env.Read(os.Getenv))
	r := record{
		Attempt: strings.TrimSuffix(filepath.Base(place.Socket), filepath.Ext(place.Socket)),
		Rank:    place.Rank, Size: place.Size, PID: os.Getpid(), Host: check(os.Hostname()), Started: time.Now(),
	}
	daemon := exec.Command("sleep", "3600")
	daemon.ExtraFiles, daemon.SysProcAttr = []*os.File{claimAttempt(r)}, &syscall.SysProcAttr{Setsid: true}
	check(0, daemon.Start())
	progress := check(os.Create(fmt.Sprintf("rank.%s.%d", r.Attempt, r.Rank)))
	check(0, json.NewEncoder(progress).Encode(r))

	ctx := context.Background()
	var world *ccl.Comm
	if slices.Contains(traits, "collective") {
		world = check(ccl.Init(ctx))
	}
	checkpoint, saved := check(os.Create(filepath.Join(scratchDisk, progress.Name()))), false
	for step := 1; ; step++ {
		fmt.Println(r.Attempt, r.Rank, step, padding)
		check(progress.WriteString("."))
		// A disk that was full from the start fails no rank, so that gorun is seen to restart on one.
		_, err := checkpoint.WriteString(padding)
		if saved {
			check(0, err)
		}
		saved = err == nil
		finished := []int32{0}
		if exists(finishFile) {
			finished[0] = 1
		}
		if world != nil {
			check(0, world.AllReduce(ctx, ccl.Slice(finished), ccl.Slice(finished), ccl.Max))
		}
		if finished[0] == 1 {
			os.Exit(0)
		}
		time.Sleep(stepTime)
	}
}

// claimAttempt locks the attempt's file for as long as any process has it open, and looks for locks on the others.
func claimAttempt(r record) *os.File {
	own := check(os.OpenFile("attempt."+r.Attempt, os.O_RDWR|os.O_CREATE, 0o600))
	check(0, unix.FcntlFlock(own.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))
	for _, name := range check(filepath.Glob("attempt.*")) {
		other, lock := check(os.Open(name)), unix.Flock_t{Type: unix.F_WRLCK}
		check(0, unix.FcntlFlock(other.Fd(), unix.F_OFD_GETLK, &lock))
		if name != own.Name() && lock.Type != unix.F_UNLCK {
			check(0, os.WriteFile(doubledFile, fmt.Appendf(nil, "%+v started beside %s", r, name), 0o600))
		}
		check(0, other.Close())
	}
	return own
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
