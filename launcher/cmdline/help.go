package cmdline

import (
	"fmt"
	"slices"
	"strings"
)

// Subcommand is a first word that starts no job.
type Subcommand struct {
	Name, Summary string
	// Words are the flags and second words that may follow it.
	Words []string
}

const (
	summary  = "start one process per device, on one machine or many"
	synopsis = "gorun [flags] PROGRAM [ARGS...] [: -np N [flags] PROGRAM [ARGS...]]..."
	overview = "Flags end at the program's name, and take one dash or two. A .py program runs under Python. " +
		"The flags of torchrun, mpirun and mpiexec work too, or are refused by name. Durations are seconds, " +
		"or like 1m30s."
	exitCodes = "0, or the code of the first rank to fail, or 128 plus its signal; " +
		"2 usage, 124 time-out, 125 gorun's own failure, 126 not executable, 127 not found."
)

var examples = [][2]string{
	{"gorun -np 8 ./program", "eight ranks on this machine"},
	{"gorun train.py --epochs 3", "one rank a GPU"},
	{"gorun -H a:4,b:4 ./program", "two hosts, through ssh"},
}

// flagsOf returns the flags that --help lists under a heading.
func flagsOf(topic string) []flag {
	return slices.DeleteFunc(newParser().flags, func(f flag) bool { return f.topic != topic })
}

// usage is the flag's name, its one-letter name if it has one, and its values.
func (f *flag) usage() string {
	names := strings.Fields(f.names)
	usage := names[0]
	if len(names) > 1 && len(names[1]) == len("-n") {
		usage += ", " + names[1]
	} else if len(usage) == len("-H") && len(names) > 1 && strings.HasPrefix(names[1], "--") {
		usage += ", " + names[1]
	}
	return strings.TrimSpace(usage + " " + f.args)
}

// Help returns the text of --help.
func Help(subcommands []Subcommand) string {
	const column, width = 30, 100
	var b strings.Builder
	item := func(term, text string) {
		if term = "  " + term; len(term)+2 > column {
			fmt.Fprintln(&b, term)
			term = ""
		}
		for _, line := range wrap(text, width-column) {
			fmt.Fprintf(&b, "%-*s%s\n", column, term, line)
			term = ""
		}
	}
	fmt.Fprintf(&b, "gorun: %s\n\nUsage: %s\n       gorun SUBCOMMAND [--help]\n\n", summary, synopsis)
	for _, example := range examples {
		item(example[0], example[1])
	}
	fmt.Fprintf(&b, "\n%s\n", strings.Join(wrap(overview, width), "\n"))
	for _, topic := range topics {
		fmt.Fprintf(&b, "\n%s:\n", topic)
		for _, f := range flagsOf(topic) {
			item(f.usage(), f.help)
		}
	}
	b.WriteString("\nSubcommands:\n")
	for _, command := range subcommands {
		item(command.Name, command.Summary)
	}
	fmt.Fprintf(&b, "\n%s\n", strings.Join(wrap("Exit code: "+exitCodes, width), "\n"))
	return b.String()
}

func wrap(text string, width int) []string {
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case len(*last)+1+len(word) <= width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}

// Manual returns the man page, in roff.
func Manual(version string, subcommands []Subcommand) string {
	var b strings.Builder
	escape := func(text string) string {
		return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`).Replace(text)
	}
	section := func(title string, paragraphs ...string) {
		fmt.Fprintf(&b, ".SH %q\n", title)
		for i, paragraph := range paragraphs {
			if i > 0 {
				b.WriteString(".PP\n")
			}
			fmt.Fprintln(&b, escape(paragraph))
		}
	}
	item := func(term, text string) { fmt.Fprintf(&b, ".TP\n\\fB%s\\fR\n%s\n", escape(term), escape(text)) }

	fmt.Fprintf(&b, ".TH GORUN 1 \"\" %q\n.ad l\n.nh\n.SH NAME\ngorun \\- %s\n", "gorun "+version, summary)
	section("SYNOPSIS", synopsis, "gorun SUBCOMMAND [--help]")
	section("DESCRIPTION", overview,
		"Called torchrun, or with a flag that places ranks as only torchrun does, "+
			"gorun gives ranks torchrun's variables. "+
			"Called mpirun or mpiexec, it gives them MPI's. Otherwise they get both.")
	section("OPTIONS")
	for _, topic := range topics {
		fmt.Fprintf(&b, ".SS %q\n", topic)
		for _, f := range flagsOf(topic) {
			item(f.usage(), f.help)
		}
	}
	section("SUBCOMMANDS")
	for _, command := range subcommands {
		item(command.Name, command.Summary)
	}
	section("ENVIRONMENT")
	item("GORUN_RANK, GORUN_SIZE", "set for each rank: its number, from 0, and the number of ranks")
	item("GORUN_LOCAL_RANK, GORUN_LOCAL_SIZE", "the same within its node")
	item("GORUN_NODE_RANK, GORUN_JOB_ID, GORUN_DEVICE", "its node's number, its job, and the index of its device or -1")
	item("GORUN_PLUGIN_PATH", "further folders that hold plugins")
	item("PET_*", "defaults for torchrun's flags, such as PET_NPROC_PER_NODE")
	item("PYTHON_EXEC", "the interpreter for Python programs")
	section("EXIT STATUS", exitCodes)
	section("EXAMPLES")
	for _, example := range examples {
		item(example[0], example[1])
	}
	section("SEE ALSO", "The pages in share/doc/gorun, below the folder in which gorun is installed.")
	return b.String()
}
