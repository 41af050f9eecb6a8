// Command gorun-etcd is gorun's client for etcd. gorun starts it for --rdzv-backend etcd; see package etcdproc.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
)

func main() {
	// Schedulers signal every process, and gorun needs this one to hand the job over.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	stdin, _ := os.Stdin.Stat()
	if stdin == nil || stdin.Mode()&os.ModeSocket == 0 {
		fmt.Fprintln(os.Stderr, etcdproc.Program, "is started by gorun itself, for --rdzv-backend etcd")
		os.Exit(2)
	}
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var s session
	for err := requests.Decode(&s.config); err == nil; {
		var request etcdproc.Request
		if err = requests.Decode(&request); err == nil {
			err = replies.Encode(s.answer(request))
		}
	}
}
