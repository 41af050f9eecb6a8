package main

// #include <unistd.h>
// void stay(void) { for (;;) pause(); } // stay
import "C"

func init() {
	ways["cgo"] = func() {
		C.stay() // cgo
	}
}
