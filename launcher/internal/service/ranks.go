package service

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// Ranks is a list that travels as runs of evenly spaced ranks. Every member of a communicator sends the list of all
// members, which would otherwise cost the square of their number.
type Ranks []int

// run holds a first rank, a step and a count.
type run = [3]int

// MarshalJSON keeps nil apart from an empty list.
func (r Ranks) MarshalJSON() ([]byte, error) {
	if r == nil {
		return []byte("null"), nil
	}
	runs := []run{}
	for len(r) > 0 {
		step, count := 0, 1
		if len(r) > 1 {
			step = r[1] - r[0]
		}
		for count < len(r) && r[count]-r[count-1] == step {
			count++
		}
		runs, r = append(runs, run{r[0], step, count}), r[count:]
	}
	return json.Marshal(runs)
}

// UnmarshalJSON refuses a list that is longer than any job.
func (r *Ranks) UnmarshalJSON(data []byte) error {
	var runs []run
	if err := json.Unmarshal(data, &runs); err != nil || runs == nil {
		return err
	}
	ranks := Ranks{}
	for _, each := range runs {
		first, step, count := each[0], each[1], each[2]
		if count < 0 || count > job.MaxRanks-len(ranks) {
			return fmt.Errorf("a list of ranks is over the limit of %d", job.MaxRanks)
		}
		ranks = slices.Grow(ranks, count)
		for i := range count {
			ranks = append(ranks, first+i*step)
		}
	}
	*r = ranks
	return nil
}
