package engine

import (
	"slices"
	"strconv"
	"testing"
)

const second, start = 1e6, 1.8e15

func alone(rule Rule) *Layout { return &Layout{Scopes: [][]Rule{{{Kind: Paced, Family: 1}, rule}}} }

func run(s *State, now, holder float64, op Op) (res Result) {
	if op.Units == nil {
		op.Units = []float64{1}
	}
	new(Machine).Apply(start+now, holder, &op, []*State{s}, &res)
	return res
}

func TestEachKindBooksItsStarts(t *testing.T) {
	for _, row := range []struct {
		rule Rule
		want []Run // of five requests, within 2.5 s
	}{
		{Rule{Kind: Paced, N: 1, Period: second}, []Run{{0, 1}, {second, 1}, {2 * second, 1}}},
		{Rule{Kind: Smooth, N: 1, Period: second, Burst: 2}, []Run{{0, 2}, {second, 1}, {2 * second, 1}}},
		{Rule{Kind: Stepped, N: 2, Period: 2 * second, Burst: 3}, []Run{{0, 3}, {2 * second, 2}}},
		{Rule{Kind: Window, N: 2, Period: 2 * second}, []Run{{0, 2}, {2 * second, 2}}},
		{Rule{Kind: Slots, N: 3, Period: second}, []Run{{0, 3}}},
	} {
		row.rule.Family = 10
		got := run(&State{}, 0, 1, Op{Verb: Take, Layout: alone(row.rule), Count: 5, Ahead: 2.5 * second}).Runs
		for i := range got {
			got[i].At -= start
		}
		if !slices.Equal(got, row.want) {
			t.Errorf("%+v booked %v", row.rule, got)
		}
	}
}

func TestTurnsFollowEachOtherUntilTheLineIsDeserted(t *testing.T) {
	s, layout := &State{}, alone(Rule{Kind: Smooth, Family: 10, N: 10, Period: second, Burst: 1})
	run(s, 0, 1, Op{Verb: Take, Layout: layout, Count: 100, Ahead: second})
	for i, row := range []struct{ now, held, at, count float64 }{
		{0, 0, 1.1, 1}, {0, 0, 1.2, 1}, {0, start + 1.2*second, 1.2, 0}, {0, 0, 1.3, 1}, {0.5, 0, 1.1, 1},
	} {
		got := run(s, row.now*second, float64(i+1), Op{Verb: Turn, Layout: layout, Count: 9, HeldTurn: row.held}).Runs
		if want := []Run{{start + row.at*second, row.count}}; !slices.Equal(got, want) {
			t.Errorf("row %d got %v, want %v", i, got, want)
		}
	}
}

func TestARememberedKeyIsNotPaused(t *testing.T) {
	s := &State{}
	run(s, 0, 1, Op{Verb: Remember, Ahead: second})
	during, after := run(s, second-1, 1, Op{Verb: Read}).State, run(s, second, 1, Op{Verb: Read}).State
	if !during.Remembered() || after.Remembered() || during.Gate != (Gate{}) {
		t.Errorf("got %+v and then %+v", during, after)
	}
}

func TestABuilderNamesEachKeyOnce(t *testing.T) {
	var b Builder
	for _, base := range []int{0, 5} {
		b.Reset()
		for i := range 30 {
			keys := []string{"shared", strconv.Itoa(base + i%10)}
			b.Add(keys, &Op{})
			if got := b.Ops[i].Keys; b.Names[got[0]] != keys[0] || b.Names[got[1]] != keys[1] || len(b.Names) > 11 {
				t.Fatalf("%v became %v of %v", keys, got, b.Names)
			}
		}
	}
}
