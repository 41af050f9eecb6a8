package hostfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// maxRankFileSize leaves room for a line for each of job.MaxRanks.
const maxRankFileSize = 64 << 20

// RankLine is the line of a rank file that places one rank.
type RankLine struct {
	// Host has no name if the line has +nN. Relative is then N, the host's index among the job's.
	Host     Host
	Relative int
	Slot     job.RankSlot
}

var (
	// rankPadding matches a separator with spaces around it.
	rankPadding = textio.Pattern(` ?([=,;:]) ?`)
	errRankLine = errors.New(`write one rank a line, as in "rank 0=node1 slot=0-3"`)
)

// ReadRankFile reads Open MPI's lines "rank N=HOST slot=LIST", by rank. Ranks that have none are missing from the
// map. Errors name the file and the line. The slot lists are not checked.
func ReadRankFile(path string) (map[int]RankLine, error) {
	lines, err := textfile.Lines(path, maxRankFileSize)
	if err != nil {
		return nil, fmt.Errorf("rank file: %w", err)
	}
	ranks := map[int]RankLine{}
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.Join(strings.Fields(line), " "); line == "" {
			continue
		}
		rank, parsed, err := parseRankLine(line)
		if earlier, repeated := ranks[rank]; err == nil && repeated {
			err = fmt.Errorf("line %d places rank %d too: keep one of the two", earlier.Slot.Line, rank)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		parsed.Slot.Line = i + 1
		ranks[rank] = parsed
	}
	if len(ranks) == 0 {
		return nil, fmt.Errorf("rank file %s places no rank: %w", path, errRankLine)
	}
	return ranks, nil
}

func parseRankLine(line string) (rank int, parsed RankLine, err error) {
	fields := strings.Fields(rankPadding().ReplaceAllString(line, "$1"))
	if len(fields) < 2 || !strings.EqualFold(fields[0], "rank") || !strings.Contains(fields[1], "=") {
		return 0, parsed, fmt.Errorf("unexpected %s: %w", quote(line), errRankLine)
	}
	number, host, _ := strings.Cut(fields[1], "=")
	if rank, err = strconv.Atoi(number); err != nil || rank < 0 || rank >= job.MaxRanks {
		return 0, parsed, fmt.Errorf("the rank is %s: want one number from 0 to %d", quote(number), job.MaxRanks-1)
	}
	for _, field := range fields[2:] {
		key, list, _ := strings.Cut(strings.ToLower(field), "=")
		if key != "slot" && key != "slots" || list == "" || parsed.Slot.List != "" {
			return 0, parsed, fmt.Errorf("unexpected %s: %w", quote(field), errRankLine)
		}
		parsed.Slot.List = list
	}
	if index, relative := strings.CutPrefix(strings.ToLower(host), "+n"); relative {
		if parsed.Relative, err = strconv.Atoi(index); err != nil || parsed.Relative < 0 {
			return 0, parsed, fmt.Errorf("%s is no relative host: write +n0 for the job's first", quote(host))
		}
		return rank, parsed, nil
	}
	if user, name, found := strings.Cut(host, "@"); found {
		parsed.Host.User, host, err = user, name, checkUser(user)
	}
	parsed.Host.Name = host
	return rank, parsed, errors.Join(err, checkName(host))
}
