package cmdline

import (
	"slices"
	"strings"
)

var shells = []string{"bash", "zsh", "fish"}

// CompleteCommand is the hidden subcommand through which the scripts call [Complete].
const CompleteCommand = "complete-words"

// Script returns the completion script for a shell. Where gorun has no
// candidate, the shell completes file names.
func (r CompletionRequest) Script() string {
	switch r.Shell {
	case "zsh":
		return `#compdef gorun
_gorun() {
	local -a found
	found=(${(f)"$(gorun ` + CompleteCommand + ` "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( ${#found} )); then compadd -- "${found[@]}"; else _files; fi
}
if [[ ${funcstack[1]} == _gorun ]]; then _gorun "$@"; else compdef _gorun gorun; fi
`
	case "fish":
		return `function __gorun_complete
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	gorun ` + CompleteCommand + ` $words[2..] "$current" 2>/dev/null
end
complete -c gorun -a '(__gorun_complete)'
`
	}
	return `_gorun() {
	mapfile -t COMPREPLY < <("$1" ` + CompleteCommand + ` "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _gorun gorun
`
}

// Complete returns the candidates for the last of the words that follow "gorun".
func Complete(words []string, subcommands []Subcommand, backends []string) []string {
	if len(words) == 0 {
		return nil
	}
	before, last := words[:len(words)-1], words[len(words)-1]
	if last == "=" {
		before, last = words, ""
	}
	return slices.DeleteFunc(candidates(before, last, subcommands, backends), func(c string) bool {
		return !strings.HasPrefix(c, last)
	})
}

func candidates(before []string, last string, subcommands []Subcommand, backends []string) []string {
	p := newParser()
	var found []string
	for _, command := range subcommands {
		if len(before) > 0 && before[0] == command.Name {
			return slices.Clone(command.Words)
		} else if len(before) == 0 && last != "" {
			found = append(found, command.Name)
		}
	}
	// bash makes words of = and :, so a value may be spread over several.
	joins := func(word string) bool { return word == "=" || word == ":" }
	for i := 0; i < len(before); i++ {
		if joins(before[i]) {
			i++
			continue
		}
		if !strings.HasPrefix(before[i], "-") {
			return nil // the program, whose arguments are its own
		}
		name, values := p.splitFlag(before[i])
		f, err := p.findFlag(name)
		if err != nil {
			return nil
		}
		if i+1 < len(before) && before[i+1] == "=" {
			i++
		}
		if i += max(f.set.arity-len(values), 0); i >= len(before) {
			if f.name() == "--backend" {
				return slices.Compact(slices.Sorted(slices.Values(append(backends, "auto", "shm"))))
			}
			return slices.Concat(f.set.choices, f.suggestions)
		}
	}
	if strings.HasPrefix(last, "-") {
		for _, f := range p.flags {
			if f.topic != "" {
				found = append(found, f.name())
			}
		}
	}
	return found
}
