package pmi

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

type fakeHost struct {
	values, ports map[string]string
	events        []string
}

func (h *fakeHost) Init()                      { h.events = append(h.events, "init") }
func (h *fakeHost) Finalize()                  { h.events = append(h.events, "finalize") }
func (h *fakeHost) Abort(code int)             { h.events = append(h.events, fmt.Sprint("abort ", code)) }
func (h *fakeHost) Unsupported(command string) { h.events = append(h.events, command) }

func (h *fakeHost) UseName(action, name, port string) (string, bool) {
	found, known := h.ports[name]
	if action == agentapi.NameUnpublish {
		delete(h.ports, name)
	} else if action == agentapi.NamePublish && !known {
		h.ports[name] = port
	}
	return found, known != (action == agentapi.NamePublish)
}

func (h *fakeHost) Spawn(spawn agentapi.Spawn) bool {
	for _, p := range spawn.Programs {
		event := fmt.Sprintf("%d %.9q %s,%s,%s %v", p.Ranks, p.Args, p.Dir, p.Path, p.Hosts, spawn.Values)
		h.events = append(h.events, event)
	}
	return len(spawn.Programs) > 1
}

func (h *fakeHost) Barrier(puts map[string]string) bool { maps.Copy(h.values, puts); return true }

func (h *fakeHost) Get(key string) (string, bool) { value, found := h.values[key]; return value, found }

func converse(input string) (replies string, host *fakeHost, err error) {
	var output strings.Builder
	host = &fakeHost{values: map[string]string{}, ports: map[string]string{}}
	err = Serve(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(input), &output}, Rank{Space: "s", Universe: 4, App: 1}, host)
	return output.String(), host, err
}

var dialogue = [][2]string{
	{"cmd=init pmi_version=1 pmi_subversion=2", "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"},
	{"  extra=1\tcmd=get_maxes \r", "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"},
	{"cmd=get_appnum", "cmd=appnum rc=0 appnum=1"},
	{"cmd=get_universe_size", "cmd=universe_size rc=0 size=4"},
	{"cmd=get_my_kvsname", "cmd=my_kvsname rc=0 kvsname=s"},
	{"", ""},
	{`cmd=put kvsname=s key=k value=a=b\ key=c d`, "cmd=put_result rc=0"},
	{"cmd=put kvsname=other key=k value=v", "cmd=put_result rc=-1 msg=unknown_kvsname"},
	{"cmd=put kvsname=s key=k value=" + strings.Repeat("v", maxValue+1), "cmd=put_result rc=-1 msg=value_too_long"},
	{"cmd=barrier_in", "cmd=barrier_out rc=0"},
	{"cmd=get key=k kvsname=s", `cmd=get_result rc=0 value=a=b\ key=c d`},
	{"cmd=get kvsname=s key=absent", "cmd=get_result rc=-1 msg=key_not_found"},
	{"cmd=publish_name service=n port=p", "cmd=publish_result rc=0"},
	{"cmd=publish_name service=n port=q", "cmd=publish_result rc=1 msg=name_already_published"},
	{"cmd=lookup_name service=n", "cmd=lookup_result rc=0 port=p"},
	{"cmd=unpublish_name service=n", "cmd=unpublish_result rc=0"},
	{"cmd=lookup_name service=n", "cmd=lookup_result rc=1 msg=service_not_found"},
	{"mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\nargcnt=3\narg1= b=c \narg2=\narg3=d\n\nx=1\n" +
		"preput_num=1\npreput_key_0=port\npreput_val_0=p\ninfo_num=0\nendcmd", ""},
	{"mcmd=spawn\nnprocs=1\nexecname=e\ntotspawns=2\nspawnssofar=2\narg1=" + strings.Repeat("f", 2*MaxLine) +
		"\nargcnt=1\ninfo_num=3\ninfo_key_0=wdir\ninfo_val_0=/w\ninfo_key_1=host\ninfo_val_1=h\n" +
		"info_key_2=path\ninfo_val_2=/p\nendcmd", "cmd=spawn_result rc=0"},
	{"mcmd=spawn\nnprocs=1\nexecname=g\ntotspawns=1\nspawnssofar=1\nendcmd", "cmd=spawn_result rc=-1 msg=spawn_failed"},
	{"cmd=finalize", "cmd=finalize_ack rc=0"},
	{"cmd=abort exitcode=7 message=it broke", ""},
}

func TestDialogue(t *testing.T) {
	var input, want strings.Builder
	for _, turn := range dialogue {
		input.WriteString(turn[0] + "\n")
		if turn[1] != "" {
			want.WriteString(turn[1] + "\n")
		}
	}
	got, host, err := converse(input.String())
	if err != nil || got != want.String() {
		t.Errorf("got %v and\n%swant\n%s", err, got, want.String())
	}
	events := []string{
		"init", `2 ["a" " b=c " "" "d\n\nx=1"] ,, map[port:p]`, `1 ["e" "fffffffff"] /w,/p,h map[port:p]`,
		`1 ["g"] ,, map[]`, "finalize", "abort 7",
	}
	if !slices.Equal(host.events, events) {
		t.Errorf("the host saw %q, want %q", host.events, events)
	}
}

func TestBadLines(t *testing.T) {
	for line, want := range map[string]string{
		strings.Repeat("x", MaxLine):                        "over the limit of 4096 bytes",
		"mcmd=spawn\narg1=" + strings.Repeat("x", maxSpawn): "over the limit of 1048576 bytes",
		"hello":     "names no command",
		"cmd=dance": `unknown command "dance"`,
	} {
		if _, _, err := converse(line + "\n"); !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %v, want %q", line, err, want)
		}
	}
}

func TestProcessMapping(t *testing.T) {
	var cyclic, scattered []int
	for rank := range 1001 {
		cyclic, scattered = append(cyclic, rank%2), append(scattered, rank*rank/7%1009)
	}
	for want, nodes := range map[string][]int{
		"(vector,(0,1,1))":         {0},
		"(vector,(0,2,4))":         {0, 0, 0, 0, 1, 1, 1, 1},
		"(vector,(0,2,2),(2,1,3))": {0, 0, 1, 1, 2, 2, 2},
		"(vector,(0,2,1),(0,2,1))": {0, 1, 0, 1},
		"(vector,(0,2,1))":         cyclic,
		"":                         scattered,
	} {
		if got := ProcessMapping(nodes); got != want {
			t.Errorf("got %.60q, want %q", got, want)
		}
	}
}

func FuzzServe(f *testing.F) {
	for _, turn := range dialogue {
		f.Add(turn[0] + "\ncmd=get kvsname=s key=k\n")
	}
	f.Fuzz(func(t *testing.T, input string) {
		replies, _, err := converse(input)
		if err != nil && !errors.Is(err, ErrProtocol) {
			t.Errorf("unexpected error %v", err)
		}
		if strings.Count(replies, "\n") > strings.Count(input, "\n") {
			t.Errorf("more replies than requests: %q", replies)
		}
		for reply := range strings.Lines(replies) {
			if r, err := parse(reply); err != nil || r["rc"] == "" || len(reply) > MaxLine {
				t.Errorf("malformed reply %q", reply)
			}
		}
	})
}
