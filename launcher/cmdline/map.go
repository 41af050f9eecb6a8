package cmdline

import (
	"math"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// ParseMap is [Parse] for gorun map, whose word is not among the invocation's.
func ParseMap(in Invocation) (job.Spec, error) {
	p := newParser()
	m := &job.Map{}
	p.spec.Map = m
	for _, f := range []*flag{
		{names: "--retries", args: "N", set: p.number(0, math.MaxInt32, &m.Retries)},
		{names: "--results", args: "FILE", set: text(p, &m.Results)},
	} {
		p.byKey[key(f.names)] = f
	}
	return p.parse(in)
}
