package loader

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
)

const (
	// VarWrapper holds a shell command that runs each rank's plugin, such as a debugger.
	VarWrapper = "GORUN_PLUGIN_WRAPPER"
	// VarTimeout holds how long a plugin may be silent. 0 is for ever.
	VarTimeout = "GORUN_PLUGIN_TIMEOUT"
)

// lookup reads environ as os.Getenv would. Nil is this process's environment.
func lookup(environ []string) func(string) string {
	if environ == nil {
		return os.Getenv
	}
	return func(name string) string {
		for _, entry := range slices.Backward(environ) {
			if value, found := strings.CutPrefix(entry, name+"="); found {
				return value
			}
		}
		return ""
	}
}

func readTimeout(getenv func(string) string, unset time.Duration) (time.Duration, error) {
	text := getenv(VarTimeout)
	if text == "" {
		return unset, nil
	}
	timeout, err := env.ParseDuration(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s=%q: want a duration such as 30s, or 0 for no limit", VarTimeout, text)
	case timeout == 0:
		return subprocess.Forever, nil
	}
	return timeout, nil
}

func noAnswer(limit time.Duration) error {
	return fmt.Errorf("no answer within %v (see %s)", limit, VarTimeout)
}

// readWrapper gives the variable to the shell, so that it can quote words and
// use the rank's variables. The plugin's path travels as an argument, not as text.
func readWrapper(getenv func(string) string) []string {
	if text := strings.TrimSpace(getenv(VarWrapper)); text != "" {
		return []string{"/bin/sh", "-c", "exec " + text + ` "$@"`, VarWrapper}
	}
	return nil
}
