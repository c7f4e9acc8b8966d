package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// contender is one way to do a row's job. Each run returns the same few figures.
type contender struct {
	name string
	run  func() []float64
}

func (c contender) ours() bool { return strings.HasPrefix(c.name, "paceline") }

// sample is one figure of one contender over the rounds.
type sample []float64

func (s sample) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// String gives the median, and half the range as a share of it.
func (s sample) String() string {
	return fmt.Sprintf("%s ±%.0f%%", figure(s.median()), 50*(slices.Max(s)-slices.Min(s))/max(s.median(), 1e-9))
}

func figure(value float64) string {
	if value >= 1000 {
		return humanize.Comma(int64(value))
	}
	return fmt.Sprintf("%.3g", value)
}

// results holds samples by contender, then by figure.
type results [][]sample

func (r results) add(contender int, figures []float64) {
	for i, value := range figures {
		if i == len(r[contender]) {
			r[contender] = append(r[contender], nil)
		}
		r[contender][i] = append(r[contender][i], value)
	}
}

// race runs the contenders in turn, round after round, so that noise falls on all of them.
func race(contenders []contender) results {
	r := make(results, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			r.add(i, c.run())
		}
	}
	return r
}

func header(columns ...string) {
	row(columns...)
	row(slices.Repeat([]string{"---"}, len(columns))...)
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func comparisonHeader() { header("what", "paceline", "peers", "ratio to the best", "goal") }

// compare prints one figure of a race. The ratio is paceline's figure over the best peer's.
func compare(what, goal string, contenders []contender, r results, index int, best func([]float64) float64) {
	var ours, peers, ratios []string
	var others []float64
	for i, c := range contenders {
		if !c.ours() {
			peers, others = append(peers, c.name+" "+r[i][index].String()), append(others, r[i][index].median())
		}
	}
	for i, c := range contenders {
		if c.ours() {
			ours = append(ours, strings.TrimSpace(strings.TrimPrefix(c.name, "paceline")+" "+r[i][index].String()))
			ratios = append(ratios, fmt.Sprintf("%.2fx", r[i][index].median()/best(others)))
		}
	}
	row(what, strings.Join(ours, "<br>"), strings.Join(peers, "<br>"), strings.Join(ratios, "<br>"), goal)
}
