package hostfile

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// show writes hosts as a host file would, on one line.
func show(found []Host, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	var lines []string
	for _, h := range found {
		line := h.Name
		if h.User != "" {
			line = h.User + "@" + line
		}
		if h.Slots != 0 {
			line += fmt.Sprint(" slots=", h.Slots)
		}
		if h.MaxSlots != 0 {
			line += fmt.Sprint(" max_slots=", h.MaxSlots)
		}
		if h.Port != 0 {
			line += fmt.Sprint(" port=", h.Port)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

// expect compares in full, or only the start of an error.
func expect(t *testing.T, input any, got, want string) {
	t.Helper()
	if got != want && (!strings.HasPrefix(want, "error: ") || !strings.HasPrefix(got, want)) {
		t.Errorf("%q:\n got %s\nwant %s", input, got, want)
	}
}

var fileCases = map[string]string{
	"a slots=4\nb slots=2 max_slots=8\n": "a slots=4; b slots=2 max_slots=8",
	"a:4\nb:2 user=kim\n":                "a slots=4; kim@b slots=2",
	"a\na\nb\n":                          "a slots=2; b slots=1",
	"a\nb":                               "a; b",
	"a slots=1\nb\nA slots=2\n":          "a slots=3; b slots=1",
	"\ufeffa slots=2\r\n\r\n\tb\tslots = 3 # x\r\n": "a slots=2; b slots=3",
	"a:1\rb:2\r":                          "a slots=1; b slots=2",
	"a\u00a0Slots=2\n\ufeffb 3\n":         "a slots=2; b slots=3",
	"\xff\xfea\x00:\x002\x00\r\x00\n\x00": "a slots=2",
	"\xfe\xff\x00a\x00:\x002":             "a slots=2",
	"# caf\xe9\nkim@a cpu=2 port=2222\n":  "kim@a slots=2 port=2222",
	"a max-slots=3":                       "a slots=3 max_slots=3",
	"n[1-2], m slots=2":                   "n1 slots=2; n2 slots=2; m slots=2",
	"fd00::1 slots=2\n[fd00::2]:3":        "fd00::1 slots=2; fd00::2 slots=3",

	"a\n\nb slots=x\n":      `error: hf:3: slots is "x"`,
	"a\r\nb:0\r\n":          `error: hf:2: slots is "0"`,
	"a:2 slots=2":           "error: hf:1: the slot count is given twice",
	"a slots=4 max_slots=2": "error: hf:1: slots=4 is more than max_slots=2",
	"a gpus=2":              `error: hf:1: unknown setting "gpus"`,
	"a b":                   `error: hf:1: unexpected "b"`,
	"a,4":                   `error: hf:1: "4" could be a host or a count`,
	"-v":                    `error: hf:1: "-v" is not a host name`,
	"a;b":                   `error: hf:1: "a;b" is not a host name`,
	":4":                    `error: hf:1: "" is not a host name`,
	"x@a\ny@a":              "error: hf:2: host a is repeated with another user",
	"n[1-99999999]":         "error: hf:1: more than 65536 hosts",
	"a:2 binding=user:0,1":  "error: hf:1: a binding for one host is not supported",
	"a\x00:\x002\x00":       "error: host file: hf:1: the line holds NUL bytes",
	"# nothing\n":           "error: host file hf names no host",
}

func TestReadFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range fileCases {
		if err := os.WriteFile("hf", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		expect(t, text, show(ReadFile("hf")), want)
	}
}

func TestEndlessFileIsRefused(t *testing.T) {
	expect(t, "/dev/zero", show(ReadFile("/dev/zero")), "error: host file: /dev/zero is over the limit")
}

func TestParseList(t *testing.T) {
	for list, want := range map[string]string{
		"a,b":           "a; b",
		"a:2, b,a":      "a slots=3; b slots=1",
		"n[1,3]:8":      "n1 slots=8; n3 slots=8",
		"kim@a:*":       "kim@a",
		"[::1]:2,::1":   "::1 slots=3",
		"a:x":           `error: host list "a:x": slots is "x"`,
		",":             "error: the host list is empty",
		"a:99999999999": `error: host list "a:99999999999": slots is`,
	} {
		expect(t, list, show(ParseList(list)), want)
	}
}

var listCases = map[string]string{
	"lx[15,18,32-33],login": "lx15 lx18 lx32 lx33 login",
	"n[0098-0100]":          "n0098 n0099 n0100",
	"n[9-10]":               "n9 n10",
	"r[0-1]_b[4-5]-ib":      "r0_b4-ib r0_b5-ib r1_b4-ib r1_b5-ib",
	"n[1-":                  `error: host list "n[1-": its brackets do not match`,
	"n[[1]]":                `error: host list "n[[1]]": its brackets do not match`,
	"n[3-1]":                `error: host list "n[3-1]": "3-1" is not a range`,
	"n[]":                   `error: host list "n[]": "" is not a range`,
	"a[0-999]b[0-999]":      `error: host list "a[0-999]b[0-999]": more than 65536 hosts`,
}

func TestExpand(t *testing.T) {
	for list, want := range listCases {
		names, err := Expand(list)
		got := strings.Join(names, " ")
		if err != nil {
			got = show(nil, err)
		}
		expect(t, list, got, want)
	}
}

// FuzzParseFile checks that whatever is accepted reads the same when written out again.
func FuzzParseFile(f *testing.F) {
	for text := range fileCases {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		found, err := parseLines("hf", strings.Split(string(data), "\n"))
		if err != nil {
			if !strings.Contains(err.Error(), "hf") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		text := show(found, nil)
		again, err := parseLines("hf", strings.Split(text, "; "))
		if show(again, err) != text {
			t.Fatalf("%q read back as %s", text, show(again, err))
		}
	})
}

// FuzzExpand checks that a list gives a bounded number of names, each safe to hand to ssh.
func FuzzExpand(f *testing.F) {
	for list := range listCases {
		f.Add(list)
	}
	f.Add("2(x3),1")
	f.Fuzz(func(t *testing.T, list string) {
		names, _ := Expand(list)
		counts, _ := ExpandCounts(list)
		found, _ := ParseList(list)
		if max(len(names), len(counts), len(found)) > MaxHosts {
			t.Fatal("the limit on hosts was passed")
		}
		for _, h := range found {
			names = append(names, h.Name)
		}
		for _, name := range names {
			if name == "" || name[0] == '-' || strings.ContainsAny(name, " \t\n'\"$`;&|<>()[]*?\\/") {
				t.Fatalf("unsafe name %q", name)
			}
		}
	})
}
