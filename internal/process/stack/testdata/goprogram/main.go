// Command goprogram prints "ready", and then waits in the way that its argument names.
// A line's comment is how tests find it.
package main

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

var ways = map[string]func(){
	"lock": func() {
		var lock sync.Mutex
		lock.Lock()
		lock.Lock() // lock
	},
	"read": func() {
		var ends [2]int
		_ = syscall.Pipe(ends[:])
		_, _ = syscall.Read(ends[0], make([]byte, 1)) // read
	},
	"clock": func() {
		for start := time.Now(); time.Since(start) < time.Hour; { // clock
		}
	},
}

func inlined(how string) {
	ways[how]() // inlined
}

func main() {
	go func() {
		time.Sleep(time.Hour) // worker
	}()
	fmt.Println("ready", os.Getpid())
	inlined(os.Args[1]) // main
}
