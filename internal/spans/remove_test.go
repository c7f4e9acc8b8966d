package spans

import (
	"math/rand/v2"
	"testing"
)

func TestRemoveAgreesWithAPlainSet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set Set
	var plain [50]bool
	for range 2000 {
		from, add := random.Int64N(40), random.IntN(2) == 0
		to := from + random.Int64N(10)
		if add {
			set.Add(from, to)
		} else {
			set.Remove(from, to)
		}
		for position := range int64(len(plain)) {
			if from <= position && position < to {
				plain[position] = add
			}
			if set.Has(position) != plain[position] || !set.Valid() {
				t.Fatalf("%v is wrong at %d", set, position)
			}
		}
	}
}
