package redisstore

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// A request is the script's one argument, a string of little-endian doubles. It starts with the holder, the time or
// 0 for the server's, and how long to keep a key beyond its expiry. Groups of ops that differ only in their counts
// and keys follow. A group is a head, its layout's rules unless an earlier group had them, its units, and the count
// and the keys of each op. Indexes start at 1, as in Lua.
type request []byte

// longestGroup keeps a group's numbers within what Lua unpacks at once.
const longestGroup = 256

func encodeRequest(b *engine.Batch, now time.Time, idle time.Duration) request {
	var micros float64
	if !now.IsZero() {
		micros = float64(now.UnixMicro())
	}
	r := make(request, 0, 768+24*len(b.Ops)).add(b.Holder, micros, float64(idle.Microseconds()))
	layouts := []*engine.Layout{nil}
	for ops := b.Ops; len(ops) > 0; {
		size := 1
		for size < min(len(ops), longestGroup) && alike(&ops[0], &ops[size]) {
			size++
		}
		id := slices.Index(layouts, ops[0].Layout)
		isNew := id < 0
		if isNew {
			id, layouts = len(layouts), append(layouts, ops[0].Layout)
		}
		r, ops = r.addGroup(ops[:size], id, isNew), ops[size:]
	}
	return r
}

func alike(a, b *engine.Op) bool {
	return a.Verb == b.Verb && a.Flags == b.Flags && a.Layout == b.Layout && a.Ahead == b.Ahead && a.Unit == b.Unit &&
		a.Gate == b.Gate && argument(a) == argument(b) && len(a.Keys) == len(b.Keys) && slices.Equal(a.Units, b.Units)
}

// argument returns the field that only an op's verb uses. They all share one place.
func argument(op *engine.Op) float64 {
	return cmp.Or(op.Lead, op.BookedAt, op.Mark, op.Rev, op.Keep, op.HeldTurn)
}

func (r request) addGroup(ops []engine.Op, layoutID int, withLayout bool) request {
	op := &ops[0]
	units, ruleCount := op.Units, 0
	if op.Gate != nil { // a Swap has no units, and its gate takes their place
		for _, field := range op.Gate.Fields() {
			units = append(units, *field)
		}
	}
	var scopes [][]engine.Rule
	if withLayout {
		scopes = op.Layout.Scopes
	}
	for _, rules := range scopes {
		ruleCount += len(rules)
	}
	r = r.add(float64(op.Verb), float64(op.Flags), op.Ahead, argument(op), float64(op.Unit+1),
		float64(layoutID), float64(ruleCount), float64(len(units)), float64(len(op.Keys)), float64(len(ops)))
	for scope, rules := range scopes {
		for index := range rules {
			r = r.addRule(&rules[index], scope, index)
		}
	}
	r = r.add(units...)
	for i := range ops {
		r = r.add(ops[i].Count)
		for _, key := range ops[i].Keys {
			r = r.add(float64(key + 1))
		}
	}
	return r
}

func (r request) addRule(rule *engine.Rule, scope, index int) request {
	aligned := 0.0
	if rule.Aligned {
		aligned = 1
	}
	r = r.add(float64(rule.Kind), rule.Family, float64(rule.Unit+1), rule.N, rule.Period, rule.Burst, float64(scope), float64(index), aligned)
	return r.add(rule.Edges[:]...)
}

func (r request) add(numbers ...float64) request {
	for _, number := range numbers {
		r = binary.LittleEndian.AppendUint64(r, math.Float64bits(number))
	}
	return r
}
