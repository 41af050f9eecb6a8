package hub

import "os"

type mpiState struct{}

func (n *Node) wireMPI(int) ([]string, []*os.File, error) { return nil, nil, nil }
func (n *Node) mpiRankExited(int, string)                 {}
func (n *Node) closeMPI()                                 {}
