package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// maxPuts bounds what a rank puts between two barriers.
const maxPuts = 1 << 16

// Rank is the job as one client sees it.
type Rank struct {
	// Space names the job's key-value space. It holds no white space.
	Space string
	// Universe and App are MPI_UNIVERSE_SIZE and MPI_APPNUM.
	Universe, App int
}

// Host is the launcher's side of one client.
type Host interface {
	// Init and Finalize bracket one MPI program. A rank may run several in turn.
	Init()
	Finalize()
	// Barrier returns once every rank has called it and Get sees all their puts.
	// It returns false if the client has gone meanwhile.
	Barrier(puts map[string]string) bool
	Get(key string) (value string, found bool)
	// UseName takes an action of agentapi.Name, and returns agentapi.Named's port and Done.
	UseName(action, service, port string) (found string, done bool)
	// Spawn reports whether the ranks have been started.
	Spawn(agentapi.Spawn) bool
	Abort(code int)
	// Unsupported reports a command that is refused.
	Unsupported(command string)
}

type session struct {
	Rank
	host   Host
	reader *bufio.Reader
	puts   map[string]string
	// spawning holds the blocks of a spawn request that have come, of spawnBytes together.
	spawning   agentapi.Spawn
	spawnBytes int
}

// Serve answers a client until its stream ends. Its errors wrap [ErrProtocol].
func Serve(stream io.ReadWriter, rank Rank, host Host) error {
	s := &session{Rank: rank, host: host, reader: bufio.NewReaderSize(stream, MaxLine), puts: map[string]string{}}
	for {
		reply, err := s.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if reply != "" {
			// A client that has gone may still have sent an abort, so reading goes on.
			_, _ = io.WriteString(stream, "cmd="+reply+"\n")
		}
	}
}

func (s *session) next() (reply string, err error) {
	line, err := readLine(s.reader)
	if err != nil || strings.TrimSpace(line) == "" {
		return "", err
	}
	r, err := parse(line)
	if err != nil {
		return "", err
	}
	if r["mcmd"] != "" {
		return s.spawn()
	}
	switch command := r["cmd"]; command {
	case "init":
		if r["pmi_version"] != "1" {
			s.host.Unsupported("PMI version " + r["pmi_version"])
			return "response_to_init pmi_version=1 pmi_subversion=1 rc=-1", nil
		}
		s.host.Init()
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue), nil
	case "get_appnum":
		return fmt.Sprint("appnum rc=0 appnum=", s.App), nil
	case "get_universe_size":
		return fmt.Sprint("universe_size rc=0 size=", s.Universe), nil
	case "get_my_kvsname":
		return "my_kvsname rc=0 kvsname=" + s.Space, nil
	case "put":
		return "put_result " + s.put(r), nil
	case "get":
		return "get_result " + s.get(r), nil
	case "barrier_in":
		puts := s.puts
		s.puts = map[string]string{}
		if !s.host.Barrier(puts) {
			return "", nil
		}
		return "barrier_out rc=0", nil
	case "publish_name", "unpublish_name", "lookup_name":
		return strings.TrimSuffix(command, "name") + "result " + s.name(r), nil
	case "finalize":
		s.host.Finalize()
		return "finalize_ack rc=0", nil
	case "abort":
		code, err := strconv.Atoi(r["exitcode"])
		if err != nil {
			code = 1
		}
		s.host.Abort(code)
		return "", nil
	default:
		return "", fmt.Errorf("%w: unknown command %.60q", ErrProtocol, command)
	}
}

func (s *session) put(r request) string {
	switch {
	case r["kvsname"] != s.Space:
		return "rc=-1 msg=unknown_kvsname"
	case r["key"] == "" || len(r["key"]) > maxKey:
		return "rc=-1 msg=invalid_key"
	case len(r["value"]) > maxValue:
		return "rc=-1 msg=value_too_long"
	case len(s.puts) >= maxPuts:
		return "rc=-1 msg=too_many_keys"
	}
	s.puts[r["key"]] = r["value"]
	return "rc=0"
}

func (s *session) get(r request) string {
	if r["kvsname"] != s.Space {
		return "rc=-1 msg=unknown_kvsname"
	}
	value, found := s.puts[r["key"]]
	if !found {
		value, found = s.host.Get(r["key"])
	}
	if !found {
		return "rc=-1 msg=key_not_found"
	}
	return "rc=0 value=" + value
}

func (s *session) name(r request) string {
	action := strings.TrimSuffix(r["cmd"], "_name")
	switch port, done := s.host.UseName(action, r["service"], r["port"]); {
	case done && action == agentapi.NameLookup:
		return "rc=0 port=" + port
	case done:
		return "rc=0"
	case action == agentapi.NamePublish:
		return "rc=1 msg=name_already_published"
	}
	return "rc=1 msg=service_not_found"
}

// Greet answers the first message of a client that has come through PMI_PORT, and returns its PMI_ID.
// locate gives the rank and size that go with that, or a size of 0. [Serve] takes over from there.
func Greet(stream io.ReadWriter, locate func(id int) (rank, size int)) (int, error) {
	// The client waits for the answer, so nothing stays in the buffer.
	line, err := readLine(bufio.NewReaderSize(stream, MaxLine))
	if err != nil {
		return 0, err
	}
	r, err := parse(line)
	if err != nil {
		return 0, err
	}
	id, err := strconv.Atoi(r["pmiid"])
	rank, size := locate(id)
	if r["cmd"] != "initack" || err != nil || size == 0 {
		return 0, fmt.Errorf("%w: %.60q names no rank of this node", ErrProtocol, line)
	}
	_, err = fmt.Fprintf(stream, "cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0\n", size, rank)
	return id, err
}
