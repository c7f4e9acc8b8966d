package main

import (
	"fmt"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// plotCalls draws, for each waiter, the calls that reached the API in the second up to each moment.
func plotCalls() {
	const rate = 200
	p := plot.New()
	p.Title.Text = fmt.Sprintf("Four processes against a cap of %d/s: calls above the cap are refused", rate)
	p.X.Label.Text, p.Y.Label.Text, p.Legend.Top = "seconds", "calls in the last second", true
	for i, w := range waiters {
		t := w.try(rate, 4)
		var points plotter.XYs
		for at := time.Duration(0); at <= 3**span; at += 20 * time.Millisecond {
			from, _ := slices.BinarySearchFunc(t.arrivals, t.arrivals[0].Add(at-time.Second), time.Time.Compare)
			to, _ := slices.BinarySearchFunc(t.arrivals, t.arrivals[0].Add(at), time.Time.Compare)
			points = append(points, plotter.XY{X: at.Seconds(), Y: float64(to - from)})
		}
		line := must(plotter.NewLine(points))
		if line.Color = plotutil.DarkColors[i%len(plotutil.DarkColors)]; i == 0 {
			line.Width = vg.Points(2.5)
		}
		p.Add(line)
		p.Legend.Add(fmt.Sprintf("%s: %.0f%% used, %.0f refused", w.label, 100*t.used, t.refused), line)
	}
	limit := plotter.NewFunction(func(float64) float64 { return rate })
	limit.Dashes = plotutil.Dashes(1)
	p.Add(limit)
	fmt.Println("in", *plotPath)
	check(p.Save(22*vg.Centimeter, 11*vg.Centimeter, *plotPath))
}
