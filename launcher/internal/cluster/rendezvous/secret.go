package rendezvous

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// The secret of a job whose agents gorun does not start is in varToken, or else in tokenFile in the user's home.
const (
	varToken  = "GORUN_TOKEN"
	tokenFile = ".gorun-token"
)

// sameSecret is the remedy for nodes whose secrets differ.
const sameSecret = "set " + varToken + " to one random value on all nodes, or copy ~/" + tokenFile + " to them"

// secret is what the nodes of a meeting prove to each other. source names its variable or file.
type secret struct{ text, source string }

// UserSecret returns the secret that a rendezvous would use, and the remedy for nodes whose secrets differ.
func UserSecret() (text, remedy string, err error) {
	found, err := findSecret(os.Getenv)
	return found.text, sameSecret, err
}

// findSecret returns the user's secret, and makes one if there is none. It is never empty.
func findSecret(getenv func(string) string) (secret, error) {
	if text := trimSecret(getenv(varToken)); text != "" {
		return secret{text, varToken}, nil
	}
	const remedy = "set " + varToken + " to one random value on all nodes"
	home := getenv("HOME")
	if !filepath.IsAbs(home) {
		return secret{}, job.Usagef(
			"the job's nodes need a secret, and HOME=%q names no folder to keep one in: %s", home, remedy)
	}
	path := filepath.Join(home, tokenFile)
	text, err := readSecret(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeSecret(path); err != nil {
			return secret{}, job.Usagef(
				"the job's nodes need a secret, and %s cannot be made (%w): %s", path, err, remedy)
		}
		// If another node was first, an NFS client may remember for a moment that the file is missing.
		for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(100 * time.Millisecond) {
			if text, err = readSecret(path); !errors.Is(err, fs.ErrNotExist) || time.Now().After(deadline) {
				break
			}
		}
	}
	if err != nil {
		return secret{}, job.Usagef("the secret in %s cannot be used: %w; or %s", path, err, remedy)
	}
	return secret{text, path}, nil
}

// trimSecret drops what editors and `echo` put around a line.
func trimSecret(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

// readSecret refuses a file that another user could have read or written.
func readSecret(path string) (string, error) {
	const renew = "delete it to get a new one"
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("%w: check HOME", err)
	}
	switch owner := int(info.Sys().(*syscall.Stat_t).Uid); {
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a file: " + renew)
	case owner != os.Geteuid():
		return "", fmt.Errorf("it belongs to user %d, and gorun runs as user %d: %s", owner, os.Geteuid(), renew)
	case info.Mode().Perm()&0o077 != 0:
		return "", fmt.Errorf("its mode %03o lets other users in: %s, or run `chmod 600 %s`",
			info.Mode().Perm(), renew, shellquote.Join(path))
	}
	contents, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, renew)
	}
	text := trimSecret(string(contents))
	if text == "" {
		return "", errors.New("it is empty: " + renew)
	}
	return text, nil
}

// makeSecret puts a random secret at path, unless another process is first. A
// link is atomic on NFS too, and never replaces a file or shows a part of one.
func makeSecret(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), tokenFile+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
