// Package queue is the contract between the consumer and the brokers: a Source
// lends messages under a lease, and a Sink stores them.
//
// The drivers are in the packages below this one. They translate calls and
// little else: batching, retries and shutdown are the consumer's. Package
// queuetest checks a driver, yours included, against this contract.
package queue

import (
	"strings"
	"time"

	"github.com/paceline-go/paceline/tokens"
)

// KeyAttribute names the attribute or header that gives a message its identity.
// It is matched in any letter case.
const KeyAttribute = "idempotency-key"

// Message is one event. A producer fills in the first three fields at most.
type Message struct {
	Body []byte
	// Key is the Kafka key or the SQS message group.
	Key []byte
	// Attributes are the SQS message attributes or the Kafka headers.
	Attributes []Attribute
	// Trail is set on a dead letter, and on an event that has been one, or has been postponed.
	Trail *Trail

	// Token is the event's idempotency token, and Fetched when it left its source. The consumer sets them.
	Token   string
	Fetched time.Time
	// Result is what a handler wants stored in the consumer's Results sink.
	Result []byte

	// ID tells a person where the source holds the message, such as "events.jsonl:17".
	ID string
	// Identity is the same on each delivery of this message and on no other
	// message. Tokens are derived from it, so a driver may never change its form.
	Identity string
	// OrderKey is set where the source promises order among messages that share it.
	OrderKey string
	// Time is when the message entered the source, or zero if that is not known.
	Time time.Time
	// Receives counts deliveries, this one included, where the source counts them.
	Receives int
	// Place is set by a Rereader.
	Place Place
	// Lease says how long the message is ours. Nil means for as long as we like.
	Lease *Lease
	// Invalid says why the source could not read the message. It becomes a dead letter.
	Invalid error
	// Receipt is the driver's own.
	Receipt any
}

// Attribute is a named value beside the body. Kafka allows a name to repeat.
type Attribute struct {
	Name  string
	Value []byte
	// Type is the SQS data type, such as "Number". Empty means text, or bytes if the value is not text.
	Type string
}

// Trail is what paceline adds to a message when it moves it: the token to keep
// and, on a dead letter, what went wrong.
type Trail struct {
	Pipeline string `json:"pipeline"`
	Token    string `json:"token"`
	// Origin is the message's ID in the source where it failed.
	Origin   string    `json:"origin,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Attempts int       `json:"attempts,omitempty"`
	Reply    string    `json:"reply,omitempty"`
	FailedAt time.Time `json:"failed_at,omitzero"`
	// Replaced counts the earlier events of its order key that a dead letter stands for.
	Replaced int `json:"replaced,omitempty"`
	// Arrived is when a postponed message first entered its source. It becomes the message's Time.
	Arrived time.Time `json:"arrived,omitzero"`
}

// Attribute returns the value of the last attribute with that name, in any letter case.
func (m *Message) Attribute(name string) (value []byte, ok bool) {
	for _, a := range m.Attributes {
		if strings.EqualFold(a.Name, name) {
			value, ok = a.Value, true
		}
	}
	return value, ok
}

// Size is the number of bytes in the body, the key and the attributes.
func (m *Message) Size() int {
	size := len(m.Body) + len(m.Key)
	for _, a := range m.Attributes {
		size += len(a.Name) + len(a.Value) + len(a.Type)
	}
	return size
}

// TokenFor returns the message's idempotency token in a pipeline: the one that
// its trail keeps for that pipeline, or else one derived from the pipeline's name
// and the message's KeyAttribute, or else its Identity.
func (m *Message) TokenFor(pipeline string) string {
	if m.Trail != nil && m.Trail.Token != "" && m.Trail.Pipeline == pipeline {
		return m.Trail.Token
	}
	if key, _ := m.Attribute(KeyAttribute); len(key) > 0 {
		return tokens.Derive(pipeline, "key", string(key))
	}
	return tokens.Derive(pipeline, "identity", m.Identity)
}
