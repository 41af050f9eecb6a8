package tasks

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"
)

// The results file is stored data, and docs/map.md defines it. Every later gorun must read what this one writes.

const (
	resultsVersion = 1
	// maxResultsLine has room for the longest command, with every byte escaped.
	maxResultsLine = 16 << 20
)

type header struct {
	Version int    `json:"gorun_map_results"`
	Command []text `json:"command"`
}

type record struct {
	Line     int     `json:"line"`
	Input    *text   `json:"input"`
	ExitCode *int    `json:"exit_code"`
	Tries    int     `json:"tries"`
	Host     string  `json:"host"`
	Seconds  float64 `json:"seconds"`
}

// text is a JSON string or, for bytes that are not UTF-8, an object with those.
type text string

type encodedText struct {
	Base64 []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return jsonLine(string(t)), nil
	}
	return json.Marshal(encodedText{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*string)(t))
	}
	var encoded encodedText
	err := json.Unmarshal(data, &encoded)
	*t = text(encoded.Base64)
	return err
}

func jsonLine(value any) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it is plain data
	return line.Bytes()
}

// digest stands for an input line, so that memory does not grow with the lines' length.
type digest [16]byte

func digestOf(input string) digest {
	sum := sha256.Sum256([]byte(input))
	return digest(sum[:len(digest{})])
}

// results is an open results file, which this process has locked.
type results struct {
	file *os.File
	// size is that of its whole lines.
	size int64
	// command is that of its last header, or nil.
	command []text
	// succeeded counts the earlier successes of each input that no line of this run has been set against.
	succeeded map[digest]int32
}

// openResults creates the file, or reads it. It changes none that it refuses.
func openResults(path string, command []string, warn func(string)) (_ *results, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close() // err says what is wrong
		}
	}()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file, which a later run could read", path)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another gorun map is using %s: wait for it, or name another file", path)
	} else if err != nil {
		warn(fmt.Sprintf("%s cannot be locked (%v), so let no other run use it meanwhile", path, err))
	}
	own := header{Version: resultsVersion}
	for _, word := range command {
		own.Command = append(own.Command, text(word))
	}
	r := &results{file: file, succeeded: map[digest]int32{}}
	ended, err := r.read(own)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(r.size); err != nil {
		return nil, err
	}
	if r.size > 0 && !ended {
		err = r.append([]byte("\n"))
	}
	if err == nil && !slices.Equal(r.command, own.Command) {
		err = r.append(jsonLine(own))
	}
	return r, err
}

// read sets size to the end of the last whole entry, and reports whether a newline is there.
func (r *results) read(own header) (ended bool, err error) {
	lines := bufio.NewScanner(r.file)
	lines.Buffer(nil, maxResultsLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) { // with their ends
		advance, _, _ := bufio.ScanLines(data, atEOF)
		if advance == 0 {
			return 0, nil, nil
		}
		return advance, data[:advance], nil
	})
	for number := 1; lines.Scan(); number++ {
		raw := bytes.TrimRight(lines.Bytes(), "\x00") // a crash of the machine may leave zeros at the end
		whole := bytes.HasSuffix(raw, []byte("\n"))
		line := bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\ufeff")))
		switch {
		case !whole && cutShort(line) && (number > 1 || bytes.HasPrefix(jsonLine(own), line)):
			return ended, nil
		case number == 1 || bytes.HasPrefix(line, []byte(`{"gorun_map_results"`)):
			r.command, err = readHeader(line)
		case len(line) > 0:
			err = r.count(line, own.Command)
		}
		if err != nil {
			return false, fmt.Errorf("%s:%d: %w", r.file.Name(), number, err)
		}
		r.size, ended = r.size+int64(len(raw)), whole
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return false, fmt.Errorf("%s: %w", r.file.Name(), errForeign)
	}
	return ended, lines.Err()
}

// cutShort reports whether a line is only the start of an entry, as a killed run leaves it.
func cutShort(line []byte) bool {
	err := json.NewDecoder(bytes.NewReader(line)).Decode(new(any))
	return len(line) == 0 || line[0] == '{' && errors.Is(err, io.ErrUnexpectedEOF)
}

var errForeign = errors.New("this is not a results file of gorun map, in UTF-8: name another file")

func readHeader(line []byte) (command []text, err error) {
	var found header
	switch err := json.Unmarshal(line, &found); {
	case found.Version > resultsVersion:
		return nil, fmt.Errorf("these results have version %d, and this gorun reads up to %d: use a newer gorun",
			found.Version, resultsVersion)
	case err != nil || found.Version < 1:
		return nil, errForeign
	}
	return found.Command, nil
}

// count takes a task's line. Another command's failures do no harm, as when that was mistyped.
func (r *results) count(line []byte, command []text) error {
	var found record
	switch err := json.Unmarshal(line, &found); {
	case err != nil || found.Input == nil || found.ExitCode == nil:
		return errors.New("the line is not a task's result: delete it, and that task runs again")
	case *found.ExitCode != 0:
		return nil
	case !slices.Equal(r.command, command):
		var words []string
		for _, word := range r.command {
			words = append(words, string(word))
		}
		return fmt.Errorf("this is a success of another command, `%s`: name another file or, "+
			"if it holds for this command too, change the command in the file", shellquote.Join(words...))
	}
	r.succeeded[digestOf(string(*found.Input))]++
	return nil
}

// skips uses up one earlier success of the input, if there is one. A line that is given twice needs two.
func (r *results) skips(input string) bool {
	if len(r.succeeded) == 0 {
		return false
	}
	key := digestOf(input)
	if r.succeeded[key] == 0 {
		return false
	}
	r.succeeded[key]--
	return true
}

// append writes all of line, or none.
func (r *results) append(line []byte) error {
	if _, err := r.file.Write(line); err != nil {
		_ = r.file.Truncate(r.size) // otherwise the next run does
		return err
	}
	r.size += int64(len(line))
	return nil
}

// close reports what a network file system may not tell sooner, such as a full disk.
func (r *results) close() error { return errors.Join(r.file.Sync(), r.file.Close()) }
