//go:build !amd64

package node

func claim(*byte) {}

func move(dst, src []byte) int { return copy(dst, src) }
