package hostfile

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
)

// MaxFileSize bounds a host file, in bytes.
const MaxFileSize = 16 << 20

// padded matches a separator with white space around it.
var padded = textio.Pattern(`[\s\p{Zs}]*([=,])[\s\p{Zs}]*`)

// ReadFile reads a host file in the form of Open MPI or DeepSpeed
// ("host slots=4"), Hydra ("host:4") or PBS (one line a slot). Forms may mix,
// and repeats add slots. Errors name the file and the line.
func ReadFile(path string) ([]Host, error) {
	lines, err := textfile.Lines(path, MaxFileSize)
	if err != nil {
		return nil, fmt.Errorf("host file: %w", err)
	}
	return parseLines(path, lines)
}

func parseLines(name string, lines []string) ([]Host, error) {
	var all set
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if err := all.addLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, i+1, err)
		}
	}
	if len(all.hosts) == 0 {
		return nil, fmt.Errorf("host file %s names no host: write one a line, as in \"node1 slots=4\"", name)
	}
	return all.finish(), nil
}

func (s *set) addLine(line string) error {
	if strings.ContainsAny(line, "=,") {
		line = padded().ReplaceAllString(line, "$1")
	}
	fields := strings.Fields(line)
	if len(fields) == 0 {
		return nil
	}
	entries, err := splitList(fields[0])
	if err != nil {
		return err
	}
	for i, entry := range entries {
		if i > 0 && strings.Trim(entry, digits) == "" {
			return fmt.Errorf("%s could be a host or a count: write %s:%s", quote(entry), entries[i-1], entry)
		}
		if err := s.addEntry(entry, fields[1:]); err != nil {
			return err
		}
	}
	return nil
}

// apply takes the settings that follow a host's name on its line.
func apply(h *Host, settings []string) error {
	for _, setting := range settings {
		key, value, found := strings.Cut(setting, "=")
		if !found {
			if strings.Trim(setting, digits) != "" {
				return fmt.Errorf("unexpected %s: write one host a line, as in \"node1 slots=4\" or \"node1:4\"",
					quote(setting))
			}
			key, value = "slots", setting
		}
		var err error
		switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
		case "slots", "slot", "cpu", "count":
			if h.Slots != 0 {
				return errors.New("the slot count is given twice")
			}
			h.Slots, err = parseCount(key, value, MaxSlots)
		case "max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max":
			h.MaxSlots, err = parseCount(key, value, MaxSlots)
		case "port":
			h.Port, err = parseCount(key, value, math.MaxUint16)
		case "user", "username", "user_name":
			h.User, err = value, checkUser(value)
		case "binding":
			err = errors.New("a binding for one host is not supported: remove it, and give the job --bind-to")
		case "ifhn":
			err = errors.New("an interface for one host is not supported: remove it, and give the job --interface")
		default:
			err = fmt.Errorf("unknown setting %s: want slots, max_slots, user or port", quote(key))
		}
		if err != nil {
			return err
		}
	}
	if h.Slots == 0 {
		h.Slots = h.MaxSlots
	} else if h.MaxSlots != 0 && h.Slots > h.MaxSlots {
		return fmt.Errorf("slots=%d is more than max_slots=%d", h.Slots, h.MaxSlots)
	}
	return nil
}
