package job

// StdinShared is the [Output.Stdin] with which the ranks of each gorun share its input, as under torchrun.
const StdinShared = -2

// Reads reports whether a rank gets gorun's input.
func (o *Output) Reads(rank int) bool { return o.Stdin == rank || o.Stdin == StdinShared }
