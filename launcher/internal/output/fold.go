package output

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/textio"
)

const (
	// foldWindow is how long a line waits for other ranks to write the same.
	foldWindow = 500 * time.Millisecond
	// maxFolding bounds the bytes of the distinct lines that wait.
	maxFolding = 1 << 20
)

// folder writes a line that several ranks wrote once, with all their numbers in its tag. Each rank's lines keep
// their order. What is not a whole line with a tag such as "[3] " passes unchanged, after the lines that wait.
type folder struct {
	write func([]byte)

	mu sync.Mutex
	// waiting are numbered from first, and byText holds those numbers in ascending order.
	waiting []foldedLine
	first   int
	byText  map[string][]int
	// next is, by rank, the lowest number that its next line may have.
	next    map[int]int
	size    int
	midLine bool
	timer   *time.Timer
}

type foldedLine struct {
	text  string
	ranks []int
	due   time.Time
}

func newFolder(write func([]byte)) *folder {
	f := &folder{write: write, byText: map[string][]int{}, next: map[int]int{}}
	f.timer = time.AfterFunc(foldWindow, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		now := time.Now()
		f.finish(f.release(nil, func() bool { return !f.waiting[0].due.After(now) }))
	})
	return f
}

func (f *folder) put(data []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var out []byte
	for line := range bytes.Lines(data) {
		whole := line[len(line)-1] == '\n'
		if rank, text, tagged := cutRank(line); tagged && whole && !f.midLine {
			f.add(rank, string(text))
			out = f.release(out, func() bool { return f.size > maxFolding })
		} else {
			out = append(f.release(out, always), line...)
		}
		f.midLine = !whole
	}
	f.finish(out)
}

// flush writes all that waits.
func (f *folder) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finish(f.release(nil, always))
}

func always() bool { return true }

// cutRank splits a line into the number in its tag and the rest.
func cutRank(line []byte) (rank int, text []byte, tagged bool) {
	tag, text, found := bytes.Cut(line, []byte("] "))
	if !found || !bytes.HasPrefix(tag, []byte("[")) {
		return 0, nil, false
	}
	rank, err := strconv.Atoi(string(tag[1:]))
	return rank, text, err == nil
}

// add joins the rank to the first such line that follows its previous one.
func (f *folder) add(rank int, text string) {
	numbers := f.byText[text]
	i, _ := slices.BinarySearch(numbers, f.next[rank])
	if i == len(numbers) {
		numbers = append(numbers, f.first+len(f.waiting))
		f.waiting = append(f.waiting, foldedLine{text: text, due: time.Now().Add(foldWindow)})
		f.byText[text], f.size = numbers, f.size+len(text)
	}
	line := &f.waiting[numbers[i]-f.first]
	line.ranks, f.next[rank] = append(line.ranks, rank), numbers[i]+1
}

// release appends the oldest line to out, for as long as there is one and due holds.
func (f *folder) release(out []byte, due func() bool) []byte {
	for len(f.waiting) > 0 && due() {
		line := f.waiting[0]
		slices.Sort(line.ranks)
		out = append(append(out, "["+textio.Ranges(line.ranks)+"] "...), line.text...)
		f.waiting, f.first, f.size = f.waiting[1:], f.first+1, f.size-len(line.text)
		if f.byText[line.text] = f.byText[line.text][1:]; len(f.byText[line.text]) == 0 {
			delete(f.byText, line.text)
		}
	}
	return out
}

// finish writes out, and sets the timer for what still waits.
func (f *folder) finish(out []byte) {
	if len(out) > 0 {
		f.write(out)
	}
	if len(f.waiting) > 0 {
		f.timer.Reset(time.Until(f.waiting[0].due))
	}
}

// Fold has the console fold the lines that carry their rank as a tag. It is called before any output comes.
func (c *Console) Fold() {
	for _, m := range slices.Compact(slices.Clone(c.mergers[:])) {
		write := m.write
		f := newFolder(func(data []byte) { write(data, "") })
		m.write, c.folders = func(data []byte, _ string) { f.put(data) }, append(c.folders, f)
	}
}
