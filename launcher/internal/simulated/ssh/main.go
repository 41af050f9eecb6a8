// Ssh stands in for a login, for the gorun that it would start, and for that node's agent and ranks.
// It ignores its arguments and reaches no host. It greets, calls back and starts other nodes with gorun's own code.
//
// Each rank prints "started", exchanges an address with all others as ccl.Init does, prints "joined", and waits.
package main

import (
	"bufio"
	"bytes"
	"log"
	"os"
	"runtime"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/ssh"
	"github.com/gorun-hpc/gorun/launcher/internal/simulated"
)

// addressSize is about that of the card which a rank of the shm backend gives its peers.
const addressSize = 128

func main() {
	runtime.GOMAXPROCS(1) // a thousand of these share one machine
	// Nothing follows the script until it has been answered, so nothing is read ahead.
	for script := bufio.NewScanner(os.Stdin); script.Scan(); {
		if script.Text() == "exit 1" {
			script.Scan() // its closing brace
			break
		}
	}
	stream, err := ssh.OverStdio()
	if err != nil || stream == nil {
		os.Exit(1)
	}
	agent := simulated.Agent{Program: func(r *simulated.Rank) {
		r.Print("started", r.Number)
		if answer := r.Exchange("addresses", bytes.Repeat([]byte{'a'}, addressSize)); answer.Error != nil {
			log.Fatal(answer.Error)
		}
		r.Print("joined", r.Number)
	}}
	agent.Serve(stream)
}
