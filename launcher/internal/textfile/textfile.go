// Package textfile reads the files that users write for gorun, such as host files, as their editors save them.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// plain maps line ends to \n, and drops the invisible marks that editors and concatenated files leave.
var plain = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\x1a", "")

// Lines returns a file's lines, without their ends. A byte order mark says how the file is encoded;
// without one, its bytes are taken as they are. limit is in bytes, and errors name the file.
func Lines(path string, limit int) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s is over the limit: want a text file of at most %d MiB", path, limit>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text := plain.Replace(string(data))
	if before, _, found := strings.Cut(text, "\x00"); found {
		return nil, fmt.Errorf("%s:%d: the line holds NUL bytes, so the file is binary, UTF-32, or UTF-16 without "+
			"a byte order mark: save it as UTF-8", path, strings.Count(before, "\n")+1)
	}
	return strings.Split(text, "\n"), nil
}
