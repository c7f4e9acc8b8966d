package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/paceline-go/paceline/throttle/internal/engine"
)

// A reply is a string of little-endian doubles: the time, and then entries. An entry is three numbers. The first is
// its kind, plus its op's index times perOp, plus a small detail times perDetail. An op with no outcome is done, and a
// Take that is done and has no run was granted whole and at once.
type reply []byte

// The kinds of entry: their detail, and their two other numbers. A place is a rule's index times mostScopes, plus its scope.
const (
	anOutcome = iota // the outcome; Result.Early, and the scope that a Take is behind
	aRun             // none; its time and count
	aWait            // its place; its time and step. The shared one comes first.
	aMark            // the unit; its mark
	aLevel           // the place of the tightest rule; when it is full, and what it has left
	aMeter           // how much data it has; its family and period. Its expiry and the data follow.

	perOp, perDetail, mostScopes = 1 << 3, 1 << 15, 1 << 5
)

var errReply = errors.New("the script's reply is malformed")

func (r *reply) next() float64 {
	number := math.Float64frombits(binary.LittleEndian.Uint64(*r))
	*r = (*r)[8:]
	return number
}

func (r reply) has(numbers int) bool { return len(r) >= 8*numbers }

func waitAt(place int, at, step float64) engine.Wait {
	scope := place & (mostScopes - 1)
	return engine.Wait{At: at, Scope: scope, Rule: (place - scope) / mostScopes, Step: step}
}

// decode fills in the time and the results of b.
func (r reply) decode(b *engine.Batch) error {
	if !r.has(1) {
		return errReply
	}
	b.Begin(r.next())
	for i := range b.Ops {
		if b.Ops[i].Verb == engine.Read {
			b.Results[i].State = &engine.State{}
		}
	}
	for r.has(3) {
		tag := int(r.next())
		rest := tag & (perDetail - 1)
		i := rest / perOp
		if i >= len(b.Ops) || !r.entry(rest%perOp, (tag-rest)/perDetail, &b.Ops[i], &b.Results[i]) {
			return errReply
		}
	}
	if len(r) > 0 {
		return errReply
	}
	for i := range b.Ops {
		if op, res := &b.Ops[i], &b.Results[i]; op.Verb == engine.Take && op.Count > 0 && res.Outcome == engine.Done && len(res.Runs) == 0 {
			res.Runs = append(res.Runs, engine.Run{At: b.Now, Count: op.Count})
		}
	}
	return nil
}

// entry reads one entry into res, and reports whether it made sense.
func (r *reply) entry(kind, detail int, op *engine.Op, res *engine.Result) bool {
	x, y := r.next(), r.next()
	switch {
	case kind == anOutcome:
		res.Outcome, res.Early, res.Own.Scope = engine.Outcome(detail), x, int(y)
	case kind == aRun:
		res.Runs = append(res.Runs, engine.Run{At: x, Count: y})
	case kind == aWait && res.Shared.At == 0:
		res.Shared = waitAt(detail, x, y)
	case kind == aWait:
		res.Own = waitAt(detail, x, y)
	case kind == aMark && detail >= 0 && detail < len(op.Units):
		if res.Marks == nil {
			res.Marks = make([]float64, len(op.Units))
		}
		res.Marks[detail] = x
	case kind == aLevel:
		res.Tightest, res.Left = waitAt(detail, max(res.Now, x), 0), y
	case kind == aMeter && res.State != nil && detail >= 0 && r.has(1+detail):
		m := &engine.Meter{Family: x, Period: y, Expires: r.next(), Data: make([]float64, detail)}
		for i := range m.Data {
			m.Data[i] = r.next()
		}
		return addMeter(res.State, m)
	default:
		return false
	}
	return true
}

// addMeter adds a meter to s. The script keeps the gate as a note.
func addMeter(s *engine.State, m *engine.Meter) bool {
	const gateNote = 0
	if m.Family != engine.NoteFamily || m.Period != gateNote {
		s.Meters = append(s.Meters, m)
		return true
	}
	fields := s.Gate.Fields()
	if len(fields) != len(m.Data) {
		return false
	}
	for i, field := range fields {
		*field = m.Data[i]
	}
	return true
}
