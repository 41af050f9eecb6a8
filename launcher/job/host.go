package job

// Host is a machine that a job may use.
type Host struct {
	Name string
	// Slots is how many ranks it takes, or 0 if its source does not say.
	Slots int
	// MaxSlots is a limit that oversubscription may not pass, or 0.
	MaxSlots int
	// User and Port are for ssh, if the host file gives them.
	User string
	Port int
	// Mentions are its places in a host list or file, if it comes from one.
	Mentions []Mention
}

// Mention is an entry of a host list, or several in a row that name one host.
type Mention struct {
	// Position orders the entries of the list.
	Position int
	// Slots is 0 for a lone name that states none.
	Slots int
	// Repeats counts the entries after the first.
	Repeats int
}
