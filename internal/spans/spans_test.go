package spans

import (
	"testing"

	"pgregory.net/rapid"
)

func TestSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		model := map[int64]bool{}
		for range rapid.IntRange(0, 20).Draw(t, "adds") {
			from := rapid.Int64Range(0, 50).Draw(t, "from")
			to := from + rapid.Int64Range(0, 8).Draw(t, "length")
			set.Add(from, to)
			for ; from < to; from++ {
				model[from] = true
			}
		}
		cut := rapid.Int64Range(0, 60).Draw(t, "cut")
		before := set.Before(cut)
		for position := range int64(60) {
			if before.Has(position) != (model[position] && position < cut) || !before.Valid() {
				t.Fatalf("%v: Before(%d) = %v", set, cut, before)
			}
			next := position
			for model[next] {
				next++
			}
			if set.Next(position) != next || set.Has(position) != model[position] || !set.Valid() {
				t.Fatalf("%v: Next(%d) = %d, want %d", set, position, set.Next(position), next)
			}
		}
	})
}
