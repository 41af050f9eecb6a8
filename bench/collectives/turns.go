package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"
)

// samples holds each turn's microseconds.
type samples map[sampleKey][]float64

type sampleKey struct{ program, caseName string }

func caseName(operation string, size int) string { return fmt.Sprintf("%s:%d", operation, size) }

// measure starts the suite's programs and has them take turns at each operation and size.
func (s suite) measure(ctx context.Context, o options) (samples, error) {
	var processes []*process
	for _, program := range s.programs {
		p, err := program.start(ctx)
		if err != nil {
			return nil, err
		}
		defer p.stop()
		processes = append(processes, p)
	}
	for _, p := range processes {
		// Nothing is timed until all have finished starting.
		if _, err := p.measure(caseName("allreduce", 4)); err != nil {
			return nil, err
		}
	}

	type turn struct {
		*process
		operation string
	}
	var operations []string
	turns := map[string][]turn{}
	for _, c := range s.comparisons {
		operation := c.peerOperation()
		if turns[operation] == nil {
			operations = append(operations, operation)
			for _, p := range processes[1:] {
				turns[operation] = append(turns[operation], turn{p, operation})
			}
		}
		if own := (turn{processes[0], c.operation}); !slices.Contains(turns[operation], own) {
			turns[operation] = append(turns[operation], own)
		}
	}

	times := samples{}
	for _, operation := range operations {
		log.Printf("%s: %s", s.name, operation)
		for _, size := range o.sizes {
			for round, start := 0, time.Now(); round < o.rounds || time.Since(start) < o.budget; round++ {
				for _, i := range rand.Perm(len(turns[operation])) {
					t := turns[operation][i]
					key := sampleKey{t.name, caseName(t.operation, size)}
					micros, err := t.measure(key.caseName)
					if err != nil {
						return nil, err
					}
					times[key] = append(times[key], micros)
				}
			}
		}
	}
	return times, nil
}

// process is a running program.
type process struct {
	program
	cmd    *exec.Cmd
	end    context.CancelFunc
	input  io.WriteCloser
	output *os.File
	lines  *bufio.Scanner
}

const (
	// answerLimit and exitLimit end a program that hangs.
	answerLimit = 2 * time.Minute
	exitLimit   = 10 * time.Second
)

func (p program) start(ctx context.Context) (*process, error) {
	output, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	ctx, end := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, p.command[0], p.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), p.environ...), writer, writer
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, exitLimit
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		end()
		output.Close()
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	return &process{program: p, cmd: cmd, end: end, input: input, output: output, lines: bufio.NewScanner(output)}, nil
}

// measure has the program run one case, and returns its microseconds a call.
func (p *process) measure(name string) (micros float64, err error) {
	fmt.Fprintln(p.input, name) // a program that has ended shows that below
	if err := p.output.SetReadDeadline(time.Now().Add(answerLimit)); err != nil {
		return 0, err
	}
	var other strings.Builder
	for p.lines.Scan() {
		if _, err := fmt.Sscanf(p.lines.Text(), "result %g", &micros); err == nil && micros > 0 {
			return micros, nil
		}
		fmt.Fprintln(&other, p.lines.Text())
	}
	return 0, fmt.Errorf("%s gave no result for %s (%w)\n%s\n%s",
		p.name, name, cmp.Or(p.lines.Err(), io.EOF), shellquote.Join(p.command...), other.String())
}

// stop ends the program's input, and then the program if that was not enough.
func (p *process) stop() {
	p.input.Close()
	defer time.AfterFunc(exitLimit, p.end).Stop()
	_ = p.cmd.Wait() // every result has been checked
	p.end()
	p.output.Close()
}
