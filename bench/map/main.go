// Map times gorun map beside GNU parallel, on tasks that do nothing, and then shows whether ten times as many
// tasks take more memory. It prints a Markdown table.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tool is a command that runs the one after it for each line of its input.
type tool struct {
	name    string
	command []string
}

// samples are those of one tool and number of tasks.
type samples struct {
	seconds []float64
	// mebibytes is the peak of the largest process, which may be any of the tool's.
	mebibytes []float64
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("map: ")
	gorun := flag.String("gorun", "bin/gorun", "the launcher")
	tasks := flag.Int("tasks", 10_000, "tasks in a run")
	slots := flag.Int("slots", runtime.NumCPU(), "tasks at a time")
	rounds := flag.Int("rounds", 3, "runs of each tool, of which the median counts")
	flag.Parse()
	if min(*tasks, *slots, *rounds) < 1 || flag.NArg() > 0 {
		log.Fatal("it takes flags only, with counts above 0: see -help")
	}
	ours := tool{"gorun map", []string{*gorun, "map", "-np", strconv.Itoa(*slots), "--"}}
	peer := tool{"GNU parallel", []string{"parallel", "--plain", "--jobs", strconv.Itoa(*slots)}}
	if err := compare(ours, peer, *tasks, *rounds); err != nil {
		log.Fatal(err)
	}
}

func compare(ours, peer tool, tasks, rounds int) error {
	if err := errors.Join(ours.check(), peer.check()); err != nil {
		return err
	}
	var own, peers, tenfold samples
	for range rounds { // in turns, so that a change in the machine's load meets both alike
		if err := errors.Join(own.add(ours, tasks), peers.add(peer, tasks)); err != nil {
			return err
		}
	}
	if err := tenfold.add(ours, 10*tasks); err != nil {
		return err
	}
	fmt.Println("| tool | tasks | seconds (least to most) | largest process, MiB |\n|---|--:|--:|--:|")
	peers.print(peer, tasks)
	own.print(ours, tasks)
	tenfold.print(ours, 10*tasks)
	fmt.Printf("\n%s is %.1f times as fast as %s. Ten times the tasks take %.2f times the memory.\n", ours.name,
		median(peers.seconds)/median(own.seconds), peer.name, tenfold.mebibytes[0]/median(own.mebibytes))
	return nil
}

// run gives the program the numbers from 1 to tasks.
func (t tool) run(program string, tasks int) (output string, state *os.ProcessState, err error) {
	var input, stdout, stderr bytes.Buffer
	for number := range tasks {
		fmt.Fprintln(&input, number+1)
	}
	cmd := exec.Command(t.command[0], slices.Concat(t.command[1:], []string{program, "{}"})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = &input, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", nil, fmt.Errorf("%s: %w\n%s", t.name, err, &stderr)
	}
	return stdout.String(), cmd.ProcessState, nil
}

// check sees that each line is run once, which the timed tasks cannot show.
func (t tool) check() error {
	const tasks = 100
	output, _, err := t.run("echo", tasks)
	lines := strings.Fields(output)
	for number := 1; err == nil && number <= tasks; number++ {
		if len(lines) != tasks || !slices.Contains(lines, strconv.Itoa(number)) {
			err = fmt.Errorf("%s did not print each of %d numbers once:\n%s", t.name, tasks, output)
		}
	}
	return err
}

func (s *samples) add(t tool, tasks int) error {
	began := time.Now()
	_, state, err := t.run("true", tasks)
	if err == nil {
		s.seconds = append(s.seconds, time.Since(began).Seconds())
		s.mebibytes = append(s.mebibytes, float64(state.SysUsage().(*syscall.Rusage).Maxrss)/1024)
	}
	return err
}

func (s *samples) print(t tool, tasks int) {
	fmt.Printf("| %s | %d | %.2f (%.2f to %.2f) | %.1f |\n", t.name, tasks,
		median(s.seconds), slices.Min(s.seconds), slices.Max(s.seconds), median(s.mebibytes))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
