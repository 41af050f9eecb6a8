package rendezvous

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/job"
)

func secretOf(environ ...string) (secret, error) { return findSecret(job.Strings(environ).Getenv) }

func TestNodesThatStartAtOnceMakeOneSecret(t *testing.T) {
	home := t.TempDir()
	found := make([]secret, 32)
	var nodes sync.WaitGroup
	for i := range found {
		nodes.Go(func() {
			var err error
			if found[i], err = secretOf("HOME=" + home); err != nil {
				t.Error(err)
			}
		})
	}
	nodes.Wait()
	for _, s := range found {
		if s != found[0] || len(s.text) < 26 {
			t.Fatalf("got %v and %v", s, found[0])
		}
	}
	if entries, _ := os.ReadDir(home); len(entries) != 1 {
		t.Errorf("the home holds %v", entries)
	}
	if other, _ := secretOf("HOME=" + t.TempDir()); other.text == found[0].text {
		t.Error("another home has the same secret")
	}
}

func homeWith(t *testing.T, contents string, mode os.FileMode) string {
	t.Helper()
	home := t.TempDir()
	path := filepath.Join(home, tokenFile)
	if err := os.WriteFile(path, []byte(contents), mode); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	return home
}

func TestSecretAsUsersSaveIt(t *testing.T) {
	for _, text := range []string{"abc", "abc\n", "abc\r\n", "\ufeffabc\r\n\r\n", " abc "} {
		for _, environ := range [][]string{
			{"HOME=" + homeWith(t, text, 0o400), "GORUN_TOKEN=\n"},
			{"HOME=" + homeWith(t, "other", 0o666), "GORUN_TOKEN=" + text},
		} {
			if s, err := secretOf(environ...); s.text != "abc" {
				t.Errorf("%q in %q: got %q, %v", text, environ, s.text, err)
			}
		}
	}
}

func TestUnusableSecretIsExplained(t *testing.T) {
	folder := t.TempDir()
	if err := os.Mkdir(filepath.Join(folder, tokenFile), 0o700); err != nil {
		t.Fatal(err)
	}
	causes := map[string]string{
		"":                                `HOME=""`,
		filepath.Join(t.TempDir(), "not"): "cannot be made",
		folder:                            "not a file",
		homeWith(t, "abc", 0o640):         "chmod 600",
		homeWith(t, "abc", 0o602):         "mode 602",
		homeWith(t, "\r\n", 0o600):        "empty",
	}
	if foreign := homeWith(t, "abc", 0o600); os.Chown(filepath.Join(foreign, tokenFile), os.Geteuid()+1, -1) == nil {
		causes[foreign] = "belongs to user"
	} else if readOnly := t.TempDir(); os.Geteuid() != 0 && os.Chmod(readOnly, 0o500) == nil {
		causes[readOnly] = "permission denied"
	}
	for home, cause := range causes {
		_, err := secretOf("HOME=" + home)
		if job.ExitCode(err) != job.ExitUsage || !strings.Contains(err.Error(), cause) ||
			!strings.Contains(err.Error(), varToken) {
			t.Errorf("want %q and the remedy, got %v", cause, err)
		}
	}
}
