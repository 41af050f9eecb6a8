package sdma

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// route is the way that data takes between two ranks.
type route string

const (
	// routeAuto is routePeer where all of a communicator's devices reach each other, and else routeStaged.
	routeAuto route = "auto"
	// routePeer copies from device to device, through IPC mappings.
	routePeer route = "peer"
	// routeStaged copies out to pinned shared host memory, and in from there.
	routeStaged route = "staged"
)

// settings holds the options, which all ranks must share.
type settings struct {
	Route   route
	Chunk   int
	Scratch int
}

var options = []backend.Option{
	{Name: "route", Help: "auto, peer (device to device) or staged (through pinned host memory)"},
	{Name: "chunk", Help: "most bytes in one staged copy, 4K to 256M (default 4M)"},
	{Name: "scratch", Help: "most device memory for the peers' inputs to one reduction kernel, " +
		"64K to 64G (default 512M)"},
}

func parseSettings(options map[string]string) (settings, error) {
	s := settings{Route: routeAuto, Chunk: 4 << 20, Scratch: 512 << 20}
	if text, given := options["route"]; given {
		if s.Route = route(text); s.Route != routeAuto && s.Route != routePeer && s.Route != routeStaged {
			return s, fmt.Errorf("route is auto, peer or staged, not %q", text)
		}
	}
	if err := readSize(options, "chunk", &s.Chunk, 4<<10, 256<<20); err != nil {
		return s, err
	}
	err := readSize(options, "scratch", &s.Scratch, 64<<10, 64<<30)
	return s, err
}

// readSize sets size if the option is given.
func readSize(options map[string]string, key string, size *int, least, most int) error {
	text, given := options[key]
	if !given {
		return nil
	}
	n, err := textio.ParseSize(text)
	if err != nil || n < least || n > most {
		return fmt.Errorf("%s is a size from %dK to %dM, such as 4M, not %q", key, least>>10, most>>20, text)
	}
	*size = n
	return nil
}

func (s settings) String() string {
	return fmt.Sprintf("route=%s chunk=%d scratch=%d", s.Route, s.Chunk, s.Scratch)
}

func roundDown(n, unit int) int { return n / unit * unit }
