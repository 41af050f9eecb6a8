// Package cmdline reads a job's command line, in gorun's, torchrun's, Open MPI's
// and Hydra's words, and describes it in help, a man page and shell completion.
//
// It scans the flags itself, because no flag library takes what the peers do:
// flags with two values, abbreviations, and further programs after a colon.
package cmdline

import (
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// Invocation is how gorun was started.
type Invocation struct {
	// Args begins with the name under which it was called.
	Args    []string
	Environ []string
	Dir     string
	Host    string
}

// Errors with which [Parse] asks for something other than a job.
var (
	ErrHelp    = errors.New("help was asked for")
	ErrVersion = errors.New("the version was asked for")
)

// CompletionRequest is [Parse]'s error for --print-completion.
type CompletionRequest struct{ Shell string }

func (r CompletionRequest) Error() string { return "completion for " + r.Shell + " was asked for" }

type parser struct {
	// flags fill this parser's fields, and byKey finds them by the key of any name.
	flags []flag
	byKey map[string]*flag

	spec job.Spec
	// named is the style that the command's name gives, if any.
	named            job.Style
	placedAsTorchrun bool
	dialect          dialect

	// source is what is being applied, and decisions holds what each setting was given so far.
	source    source
	decisions map[any]decision
	// typed holds the flags that were given.
	typed map[*flag]bool

	// common holds what was said for all programs, and current what was said for the next one.
	common, current *section
	// finished holds what was said for each of spec.Programs.
	finished []*section
	// firstLayout is the layout as of the first program.
	firstLayout job.Layout

	noPython, runPath, module bool
	defaultHostFile, appFile  string
	inAppFile                 bool
	// launcher is Hydra's -launcher, and prefix Open MPI's --prefix.
	launcher string
	prefix   job.Text
	// cpusPerTask is srun's. srunSign is the first flag that only srun has, and ambiguous the first of srunMeanings.
	cpusPerTask         int
	srunSign, ambiguous string
}

// section is the flags that may differ between a job's programs.
type section struct {
	job.Program
	hosts []string
}

// scope returns where such a flag applies: to every program before the first -np, else to the next one.
func (p *parser) scope() *section {
	if len(p.spec.Programs) == 0 && p.current.Ranks == 0 && !p.inAppFile {
		return p.common
	}
	return p.current
}

func newParser() *parser {
	p := &parser{
		spec: job.Defaults(), common: &section{}, current: &section{},
		byKey: map[string]*flag{}, decisions: map[any]decision{}, typed: map[*flag]bool{},
	}
	p.flags = slices.Concat(p.ownFlags(), p.torchrunFlags(), p.mpiFlags(), p.exactFlags(), p.srunFlags())
	for i := range p.flags {
		for name := range strings.FieldsSeq(p.flags[i].names) {
			p.byKey[key(name)] = &p.flags[i]
		}
	}
	return p
}

// Parse returns the job that an invocation describes. Mistakes carry [job.ExitUsage].
// Its only I/O is to read the file of programs that --app names.
func Parse(in Invocation) (job.Spec, error) { return newParser().parse(in) }

func (p *parser) parse(in Invocation) (job.Spec, error) {
	p.named, p.dialect.byName = StyleOfName(in.Args[0]), dialectOfName(in.Args[0])
	p.spec.Environ, p.spec.Dir, p.spec.Origin = in.Environ, job.Text(in.Dir), in.Host
	if err := p.readVariables(); err != nil {
		return job.Spec{}, err
	}
	if err := p.readPrograms(in.Args[1:]); err != nil {
		return job.Spec{}, err
	}
	err := p.finish()
	return p.spec, err
}

// readPrograms reads a command line, or a line of a file of programs.
func (p *parser) readPrograms(words []string) error {
	for more := true; more; {
		command, err := p.readFlags(words)
		if err != nil {
			return err
		}
		if p.appFile != "" && !p.inAppFile {
			if len(command) > 0 {
				return job.Usagef("%s cannot follow a file of programs: put it in the file", command[0])
			}
			return p.readAppFile()
		}
		if len(p.spec.Programs) == 0 {
			if err := p.readMPIVariables(); err != nil {
				return err
			}
		}
		command, words, more = p.cutProgram(command)
		if err := p.addProgram(command); err != nil {
			return err
		}
	}
	return nil
}

// StyleOfName returns the style that a command's name gives, or "". It also knows names such as mpirun.openmpi.
func StyleOfName(path string) job.Style {
	switch name, _, _ := strings.Cut(filepath.Base(path), "."); name {
	case "torchrun":
		return job.StyleTorchrun
	case "mpirun", "mpiexec":
		return job.StyleMpirun
	}
	return ""
}

// style may change until all the flags are read.
func (p *parser) style() job.Style {
	switch {
	case p.named != "":
		return p.named
	case p.placedAsTorchrun && !p.namesHosts():
		return job.StyleTorchrun
	}
	return job.StyleGorun
}

func (p *parser) namesHosts() bool {
	return p.typed[p.flagNamed("-H")] || p.typed[p.flagNamed("--hostfile")] || p.spec.Nodes.RankFile != ""
}

// readFlags applies the flags at the start of words, and returns what follows them.
func (p *parser) readFlags(words []string) ([]string, error) {
	for len(words) > 0 && len(words[0]) > 1 && words[0][0] == '-' {
		word := words[0]
		if words = words[1:]; word == "--" {
			break
		}
		name, values := p.splitFlag(word)
		f, err := p.findFlag(name)
		if err != nil {
			return nil, err
		}
		if f.refused {
			return nil, job.Usagef("%s is %w", name, p.apply(f, nil))
		}
		if f.takesPair && len(values) == 0 && len(words) > 0 && strings.Contains(words[0], "=") {
			values, words = strings.SplitN(words[0], "=", 2), words[1:] // Hydra also takes -genv NAME=VALUE
		}
		missing := max(f.set.arity-len(values), 0)
		if missing > len(words) || missing > 0 && p.isLongFlag(words[0]) && !f.takesFlags {
			return nil, job.Usagef("%s needs %s", name, f.args)
		}
		values, words = append(values, words[:missing]...), words[missing:]
		p.source = source{name, strings.Join(append([]string{name}, shown(values)...), " "), byFlag}
		if f.set.arity == 0 {
			p.source.text = word
		}
		p.typed[f] = true
		p.dialect.note(f, name)
		if err := p.noteSrun(f, name, values); err != nil {
			return nil, err
		}
		if err := p.applyText(f, values); isRequest(err) {
			return nil, err
		} else if err != nil {
			return nil, job.Usagef("%s: %w%s", p.source.text, err, srunHint(name))
		}
	}
	return words, nil
}

// splitFlag takes the value from --name=value, and from a short flag with a number, such as -np4.
func (p *parser) splitFlag(word string) (name string, values []string) {
	if name, value, found := strings.Cut(word, "="); found {
		return name, []string{value}
	}
	name = strings.TrimRight(word, "0123456789")
	if f := p.flagNamed(name); name != word && len(name) <= len("-ppn") && f != nil && f.set.arity == 1 {
		return name, []string{word[len(name):]}
	}
	return word, nil
}

// isLongFlag catches a value that was left out, as an empty shell variable is.
func (p *parser) isLongFlag(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	return len(name) > 2 && name[0] == '-' && p.flagNamed(name) != nil
}

// applyText lets a switch have a value, which says whether it is on.
func (p *parser) applyText(f *flag, values []string) error {
	if f.set.arity > 0 || f.refused {
		return p.apply(f, values)
	}
	on := true
	if len(values) > 0 {
		var err error
		if on, err = strconv.ParseBool(values[0]); err != nil {
			return errors.New("a switch takes no value other than 0, 1, true or false")
		}
	}
	if earlier := p.decisions[f]; !on && earlier.value == true && earlier.precedence < p.source.precedence {
		return errors.New("it conflicts with " + earlier.text + ": unset the variable")
	}
	if takesEffect, err := p.decide(f, on); !takesEffect || !on {
		return err
	}
	return p.apply(f, nil)
}

func isRequest(err error) bool {
	_, completion := errors.AsType[CompletionRequest](err)
	return completion || errors.Is(err, ErrHelp) || errors.Is(err, ErrVersion)
}

// shown returns values as a message quotes them.
func shown(values []string) []string {
	const longest = 100
	texts := make([]string, len(values))
	for i, value := range values {
		if before, _, found := strings.Cut(value, "password="); found {
			value = before + "password=..."
		}
		if len(value) > longest {
			value = value[:longest] + "..."
		}
		if texts[i] = strconv.Quote(value); value != "" && texts[i] == `"`+value+`"` && !strings.Contains(value, " ") {
			texts[i] = value
		}
	}
	return texts
}

// cutProgram ends a command at the colon that starts the next one. To mpirun
// that is any colon, to torchrun none, and to gorun one before -np.
func (p *parser) cutProgram(words []string) (command, rest []string, more bool) {
	style := p.style()
	for i, word := range words {
		if word != ":" || p.spec.Map != nil {
			continue
		}
		if p.inAppFile || style == job.StyleMpirun || style == job.StyleGorun && p.givesCount(words[i+1:]) {
			return words[:i], words[i+1:], true
		}
	}
	return words, nil, false
}

// givesCount reports whether words begin with -np in any spelling, or with a program's
// own flags and then that. Other flags may well be the last program's arguments.
func (p *parser) givesCount(words []string) bool {
	for len(words) > 0 && len(words[0]) > 1 && words[0][0] == '-' {
		name, values := p.splitFlag(words[0])
		f := p.flagNamed(name)
		switch {
		case key(name) == "np" || key(name) == "n" || key(name) == "ntasks":
			return true
		case f == nil || !f.perProgram || key(name) == "f": // as in cut -d : -f 1
			return false
		}
		words = words[min(1+max(f.set.arity-len(values), 0), len(words)):]
	}
	return false
}

func (p *parser) addProgram(command []string) error {
	switch {
	case len(command) == 0 && p.inAppFile:
		return job.Usagef("no program follows the flags: put each program on one line with its flags")
	case len(command) == 0 && len(p.spec.Programs) > 0:
		return job.Usagef("no program follows the colon")
	case len(command) == 0:
		return job.Usagef("no program to run: write gorun [flags] PROGRAM [ARGS...], or see gorun --help")
	case p.module && p.noPython:
		return job.Usagef("-m runs a Python module, so it cannot go with --no-python")
	case p.module && p.runPath:
		return job.Usagef("-m runs a Python module, so it cannot go with --run-path")
	}
	if len(p.spec.Programs) == 0 {
		p.firstLayout = p.spec.Layout
	} else if !reflect.DeepEqual(p.firstLayout, p.spec.Layout) {
		return job.Usagef("%s cannot have a mapping or binding of its own: give -N, --map-by and --bind-to once, "+
			"before the first program", command[0])
	}
	program := p.current.Program
	program.Args = command
	switch {
	case p.runPath:
		program.Kind = job.KindScript
	case p.module:
		program.Kind = job.KindModule
	case p.noPython:
		program.Kind = job.KindDirect
	}
	p.spec.Programs, p.finished = append(p.spec.Programs, program), append(p.finished, p.current)
	p.current, p.module, p.noPython, p.runPath = &section{}, false, false, false
	return nil
}
