package hosts

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"
	"unicode/utf16"
)

// MaxFileSize bounds a host file, in bytes.
const MaxFileSize = 16 << 20

// ReadFile reads a host file; see [ParseFile].
func ReadFile(path string) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("host file: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("host file: %w", err)
	}
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("host file %s is over the limit of %d MiB", path, MaxFileSize>>20)
	}
	return ParseFile(path, data)
}

var (
	// plain maps line ends to \n, and drops the invisible marks that editors
	// and concatenated files leave.
	plain = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\x1a", "")
	// padded matches a separator with white space around it.
	padded = regexp.MustCompile(`[\s\p{Zs}]*([=,])[\s\p{Zs}]*`)
)

// ParseFile reads a host file in the form of Open MPI or DeepSpeed
// ("host slots=4"), Hydra ("host:4") or PBS (one line a slot). Forms may mix,
// and repeats add slots. Errors begin with name and the line's number.
func ParseFile(name string, data []byte) ([]Host, error) {
	var all set
	number := 0
	for line := range strings.Lines(plain.Replace(decode(data))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if err := all.addLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
	if len(all.hosts) == 0 {
		return nil, fmt.Errorf("host file %s names no host: write one a line, as in \"node1 slots=4\"", name)
	}
	return all.finish(), nil
}

func (s *set) addLine(line string) error {
	if strings.ContainsAny(line, "=,") {
		line = padded.ReplaceAllString(line, "$1")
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
				return fmt.Errorf("unexpected %s: write one host a line, as in \"node1 slots=4\" or \"node1:4\"", quote(setting))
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
		case "binding", "ifhn": // Hydra's; --bind-to and --interface do their work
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

// decode returns data as UTF-8. PowerShell and Notepad may save UTF-16, which
// shows in a byte order mark or in the zero half of the first character.
func decode(data []byte) string {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
		return string(data)
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
