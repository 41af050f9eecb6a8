package cmdline

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const maxAppFileSize = 4 << 20

func (p *parser) setAppFile(path string) error {
	if p.inAppFile || p.appFile != "" && p.appFile != path {
		return errors.New("a job has one file of programs")
	}
	p.appFile = path
	return checkText(strings.ToValidUTF8(path, "?"))
}

// readAppFile takes each line as a program with its flags, quoted as for a shell.
func (p *parser) readAppFile() error {
	path := p.appFile
	if !filepath.IsAbs(path) {
		path = string(p.spec.Dir) + "/" + path
	}
	lines, err := textfile.Lines(path, maxAppFileSize)
	if err != nil {
		return job.Usagef("file of programs: %w", err)
	}
	p.inAppFile = true
	before := len(p.spec.Programs)
	for i, line := range lines {
		if err := p.readAppLine(line); err != nil {
			return job.Usagef("%s:%d: %w", p.appFile, i+1, err)
		}
	}
	if len(p.spec.Programs) == before {
		return job.Usagef("%s names no program: write one a line, as in \"-np 2 ./program\"", p.appFile)
	}
	return nil
}

func (p *parser) readAppLine(line string) error {
	words, err := shellquote.Split(withoutComment(line))
	if err != nil {
		return fmt.Errorf("%w: write each program on one line, quoted as for a shell", err)
	}
	// A colon between two lines, as on a command line, says nothing more.
	if len(words) > 0 && words[0] == ":" {
		words = words[1:]
	}
	if len(words) > 0 && words[len(words)-1] == ":" {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return nil
	}
	return p.readPrograms(words)
}

// withoutComment ends a line at a # that starts a word, as a shell does, and makes
// plain spaces of the others outside quotes, such as the no-break space of a web page.
func withoutComment(line string) string {
	var kept strings.Builder
	var quote rune
	escaped, inWord := false, false
	for line != "" {
		r, size := utf8.DecodeRuneInString(line)
		text := line[:size]
		line = line[size:]
		switch {
		case escaped:
			escaped = false
		case r == '\\' && quote != '\'':
			escaped = true
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case r == '\'' || r == '"':
			quote = r
		case r == '#' && !inWord:
			return kept.String()
		case unicode.IsSpace(r):
			kept.WriteByte(' ')
			inWord = false
			continue
		}
		kept.WriteString(text)
		inWord = true
	}
	return kept.String()
}
