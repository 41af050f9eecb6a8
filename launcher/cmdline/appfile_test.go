package cmdline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// readApp returns the programs of a file named app, or the error.
func readApp(t *testing.T, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "app"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	spec, err := Parse(Invocation{Args: []string{"gorun", "-x", "B=2", "--app", "app"}, Dir: dir})
	if err != nil {
		return strings.ReplaceAll(err.Error(), dir+"/", "")
	}
	return describePrograms(spec)
}

func TestAppFileAsTyped(t *testing.T) {
	const first, second = `-x A=1 -np 1 a 'b # c' d#e \#f`, "-n 2 g $HOME"
	const want = `1["a" "b # c" "d#e" "#f"][B=2 A=1] 2["g" "$HOME"][B=2]`
	utf16,
		err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n" + second + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		first + "\n" + second,
		"\ufeff# two programs\r\n" + first + "\r\n\r\n" + second + "\r\n\x1a",
		first + "\r" + second + "\r",
		first + "  # it's the server\n\t" + second + "\t#workers\n",
		first + " : # and\n" + second,
		first + "\n: " + second,
		first + "\n\ufeff" + strings.ReplaceAll(second, " ", "\u00a0"),
		utf16,
	} {
		if got := readApp(t, text); got != want {
			t.Errorf("%q:\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestAppFileErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"-np 1 a\n\n-np x b":      "app:3: -np x: want a whole number",
		"# c\r--frobnicate a":     "app:2: unknown flag --frobnicate",
		"-np 1 a 'b\n":            "app:1: Unterminated single-quoted string",
		"-np 1 a\n-np 2\nb":       "app:2: no program follows the flags",
		"-np 1 -n 2 a":            "app:1: -n 2: it conflicts with -np 1",
		"--app app":               "app:1: --app app: a job has one file of programs",
		"a\n-\x00n\x00 \x001\x00": "app:2: the line holds NUL bytes",
		"# nothing\n":             "app names no program",
	} {
		if got := readApp(t, text); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
