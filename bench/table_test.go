package main

import "slices"

func Example_compare() {
	contenders, r := []contender{{name: "paceline"}, {name: "slow"}, {name: "quick"}}, make(results, 3)
	for _, noise := range []float64{0.9, 1, 1.1} {
		for i, speed := range []float64{8000, 10, 2000} {
			r.add(i, []float64{speed * noise})
		}
	}
	compare("calls/s", "2x", contenders, r, 0, slices.Max)
	// Output: | calls/s | 8,000 ±10% | slow 10 ±10%<br>quick 2,000 ±10% | 4.00x | 2x |
}
