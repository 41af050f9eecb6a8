package standby

import (
	"strings"
	"testing"
)

func TestInterpreterWords(t *testing.T) {
	for command, want := range map[string]string{
		"python a.py -c":                                 "python",
		"/usr/bin/env python3.14t -u a.py":               "/usr/bin/env python3.14t -u",
		"python3 -X dev -Wc -OW ignore -m a":             "python3 -X dev -Wc -OW ignore",
		"python3 -uBma":                                  "python3 -uB",
		"python3 --check-hash-based-pycs always -- a.py": "python3 --check-hash-based-pycs always",
		"python3 -uc pass":                               "",
		"python3 - a.py":                                 "",
		"python3 -X dev":                                 "",
		"numactl python a.py":                            "",
		"env":                                            "",
	} {
		if got := strings.Join(interpreterWords(strings.Fields(command)), " "); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
