// Package hostfile reads the ways in which users and schedulers name machines:
// -H lists, host files, Slurm host lists, and PBS and LSF allocations.
package hostfile

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// Limits on what is read, so that a slip such as n[1-99999999] is refused at once.
const (
	MaxHosts = 1 << 16
	MaxSlots = 1 << 20

	maxNameLength = 253
)

var errTooMany = fmt.Errorf("more than %d hosts", MaxHosts)

// Host is one machine.
type Host = job.Host

// ParseList reads the values of -H, each a comma-separated list of
// [user@]host[:slots], where host may hold Slurm's brackets. Repeats add slots.
func ParseList(values ...string) ([]Host, error) {
	var all set
	for _, value := range values {
		items, err := splitList(value)
		for i := 0; err == nil && i < len(items); i++ {
			err = all.addEntry(items[i], nil)
		}
		if err != nil {
			return nil, fmt.Errorf("host list %s: %w", quote(value), err)
		}
	}
	if len(all.hosts) == 0 {
		return nil, errors.New("the host list is empty: give hosts as in -H a:4,b:4")
	}
	return all.finish(), nil
}

// set gathers hosts in order of first mention.
type set struct {
	hosts []Host
	index map[string]int
	// mentions counts every host added, to bound the work that ranges cause.
	mentions int
	// last is the index of the host that was added last.
	last int
}

// addEntry adds [user@]pattern[:slots] with the key=value settings that follow it.
func (s *set) addEntry(entry string, settings []string) error {
	var h Host
	if user, rest, found := strings.Cut(entry, "@"); found {
		if err := checkUser(user); err != nil {
			return err
		}
		h.User, entry = user, rest
	}
	pattern, slots, hasSlots := cutSlots(entry)
	if hasSlots && slots != "*" && slots != "auto" {
		var err error
		if h.Slots, err = parseCount("slots", slots, MaxSlots); err != nil {
			return err
		}
	}
	if err := apply(&h, settings); err != nil {
		return err
	}
	names, err := expand(pattern, MaxHosts)
	for i := 0; err == nil && i < len(names); i++ {
		h.Name = names[i]
		err = s.add(h)
	}
	return err
}

func (s *set) add(h Host) error {
	if s.mentions++; s.mentions > MaxSlots {
		return fmt.Errorf("more than %d entries", MaxSlots)
	}
	key := strings.ToLower(h.Name)
	i, seen := s.index[key]
	mention := job.Mention{Position: s.mentions, Slots: h.Slots}
	if !seen {
		if len(s.hosts) == MaxHosts {
			return errTooMany
		}
		if s.index == nil {
			s.index = map[string]int{}
		}
		s.index[key], s.last = len(s.hosts), len(s.hosts)
		h.Mentions = []job.Mention{mention}
		s.hosts = append(s.hosts, h)
		return nil
	}
	first := &s.hosts[i]
	if h.User != "" && first.User != "" && h.User != first.User ||
		h.Port != 0 && first.Port != 0 && h.Port != first.Port {
		return fmt.Errorf("host %s is repeated with another user or port: "+
			"give each login its own name in ssh's configuration", h.Name)
	}
	if latest := &first.Mentions[len(first.Mentions)-1]; i == s.last {
		latest.Slots = max(latest.Slots, 1) + max(h.Slots, 1)
		latest.Repeats++
	} else {
		first.Mentions, s.last = append(first.Mentions, mention), i
	}
	first.User, first.Port = max(first.User, h.User), max(first.Port, h.Port)
	if first.MaxSlots != 0 && h.MaxSlots != 0 {
		first.MaxSlots = min(first.MaxSlots+h.MaxSlots, MaxSlots)
	} else {
		first.MaxSlots = 0
	}
	if first.Slots = max(first.Slots, 1) + max(h.Slots, 1); first.Slots > MaxSlots {
		return fmt.Errorf("host %s has more than %d slots", h.Name, MaxSlots)
	}
	return nil
}

// finish returns the hosts. Where any has a slot count, a bare name counts as
// one slot, which is how a file with one line a slot is meant.
func (s *set) finish() []Host {
	for _, h := range s.hosts {
		if h.Slots > 0 {
			for i := range s.hosts {
				s.hosts[i].Slots = max(s.hosts[i].Slots, 1)
			}
			break
		}
	}
	return s.hosts
}

// cutSlots splits host:slots. An IPv6 address needs brackets to take a count.
func cutSlots(entry string) (host, slots string, found bool) {
	if isIPv6(entry) {
		return entry, "", false
	}
	if inside, rest, closed := strings.Cut(entry, "]"); closed && strings.HasPrefix(inside, "[") && isIPv6(inside[1:]) {
		if slots, found = strings.CutPrefix(rest, ":"); found || rest == "" {
			return inside[1:], slots, found
		}
	}
	return strings.Cut(entry, ":")
}

func isIPv6(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Is6() && isWord(addr.Zone(), "")
}

func parseCount(what, text string, limit int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > limit {
		return 0, fmt.Errorf("%s is %s: want a whole number from 1 to %d", what, quote(text), limit)
	}
	return n, nil
}

// checkName keeps out whatever ssh could take for an option or a shell for syntax.
func checkName(name string) error {
	if name == "" || len(name) > maxNameLength || name[0] == '-' || !isWord(name, "") && !isIPv6(name) {
		return fmt.Errorf("%s is not a host name: want letters, digits, dots, hyphens and underscores, "+
			"or an IP address", quote(name))
	}
	return nil
}

func checkUser(user string) error {
	if user == "" || user[0] == '-' || !isWord(user, "+") {
		return fmt.Errorf("%s is not a user name", quote(user))
	}
	return nil
}

func isWord(text, extra string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune("._-"+extra, r)
	})
}

// quote quotes the start of a text for an error message.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
