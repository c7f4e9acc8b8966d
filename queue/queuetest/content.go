package queuetest

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/paceline-go/paceline/queue"
)

// awkward returns messages that some broker cannot carry as they are. Each has its index as its KeyAttribute.
func awkward() []*queue.Message {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	var many []queue.Attribute
	for n := range 12 {
		many = append(many, queue.Attribute{Name: fmt.Sprintf("a%02d", n), Value: []byte("v")})
	}
	trail := &queue.Trail{
		Pipeline: "contacts", Token: "0123456789abcdefghjkmnpqr", Origin: "events.jsonl:17", Reason: "422",
		Attempts: 2, Reply: "no\x00 <email>\n", FailedAt: time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC),
	}
	body := []byte("{}")
	messages := []*queue.Message{
		{Body: []byte(`{"id": 9007199254740993, "name": "Zoë 山田"}`), Key: []byte("acme")},
		{Body: []byte(" two\r\nlines \n")},
		{},
		{Body: everyByte},
		{Body: []byte("\"\uffff\"")},
		{Body: bytes.Repeat([]byte("large "), 30_000)},
		{Body: []byte(`{"paceline_envelope":1,"body":"inner"}`), Trail: trail},
		{Body: body, Key: everyByte},
		{Body: body, Key: []byte("with space")},
		{Body: body, Attributes: many},
		{Body: body, Attributes: many[:9], Trail: trail},
		{Body: body, Attributes: []queue.Attribute{{Name: "binary", Value: everyByte}, {Name: "control", Value: []byte("\x01")}}},
		{Body: body, Attributes: []queue.Attribute{{Name: "empty"}}},
		{Body: body, Attributes: []queue.Attribute{{Name: "AWS.odd name", Value: []byte("v")}}},
		{Body: body, Attributes: []queue.Attribute{{Name: "twice", Value: []byte("1")}, {Name: "twice", Value: []byte("2")}}},
		{Body: body, Key: []byte("dead"), Trail: trail},
		{Body: everyByte, Key: everyByte[1:], Trail: trail},
	}
	for i, m := range messages {
		m.Attributes = append([]queue.Attribute{{Name: queue.KeyAttribute, Value: []byte(strconv.Itoa(i))}}, m.Attributes...)
	}
	return messages
}

func roundTrip(f fixture) {
	sent, want := awkward(), awkward()
	f.send(sent...)
	if diff := cmp.Diff(want, sent); diff != "" {
		f.Fatalf("Send changed its messages: %s", diff)
	}
	// Attributes with different names have no order on SQS.
	byName := cmpopts.SortSlices(func(a, b queue.Attribute) bool { return a.Name < b.Name })
	r := f.hold(queue.Stopped)
	for range want {
		m := r.take(1)[0]
		r.ack(m)
		key, _ := m.Attribute(queue.KeyAttribute)
		i, err := strconv.Atoi(string(key))
		if err != nil || i >= len(want) || want[i] == nil {
			f.Fatalf("got a message with the %s %q, which was not sent or has come already", queue.KeyAttribute, key)
		}
		got := &queue.Message{Body: m.Body, Key: m.Key, Attributes: m.Attributes, Trail: m.Trail}
		if diff := cmp.Diff(want[i], got, cmpopts.EquateEmpty(), byName); diff != "" {
			f.Errorf("message %d (-sent +fetched): %s", i, diff)
		}
		want[i] = nil
	}
}

func distinctTokens(f fixture) {
	same := &queue.Message{Body: []byte("{}")}
	dead := &queue.Message{Body: []byte("{}"), Trail: &queue.Trail{Pipeline: "p", Token: "kept"}}
	f.send(same, same, dead)
	f.send(same, dead)
	r := f.hold(queue.Stopped)
	identities, tokens := map[string]bool{}, map[string]int{}
	for range 5 {
		m := r.take(1)[0]
		r.ack(m)
		if key, _ := m.Attribute(queue.KeyAttribute); len(key) == 0 && m.Trail == nil {
			f.Errorf("%s was not stamped", m.ID)
		}
		identities[m.Identity] = true
		tokens[m.TokenFor("p")]++
	}
	if len(identities) != 5 || len(tokens) != 4 || tokens["kept"] != 2 {
		f.Errorf("got the identities %v and the tokens %v: want 5 identities, 3 new tokens and the trail's twice", identities, tokens)
	}
}

func order(f fixture) {
	const keys, total = 3, 45
	var messages []*queue.Message
	for n := range total {
		messages = append(messages, &queue.Message{Body: []byte(strconv.Itoa(n)), Key: fmt.Appendf(nil, "key-%d", n%keys)})
	}
	f.send(messages[:35]...)
	f.send(messages[35:]...)
	r := f.hold(queue.Stopped)
	if !r.info.Ordered {
		f.Skip("the source promises no order")
	}
	// What is handed back must keep its place.
	first, _ := r.fetch(f.step(), 5, 1<<30)
	r.release(first...)
	r.close()

	r = f.hold(queue.Drained)
	last := map[string]int{}
	fetched := r.rest(r.ack)
	for _, m := range fetched {
		n, _ := strconv.Atoi(string(m.Body))
		if n < last[string(m.Key)] {
			f.Errorf("%s: message %d came after %d", m.Key, n, last[string(m.Key)])
		}
		last[string(m.Key)] = n
	}
	f.sameBodies(fetched, messages)
}

func fetchLimits(f fixture) {
	sent := numbered(30)
	f.send(sent...)
	r := f.hold(queue.Stopped)
	taken := append(r.take(1), r.take(3)...)
	small, _ := r.fetch(f.step(), 26, 1)
	if len(small) > max(1, r.info.MaxFetch) {
		f.Errorf("a Fetch of 1 byte returned %d messages", len(small))
	}
	taken = append(taken, small...)
	taken = append(taken, r.take(len(sent)-len(taken))...)
	r.ack(taken...)
	f.sameBodies(taken, sent)
}
