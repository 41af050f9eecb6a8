// Charts draws the JSON results of bench/collectives and bench/launch as SVG on standard output.
package main

import (
	"encoding/json"
	"fmt"
	"html"
	"log"
	"math"
	"os"
	"strings"
)

// results holds the fields that are drawn, from either benchmark.
type results struct {
	Tables []struct {
		Title string
		Rows  []struct {
			Bytes int
			Ratio float64
		}
	}
	Cases []struct {
		Name      string
		Launchers []struct {
			Launcher string
			Seconds  float64 `json:"median_seconds"`
		}
	}
}

const (
	width  = 880.0
	accent = "#0072b2"
	grey   = "#999999"
)

var palette = []string{accent, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", grey}

// svg collects SVG elements.
type svg struct{ strings.Builder }

func (p *svg) add(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *svg) text(x, y float64, anchor, text string) {
	p.add("<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text>", x, y, anchor, html.EscapeString(text))
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: charts RESULTS.json > PICTURE.svg")
	}
	data, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var r results
	if err := json.Unmarshal(data, &r); err != nil || len(r.Tables)+len(r.Cases) == 0 {
		log.Fatalf("%s holds no results of make bench-collectives or make bench-launch", os.Args[1])
	}
	var p svg
	draw := p.bars
	if len(r.Tables) > 0 {
		draw = p.ratios
	}
	height := draw(r)
	fmt.Printf("<svg xmlns='http://www.w3.org/2000/svg' width='%.0f' height='%.0f' "+
		"font-family='sans-serif' font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n",
		width, height, p.String())
}

// ratios draws each table's speed-up over the fastest peer against size, on logarithmic axes.
func (p *svg) ratios(r results) (height float64) {
	const left, right, top, bottom = 60.0, width - 30, 34.0, 320.0
	smallest, largest, lowest, highest := math.Inf(1), 0.0, -1.0, 2.0
	for _, table := range r.Tables {
		for _, row := range table.Rows {
			size, ratio := math.Log2(float64(row.Bytes)), math.Log2(row.Ratio)
			smallest, largest = min(smallest, size), max(largest, size)
			lowest, highest = min(lowest, math.Floor(ratio)), max(highest, math.Ceil(ratio))
		}
	}
	x := func(log2 float64) float64 { return left + (log2-smallest)/max(largest-smallest, 1)*(right-left) }
	y := func(log2 float64) float64 { return bottom - (log2-lowest)/(highest-lowest)*(bottom-top) }
	p.text(left, 20, "start", "The fastest peer's time over gorun's: above 1x, gorun is faster")
	for level := lowest; level <= highest; level++ {
		p.add("<path d='M%.0f %.1fH%.0f' stroke='%s'/>",
			left, y(level), right, map[bool]string{true: "black", false: "#dddddd"}[level == 0])
		p.text(left-8, y(level)+4, "end", fmt.Sprint(math.Exp2(level), "x"))
	}
	for _, row := range r.Tables[0].Rows {
		unit := int(math.Log2(float64(row.Bytes))) / 10
		p.text(x(math.Log2(float64(row.Bytes))), bottom+18, "middle",
			fmt.Sprint(row.Bytes>>(10*unit), []string{" B", " KiB", " MiB", " GiB"}[unit]))
	}
	for i, table := range r.Tables {
		var points []string
		for _, row := range table.Rows {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(math.Log2(float64(row.Bytes))), y(math.Log2(row.Ratio))))
		}
		color := palette[i%len(palette)]
		height = bottom + 44 + 18*float64(i)
		p.add("<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>", strings.Join(points, " "), color)
		p.add("<path d='M%.0f %.0fh24' stroke='%s' stroke-width='2'/>", left, height-4, color)
		p.text(left+32, height, "start", table.Title)
	}
	return height + 12
}

// bars draws each case's median times, on a scale of its own.
func (p *svg) bars(r results) (height float64) {
	const left, longest, row = 130.0, width - 240, 18.0
	for _, c := range r.Cases {
		height += 1.6 * row
		p.text(10, height, "start", c.Name)
		slowest := 0.0
		for _, l := range c.Launchers {
			slowest = max(slowest, l.Seconds)
		}
		for _, l := range c.Launchers {
			if l.Seconds <= 0 {
				continue // it never finished
			}
			height += row
			length := max(l.Seconds/slowest*longest, 1)
			p.text(left-8, height, "end", l.Launcher)
			p.add("<rect x='%.0f' y='%.0f' width='%.1f' height='%.0f' fill='%s'/>",
				left, height-12, length, row-4, map[bool]string{true: accent, false: grey}[l.Launcher == "gorun"])
			p.text(left+length+6, height, "start", fmt.Sprintf("%.1f ms", 1000*l.Seconds))
		}
	}
	return height + 12
}
