package cmdline

import (
	"cmp"
	goflag "flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

var update = goflag.Bool("update", false, "rewrite the tables of flags in docs/")

func code(text string) string { return "`" + strings.ReplaceAll(text, "|", `\|`) + "`" }

// prose sets commands, flags and variables in a help text as code.
func prose(help string) string {
	command := regexp.MustCompile(`^(as |[^:]*: |use )((?:gorun )?-[^ ,]+(?: [^,]+)?)$`)
	if parts := command.FindStringSubmatch(help); parts != nil {
		return parts[1] + code(parts[2])
	}
	return regexp.MustCompile(`(^|[ (])(--?[a-zA-Z][\w=-]*|\$\{\w+\}|%[a-z]|[A-Z]+_[A-Z_]+\b)`).ReplaceAllString(help,
		"$1`$2`")
}

func topicTables() string {
	var b strings.Builder
	for _, topic := range topics {
		fmt.Fprintf(&b, "\n### %s\n\n| flag | meaning |\n|---|---|\n", topic)
		for _, f := range flagsOf(topic) {
			fmt.Fprintf(&b, "| %s | %s |\n", code(f.usage()), prose(f.help))
		}
	}
	return b.String()
}

func peerTable(of peers) string {
	var b strings.Builder
	b.WriteString("\n| flag | value | gorun | |\n|---|---|---|---|\n")
	for _, treatment := range []string{"works", "ignored", "refused"} {
		for _, f := range newParser().flags {
			if f.peers&of == 0 || f.refused != (treatment == "refused") ||
				(f.set.apply != nil) != (treatment == "works") {
				continue
			}
			names, args := strings.Fields(f.names), ""
			for i := range names {
				names[i] = code(names[i])
			}
			if f.args != "" && !f.refused {
				args = code(f.args)
			}
			fmt.Fprintf(&b, "| %s | %s | %s | %s |\n", strings.Join(names, ", "), args, treatment, prose(f.help))
		}
	}
	return b.String()
}

func mcaTable() string {
	var b strings.Builder
	b.WriteString("\n")
	for _, pair := range mcaFlags {
		fmt.Fprintf(&b, "- %s: %s\n", code(pair[0]), code(pair[1]))
	}
	fmt.Fprintf(&b, "\nThese are ignored, as is any that ends in `_verbose`: `%s`.\n",
		strings.Join(harmlessMCA, "`, `"))
	fmt.Fprintf(&b, "\nAny other key of these frameworks is refused: `%s`.\n", strings.Join(launcherFrameworks, "`, `"))
	return b.String()
}

// TestDocsHoldTheFlags compares the text between <!-- NAME --> and <!-- end --> with the table of flags.
func TestDocsHoldTheFlags(t *testing.T) {
	for _, c := range []struct{ page, name, want string }{
		{"command-line.md", "flags", topicTables()},
		{"migration.md", "torchrun flags", peerTable(torchrun)},
		{"migration.md", "mpirun flags", peerTable(openMPI | hydra)},
		{"migration.md", "srun flags", peerTable(srun)},
		{"migration.md", "mca keys", mcaTable()},
	} {
		path := filepath.Join(testutil.Root(t), "docs", c.page)
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		start, end := "<!-- "+c.name+": written by go test ./launcher/cmdline -update -->\n", "\n<!-- end -->"
		before, rest, _ := strings.Cut(string(page), start)
		got, after, found := strings.Cut(rest, end)
		switch {
		case !found:
			t.Errorf("%s lacks %s", c.page, start)
		case *update:
			if err := os.WriteFile(path, []byte(before+start+c.want+end+after), 0o644); err != nil {
				t.Fatal(err)
			}
		case got != c.want:
			t.Errorf("the %s in %s are out of date: run go test ./launcher/cmdline -update", c.name, c.page)
		}
	}
}

// TestEveryFlagOfThePeersIsKnown reads the real launchers' help.
func TestEveryFlagOfThePeersIsKnown(t *testing.T) {
	for _, peer := range []struct {
		name, program string
		args          []string
		lines         string
		of            peers
	}{
		{"torchrun", "torch/bin/torchrun", []string{"--help"}, `^  -.*`, torchrun},
		{"Open MPI 4", "mpirun.openmpi", []string{"--allow-run-as-root", "--help", "all"}, `^ {0,3}-\S+`, openMPI},
		{"Hydra 4", "mpiexec.hydra", []string{"--help"}, `^ {4}-\S+`, hydra},
		{"Hydra 5", "mpich5/bin/mpiexec", []string{"--help"}, `^ {4}-\S+`, hydra},
	} {
		t.Run(peer.name, func(t *testing.T) {
			t.Parallel()
			find := testutil.Program
			if strings.Contains(peer.program, "/") {
				find = testutil.Peer
			}
			help, err := exec.CommandContext(t.Context(), find(t, peer.program), peer.args...).CombinedOutput()
			lines := regexp.MustCompile("(?m)"+peer.lines).FindAllString(string(help), -1)
			if len(lines) < 20 {
				t.Fatalf("found %d flags (%v) in:\n%s", len(lines), err, help)
			}
			for _, line := range lines {
				line, _, _ = strings.Cut(strings.TrimSpace(line), "  ")
				for _, match := range regexp.MustCompile(`(?:^|[ |/])(--?[a-zA-Z][\w-]*)`).FindAllStringSubmatch(line,
					-1) {
					if f := cmp.Or(newParser().flagNamed(match[1]), &flag{}); f.peers&peer.of == 0 {
						t.Errorf("%s is not among this peer's flags", match[1])
					}
				}
			}
		})
	}
}
