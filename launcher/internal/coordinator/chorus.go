package coordinator

import (
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
)

const (
	// Of the lines of one kind that come within chorusTime, mostVoices are shown.
	mostVoices = 8
	chorusTime = 3 * time.Second
)

// chorus keeps what every node of a large job may say at once from filling the screen.
// Its methods may be called concurrently.
type chorus struct {
	log zerolog.Logger

	mu sync.Mutex
	// speakers holds, for each kind of line, the hosts that it has come from of late.
	speakers map[string][]string
}

// say writes a line about a host, which may be empty. If many come, the rest are for --verbose, and are summed up
// by kind, which follows their number, as in "more hosts are back".
func (c *chorus) say(level zerolog.Level, kind, host, line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.speakers[kind] == nil {
		time.AfterFunc(chorusTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.sumUp(kind)
		})
	}
	c.speakers[kind] = append(c.speakers[kind], host)
	if len(c.speakers[kind]) > mostVoices {
		level = zerolog.DebugLevel
	}
	c.log.WithLevel(level).Msg(line)
}

func (c *chorus) sumUp(kind string) {
	hosts := c.speakers[kind]
	delete(c.speakers, kind)
	if len(hosts) <= mostVoices {
		return
	}
	hosts = hosts[mostVoices:]
	line := fmt.Sprintf("%d %s (--verbose shows each)", len(hosts), kind)
	if hosts[0] != "" {
		line += ": " + nodeset.ListNames(hosts)
	}
	c.log.Warn().Msg(line)
}

// flush sums up what has not been.
func (c *chorus) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for kind := range c.speakers {
		c.sumUp(kind)
	}
}
