// Deadlock has two ranks each receive from the other before they send. Its argument says how:
//
//	blocking   they hang, in the first attempt
//	early      they post the receive, and send once the file "go" exists
//	helped     they block, and another goroutine sends once that file exists
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
)

func main() {
	ctx := context.Background()
	world, err := ccl.Init(ctx)
	must(err)
	defer world.Close()
	peer, in, out := 1-world.Rank(), ccl.Slice([]int32{0}), ccl.Slice([]int32{1})
	sent := make(chan struct{})
	sendLater := func() {
		for _, err := os.Stat("go"); err != nil; _, err = os.Stat("go") {
			time.Sleep(100 * time.Millisecond)
		}
		must(world.Stream(2).Send(out, peer).Wait(ctx))
		close(sent)
	}
	fmt.Println("ready", os.Getenv("GORUN_JOB_ID"), os.Getpid())
	if os.Args[1] == "early" {
		received := world.Stream(1).Recv(in, peer)
		sendLater()
		must(received.Wait(ctx))
		return
	}
	if os.Args[1] == "helped" || os.Getenv("TORCHELASTIC_RESTART_COUNT") != "0" {
		go sendLater()
	}
	must(world.Recv(ctx, in, peer))
	<-sent
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
