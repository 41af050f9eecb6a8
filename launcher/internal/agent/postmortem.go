package agent

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
)

// Limits on the file that torch's @record writes, and on the part that is kept.
const (
	maxErrorFile    = 1 << 20
	maxErrorMessage = 1000
)

// postMortems collects what the ranks have left that explains a failure.
func (t *attempt) postMortems() []nodeproto.Remains {
	var all []nodeproto.Remains
	for _, r := range t.ranks {
		if r.process == nil {
			continue
		}
		found := nodeproto.Remains{Rank: r.number, Log: r.launch.Stderr.File}
		if r.errorFile != "" {
			found.Error, found.ErrorTime = readErrorFile(r.errorFile)
		}
		if !found.ErrorTime.IsZero() {
			found.ErrorFile = r.launch.ErrorFile
			r.removeScratch()
		}
		// Even a rank that gorun stopped may be the one that called MPI_Abort.
		if r.exit.Code() != 0 || found.Error != "" {
			found.LastLines, found.Crash = splitCrash(r.output.Tail())
			all = append(all, found)
		}
	}
	return all
}

func (r *rank) removeScratch() {
	if r.errorFile != "" && r.errorFile != r.launch.ErrorFile {
		_ = syscall.Unlink(r.errorFile) // few ranks write one
	}
}

// readErrorFile returns the exception in a file that torch's @record wrote. The time is zero if there is no file.
func readErrorFile(path string) (string, time.Time) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", time.Time{}
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil || !stat.Mode().IsRegular() {
		return "", time.Time{}
	}
	var record struct{ Message json.RawMessage }
	_ = json.NewDecoder(io.LimitReader(file, maxErrorFile)).Decode(&record) // a rank may die while it writes
	// The message is a string, or an object that holds one.
	var nested struct{ Message string }
	if json.Unmarshal(record.Message, &nested) != nil {
		_ = json.Unmarshal(record.Message, &nested.Message)
	}
	message := strings.TrimSpace(nested.Message)
	if len(message) > maxErrorMessage {
		message = strings.ToValidUTF8(message[:maxErrorMessage], "") + "..."
	}
	return message, stat.ModTime()
}
