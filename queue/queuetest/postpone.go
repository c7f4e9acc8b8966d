package queuetest

import (
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/paceline-go/paceline/queue"
)

// postponer opens a source, and skips the case unless it declares that it can postpone.
func (f fixture) postponer(until queue.Until) (reader, queue.Postponer) {
	f.Helper()
	f.send(numbered(1)...) // some sources do not open until something has been written
	r := f.hold(until)
	if r.info.MaxDelay == 0 {
		f.Skip("the source cannot postpone")
	}
	postponer, ok := r.source.(queue.Postponer)
	if !ok || r.info.Ordered {
		f.Fatalf("with a MaxDelay, want a Postponer (%t) that is not Ordered (%t)", ok, !r.info.Ordered)
	}
	return r, postponer
}

func postponeDelay(f fixture) {
	r, postponer := f.postponer(queue.Drained)
	first := r.take(1)[0]
	moved := &queue.Message{
		Body: first.Body, Key: first.Key, Attributes: first.Attributes,
		Trail: &queue.Trail{Pipeline: "p", Token: first.TokenFor("p"), Arrived: first.Time},
	}
	// The delay is no whole number of seconds, and long enough for a drain that overlooks the copy to end.
	delay, began := min(7*quiet, r.info.MaxDelay), time.Now()
	f.check("Postpone", postponer.Postpone(f.step(), []*queue.Message{moved}, []time.Duration{delay}))
	r.ack(first)
	if measurer, ok := r.source.(queue.Measurer); ok {
		for ctx := f.step(); ; time.Sleep(100 * time.Millisecond) {
			count, err := measurer.Backlog(ctx)
			if count == 1 && err == nil {
				break
			}
			if ctx.Err() != nil {
				f.Fatalf("Backlog is %d (%v), want the delayed copy counted", count, err)
			}
		}
	}
	again := r.take(1)[0]
	if waited := time.Since(began); waited < delay {
		f.Errorf("a copy delayed by %v came after %v", delay, waited)
	}
	if again.TokenFor("p") != first.TokenFor("p") {
		f.Errorf("the token went from %s to %s", first.TokenFor("p"), again.TokenFor("p"))
	}
	r.ack(again)
	f.sameBodies(r.rest(r.ack), nil)
}

func postponeContent(f fixture) {
	r, postponer := f.postponer(queue.Stopped)
	r.ack(r.take(1)...)
	arrived := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	copies, want := awkward(), map[string]*queue.Message{}
	for i, m := range awkward() {
		token, _ := m.Attribute(queue.KeyAttribute)
		m.Trail = &queue.Trail{Pipeline: "p", Token: string(token), Arrived: arrived}
		copies[i].Trail, want[string(token)] = new(*m.Trail), m
	}
	f.check("Postpone", postponer.Postpone(f.step(), nil, nil))
	f.check("Postpone", postponer.Postpone(f.step(), copies, make([]time.Duration, len(copies))))
	byName := cmpopts.SortSlices(func(a, b queue.Attribute) bool { return a.Name < b.Name })
	for range copies {
		m := r.take(1)[0]
		r.ack(m)
		token := m.TokenFor("p")
		got := &queue.Message{Body: m.Body, Key: m.Key, Attributes: m.Attributes, Trail: m.Trail}
		if diff := cmp.Diff(want[token], got, cmpopts.EquateEmpty(), byName); diff != "" {
			f.Errorf("copy %s (-postponed +fetched): %s", token, diff)
		}
		if !m.Time.Equal(arrived) {
			f.Errorf("copy %s has the Time %v, want its trail's %v", token, m.Time, arrived)
		}
		delete(want, token)
	}
}
