//go:build !amd64

package reduce

// runVector leaves every element to the plain code.
func (k *Kernel) runVector(dsts, srcs [][]byte, count int) int { return 0 }
