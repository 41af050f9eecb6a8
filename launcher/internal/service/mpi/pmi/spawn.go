package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// maxSpawn bounds a spawn request, whose lines may be as long as a program's arguments.
const maxSpawn = 1 << 20

var spawnKey = textio.Pattern(
	`^(nprocs|execname|totspawns|spawnssofar|argcnt|arg\d+|(preput|info)_(num|key_\d+|val_\d+))=`)

// spawn reads one block of a spawn request, which describes one program. Only the last block is answered.
func (s *session) spawn() (reply string, err error) {
	block, err := s.readBlock()
	if err != nil {
		return "", err
	}
	ranks, _ := strconv.Atoi(block["nprocs"]) // the launcher refuses 0
	info := block.pairs("info")
	program := agentapi.SpawnProgram{
		Ranks: ranks, Args: [][]byte{[]byte(block["execname"])}, Dir: []byte(info["wdir"]), Path: []byte(info["path"]),
		Hosts: []byte(strings.Trim(info["host"]+","+info["hosts"], ",")), HostFile: []byte(info["hostfile"]),
	}
	for i := 1; ; i++ {
		arg, found := block[fmt.Sprint("arg", i)]
		if !found {
			break
		}
		program.Args = append(program.Args, []byte(arg))
	}
	if s.spawning.Programs == nil {
		s.spawning.Values = block.pairs("preput")
	}
	s.spawning.Programs = append(s.spawning.Programs, program)
	if block["spawnssofar"] != block["totspawns"] {
		return "", nil
	}
	spawn := s.spawning
	s.spawning, s.spawnBytes = agentapi.Spawn{}, 0
	if !s.host.Spawn(spawn) {
		return "spawn_result rc=-1 msg=spawn_failed", nil
	}
	return "spawn_result rc=0", nil
}

// readBlock reads lines of one key and value each, up to endcmd. Clients escape nothing,
// so a line without a known key continues an argument that holds a newline.
func (s *session) readBlock() (request, error) {
	block, last := request{}, ""
	for text := ""; ; {
		piece, err := s.reader.ReadSlice('\n')
		text, s.spawnBytes = text+string(piece), s.spawnBytes+len(piece)
		switch {
		case s.spawnBytes > maxSpawn:
			return nil, fmt.Errorf("%w: a spawn request is over the limit of %d bytes", ErrProtocol, maxSpawn)
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err != nil:
			return nil, io.EOF
		}
		line := strings.TrimSuffix(text, "\n")
		text = ""
		key, value, _ := strings.Cut(line, "=")
		_, repeated := block[key]
		switch {
		case line == "endcmd":
			return block, nil
		case spawnKey().MatchString(line) && !repeated:
			block[key], last = value, key
		case last != "argcnt" && strings.HasPrefix(last, "arg"):
			block[last] += "\n" + line
		}
	}
}

// pairs returns the numbered keys and values of a kind, "info" or "preput".
func (r request) pairs(kind string) map[string]string {
	pairs := map[string]string{}
	for i := 0; ; i++ {
		key, found := r[fmt.Sprint(kind, "_key_", i)]
		if !found {
			return pairs
		}
		pairs[key] = r[fmt.Sprint(kind, "_val_", i)]
	}
}
