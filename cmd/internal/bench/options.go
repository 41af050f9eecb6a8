// Package bench is gorun bench: it times an operation over a range of sizes, and checks its results.
package bench

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// Options says what to measure.
type Options struct {
	Op        string
	Type      ccl.Type
	Reduction ccl.Reduction
	Root      int
	// Sizes are in bytes: the larger buffer's, or with Overlap one rank's share.
	Sizes []int
	// Iterations is 0 to have it chosen for each size.
	Iterations, Warmup int
	Memory             string
	JSON, CSV          bool

	Overlap  bool
	GEMMs    []int
	Backends []string
}

const maxGEMM = 1 << 16

// Help describes the flags.
const Help = `usage: gorun bench [FLAGS] [gorun's flags]

Times an operation over a range of sizes and checks its results. gorun's own
flags, such as -np, -H, --backend and --placement, say where it runs.

  --op NAME        allreduce (default), reduce, broadcast, allgather, gather, scatter,
                   reducescatter, alltoall, the last five with a final v, sendrecv, barrier
  -b SIZE          first size (default 8); K, M and G are powers of 1024
  -e SIZE          last size (default 64M)
  -f FACTOR        multiply the size by this each step (default 2)
  --type NAME      int8, uint8, int32, uint32, int64, uint64, float16, bfloat16,
                   float32 (default) or float64
  --reduction NAME sum (default), prod, min, max or avg
  --root RANK      for reduce, broadcast, gather and scatter (default 0)
  --memory KIND    alloc (default: the device, else the shared heap), heap or slice
  --iters N        timed calls at each size (default: about 0.1 s of them; 10 with --overlap)
  --warmup N       calls before those (default 5; 10 with --overlap)
  --json, --csv    print that to standard output in place of the table

  --overlap        time allgather and reducescatter (or --op) beside a GEMM, on NVIDIA GPUs.
                   Sizes are a rank's share: 10, 20, 40, 80 and 128M unless -b or -e is given.
  --gemm N,...     the GEMMs' M=N=K (default 4096,8192,16384)
  --backends A,... the backends to compare (default sdma,nccl)
`

// Parse reads the benchmark's flags among args. It returns those as own, and the others for the launcher.
// It returns flag.ErrHelp if help is asked for.
func Parse(args []string) (o Options, own, others []string, err error) {
	set := flag.NewFlagSet("bench", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	first, last, factor := 8, 64<<20, 2
	o = Options{Type: ccl.Float32, Reduction: ccl.Sum, Warmup: 5, Memory: "alloc",
		GEMMs: []int{4096, 8192, 16384}, Backends: []string{"sdma", "nccl"}}
	set.Func("b", "", func(text string) (err error) { first, err = textio.ParseSize(text); return err })
	set.Func("e", "", func(text string) (err error) { last, err = textio.ParseSize(text); return err })
	set.Func("f", "", number(&factor, 2, 1<<20))
	set.Func("root", "", number(&o.Root, 0, 1<<24))
	set.Func("iters", "", number(&o.Iterations, 1, 1<<30))
	set.Func("warmup", "", number(&o.Warmup, 0, 1<<30))
	set.Func("op", "", oneOf(&o.Op, slices.Sorted(maps.Keys(operations))...))
	set.Func("memory", "", oneOf(&o.Memory, "alloc", "heap", "slice"))
	set.Func("type", "", oneOf(&o.Type, ccl.Int8, ccl.Uint8, ccl.Int32, ccl.Uint32, ccl.Int64,
		ccl.Uint64, ccl.Float16, ccl.BFloat16, ccl.Float32, ccl.Float64))
	set.Func("reduction", "", oneOf(&o.Reduction, ccl.Sum, ccl.Prod, ccl.Min, ccl.Max, ccl.Avg))
	set.Func("backends", "", func(text string) error { o.Backends = strings.Split(text, ","); return nil })
	set.Func("gemm", "", func(text string) (err error) {
		words := strings.Split(text, ",")
		o.GEMMs = make([]int, len(words))
		for i := 0; i < len(words) && err == nil; i++ {
			err = number(&o.GEMMs[i], 1, maxGEMM)(words[i])
		}
		return err
	})
	set.BoolVar(&o.JSON, "json", false, "")
	set.BoolVar(&o.CSV, "csv", false, "")
	set.BoolVar(&o.Overlap, "overlap", false, "")

	own, others = separate(set, args)
	if err := set.Parse(own); err != nil {
		return o, nil, nil, err
	}
	given := map[string]bool{}
	set.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if o.Overlap && !given["b"] {
		first = min(10<<20, last)
	}
	if o.Overlap && !given["e"] {
		last = 128 << 20
	}
	if !given["e"] {
		last = max(last, first)
	}
	if !given["b"] {
		first = min(first, last)
	}
	for size := first; size <= last; size = max(size*factor, 1) {
		o.Sizes = append(o.Sizes, size)
	}
	if o.Overlap && !given["e"] && !slices.Contains(o.Sizes, last) {
		o.Sizes = append(o.Sizes, last)
	}
	if o.Overlap && !given["warmup"] {
		o.Warmup = 10
	}
	return o, own, others, o.check(given)
}

func (o *Options) check(given map[string]bool) error {
	switch {
	case len(o.Sizes) == 0:
		return errors.New("-b is above -e: swap them")
	case o.JSON && o.CSV:
		return errors.New("--json and --csv both go to standard output: choose one")
	case !o.Overlap && (given["gemm"] || given["backends"]):
		return errors.New("--gemm and --backends belong to --overlap: add it")
	case o.Overlap && (given["memory"] || o.Op == "barrier"):
		return errors.New("--overlap moves device memory: leave out --memory and --op barrier")
	case !o.Overlap && o.Op == "":
		o.Op = "allreduce"
	case o.Op == "barrier":
		o.Sizes = []int{0}
	}
	return nil
}

// CheckRoot reports whether --root names one of that many ranks.
func (o *Options) CheckRoot(ranks int) error {
	if o.Root >= ranks {
		return fmt.Errorf("--root %d is not one of the %d ranks: give 0 to %d", o.Root, ranks, ranks-1)
	}
	return nil
}

// separate sorts args into the flags of set, with their values, and the rest.
func separate(set *flag.FlagSet, args []string) (own, others []string) {
	for i := 0; i < len(args); i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		f := set.Lookup(name)
		if !strings.HasPrefix(args[i], "-") || f == nil && name != "h" && name != "help" {
			others = append(others, args[i])
			continue
		}
		own = append(own, args[i])
		if f != nil && f.DefValue != "false" && !hasValue && i+1 < len(args) {
			i++
			own = append(own, args[i])
		}
	}
	return own, others
}

func number(into *int, lo, hi int) func(string) error {
	return func(text string) (err error) {
		if *into, err = strconv.Atoi(text); err != nil || *into < lo || *into > hi {
			return fmt.Errorf("want a whole number from %d to %d", lo, hi)
		}
		return nil
	}
}

func oneOf[T any](into *T, choices ...T) func(string) error {
	return func(text string) error {
		var names []string
		for _, choice := range choices {
			names = append(names, fmt.Sprint(choice))
			if fmt.Sprint(choice) == strings.NewReplacer("_", "", "-", "").Replace(text) {
				*into = choice
				return nil
			}
		}
		return fmt.Errorf("want one of %s", strings.Join(names, ", "))
	}
}
