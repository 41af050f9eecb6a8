package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// benchCase is one piece of work for every launcher.
type benchCase struct {
	name   string
	target target
	run    func(launcher) (sample, error)
}

// target bounds gorun's median: by a multiple of the best median of the
// launchers that against matches or, if that is empty, in seconds.
type target struct {
	against string
	limit   float64
}

// sample is one checked run.
type sample struct {
	elapsed time.Duration
	torn    int
	memory  int64
}

const (
	outputRanks = 8
	// A line of the output cases is "<", the writer's pid, a space, the line's number and filler.
	filler    = " step done, loss 0.123456, 1234.5 samples a second>\n"
	lineBytes = 100 // at most, with any launcher's tag
)

// allCases takes the path of this program, which is also the ranks'.
func allCases(self string, lines int) []benchCase {
	return []benchCase{
		{"launch to exit, 8 ranks", target{"Hydra", 2}, launchCase(8)},
		{"launch to exit, 64 ranks", target{"Hydra", 1.2}, launchCase(64)},
		{"launch to exit, 512 ranks", target{"Hydra", 0.55}, launchCase(512)},
		{"tagged output, block-buffered", target{"Hydra|Open MPI|torchrun", 0.2}, outputCase(self, "blocks", lines)},
		{"tagged output, one write a line", target{barePipes, 1.5}, outputCase(self, "lines", lines)},
		{"failure to the job's end, 8 ranks", target{"", 0.05}, failureCase(self, 8)},
	}
}

func launchCase(ranks int) func(launcher) (sample, error) {
	return func(l launcher) (sample, error) {
		o, err := l.run(job{ranks: ranks, program: []string{"/bin/true"}, limit: 20 * time.Second})
		if err == nil && o.code != 0 {
			err = fmt.Errorf("exit code %d: %.500q", o.code, o.stderr)
		}
		return sample{elapsed: o.ended.Sub(o.began)}, err
	}
}

func outputCase(self, mode string, lines int) func(launcher) (sample, error) {
	each := lines / outputRanks
	return func(l launcher) (sample, error) {
		o, err := l.run(job{
			ranks: outputRanks, program: []string{self, rankCommand, mode, strconv.Itoa(each)}, tagged: true,
			outputSize: lines * lineBytes, limit: time.Minute + time.Duration(lines)*20*time.Microsecond,
		})
		if err == nil && o.code != 0 {
			err = fmt.Errorf("exit code %d: %.500q", o.code, o.stderr)
		}
		s := sample{elapsed: o.ended.Sub(o.began), memory: o.memory, torn: each * outputRanks}
		for _, text := range o.stdout {
			s.torn -= countWholeLines(text, l.name != barePipes)
		}
		if err == nil && s.torn != 0 && l.name == gorunName {
			err = fmt.Errorf("%d lines are torn or lost", s.torn)
		}
		return s, err
	}
}

var tagPattern = regexp.MustCompile(`^\[[^]]*\](<stdout>)?:? ?$`)

// countWholeLines counts the lines that are as written, behind one tag, and later than their writer's last.
func countWholeLines(text []byte, tagged bool) (whole int) {
	last, goodTag := map[string]int{}, map[string]bool{}
	for line := range bytes.Lines(text) {
		head, complete := bytes.CutSuffix(line, []byte(filler))
		start := bytes.LastIndexByte(head, '<')
		if !complete || start < 0 {
			continue
		}
		tag := head[:start]
		good, known := goodTag[string(tag)]
		if !known {
			good = tagged && tagPattern.Match(tag) || !tagged && start == 0
			goodTag[string(tag)] = good
		}
		writer, count, _ := bytes.Cut(head[start:], []byte(" "))
		if number, err := strconv.Atoi(string(count)); good && err == nil && number > last[string(writer)] {
			last[string(writer)] = number
			whole++
		}
	}
	return whole
}

func failureCase(self string, ranks int) func(launcher) (sample, error) {
	return func(l launcher) (sample, error) {
		dir, err := os.MkdirTemp("", "ranks")
		if err != nil {
			return sample{}, err
		}
		defer os.RemoveAll(dir)
		o, err := l.run(job{ranks: ranks, program: []string{self, rankCommand, "fail", strconv.Itoa(ranks), dir},
			limit: 10 * time.Second})
		if err != nil {
			return sample{}, err
		}
		text, _ := os.ReadFile(filepath.Join(dir, failedAt))
		nanoseconds, err := strconv.ParseInt(string(text), 10, 64)
		if err != nil || o.code == 0 {
			return sample{}, fmt.Errorf("exit code %d, without the planned failure", o.code)
		}
		return sample{elapsed: o.ended.Sub(time.Unix(0, nanoseconds))}, nil
	}
}

const (
	// rankCommand makes this program one of the ranks.
	rankCommand = "rank"
	failedAt    = "failed-at"
)

// beRank takes "blocks COUNT", "lines COUNT" or "fail RANKS FOLDER".
func beRank(args []string) error {
	if len(args) < 2 {
		return fmt.Errorf("%s is for the benchmark's own use", rankCommand)
	}
	count, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	if args[0] == "fail" {
		return failOrWait(count, args[len(args)-1])
	}
	out := bufio.NewWriterSize(os.Stdout, 4096) // as C's stdio does on a pipe
	start := fmt.Appendf(nil, "<%d ", os.Getpid())
	line := make([]byte, 0, lineBytes)
	for number := 1; number <= count; number++ {
		line = append(strconv.AppendInt(append(line[:0], start...), int64(number), 10), filler...)
		if _, err := out.Write(line); err != nil {
			return err
		}
		if args[0] == "lines" {
			_ = out.Flush() // the next call reports an error
		}
	}
	return out.Flush()
}

// failOrWait has the first rank exit with 3 once all are up, and the others wait to be stopped.
func failOrWait(ranks int, dir string) error {
	file, err := os.OpenFile(filepath.Join(dir, failedAt), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		err = os.Mkdir(filepath.Join(dir, strconv.Itoa(os.Getpid())), 0o777)
		time.Sleep(time.Hour)
		return err
	}
	for up := 0; up < ranks; time.Sleep(50 * time.Millisecond) {
		entries, err := os.ReadDir(dir)
		up = len(entries)
		if err != nil {
			return err
		}
	}
	if _, err := fmt.Fprint(file, time.Now().UnixNano()); err != nil {
		return err
	}
	os.Exit(3)
	return nil
}
