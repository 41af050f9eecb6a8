//go:build !amd64

package intranode

import "unsafe"

func claim(unsafe.Pointer, int) {}

func fetch(unsafe.Pointer, int) {}

func pause() {}

func move(dst, src []byte) int { return copy(dst, src) }
