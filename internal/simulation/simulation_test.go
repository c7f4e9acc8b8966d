package simulation

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	seeds        = flag.Uint64("seeds", defaultSeeds, "run the seeds from 1 to this")
	oneSeed      = flag.Uint64("seed", 0, "run only this seed")
	noPostponing = flag.Bool("no-postponing", false, "let the broker postpone nothing, so that seeds with a flood fail")
	showTimeline = flag.Bool("timeline", false, "log every request, dead letter and log line")
)

func TestGuaranteesHoldUnderFaults(t *testing.T) {
	first, last := uint64(1), *seeds
	if *oneSeed > 0 {
		first, last = *oneSeed, *oneSeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { simulate(t, seed) })
		})
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newWorld(t, rand.New(rand.NewPCG(seed, 0)))
	w.run()
	if *showTimeline {
		t.Log("\n" + strings.Join(w.timeline, "\n"))
	}
	if len(w.flaws) == 0 {
		return
	}
	var report strings.Builder
	for _, guarantee := range slices.Sorted(maps.Keys(w.flaws)) {
		fmt.Fprintf(&report, "broken: %s, %s\n", guarantee, w.flaws[guarantee])
	}
	t.Errorf("replay with -seed %d\n%splan: %+v\nfaults: %v\nbounds: %v", seed, &report, *w.plan, w.plan.faults, w.bounds)
}
