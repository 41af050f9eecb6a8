package agentapi

import "github.com/gorun-hpc/gorun/internal/agentapi/wire"

// TypeAttach reaches the input and output of a rank on any node, and gets Attached. The job keeps nothing for the
// caller between two requests, and so never waits for one.
const TypeAttach wire.Message[Attach] = "attach"

// Attach gives a rank input, interrupts it, or else waits briefly for its output.
type Attach struct {
	Rank      int
	Input     []byte `json:",omitempty"`
	Interrupt bool   `json:",omitempty"`
	// From is the offset of the first byte of output that is wanted.
	From int64
}

// Attached answers an Attach.
type Attached struct {
	// Host is the rank's, and Reads says that it takes input.
	Host  string
	Reads bool
	// Taken is how much of the input there was room for.
	Taken int
	// Output begins at the offset From, which is later than the one asked for if the bytes between are gone.
	Output []byte `json:",omitempty"`
	From   int64
	// Ended says how the rank ended, once there is no more output.
	Ended string `json:",omitempty"`
}
