// Package backlog says how much of the memory each tenant may have, and keeps the account of the events
// that were set aside for want of it. It calls no broker, keeps no timer, and is not safe for concurrent use.
package backlog

import (
	"hash/fnv"
	"slices"
)

// Tenant is 48 bits of the hash of a tenant's name. Two that collide only share a share and a backlog.
// It is stored in notes, so it may never change.
type Tenant uint64

// None is the Tenant of the empty name. Its events are never set aside.
const None Tenant = 0

// TenantOf hashes a name.
func TenantOf(name string) Tenant {
	if name == "" {
		return None
	}
	return Tenant(max(1, hash(name)&(1<<48-1)))
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // a hash does not fail
	return h.Sum64()
}

// Shares divides a memory among tenants. An event weighs its size, or the memory's
// mean for one event if that is more, so one figure keeps both bounds.
type Shares struct {
	slot, capacity, floor int
	held                  map[Tenant]int
	total                 int
	// Pinned is weight that can neither finish nor be set aside for now, and so is no one's to share.
	Pinned int
}

// NewShares returns the shares of a memory. None is less than a batch.
func NewShares(events, bytes, batchSize int) *Shares {
	slot := max(1, bytes/events)
	return &Shares{slot: slot, capacity: min(slot*events, bytes), floor: slot * max(batchSize, min(16, events/20)), held: map[Tenant]int{}}
}

// Weight returns that of an event.
func (s *Shares) Weight(size int) int { return max(size, s.slot) }

// Events returns the most events that have this weight together.
func (s *Shares) Events(weight int) int { return (weight + s.slot - 1) / s.slot }

// Add counts weight for a tenant, or takes it off if it is negative.
func (s *Shares) Add(t Tenant, weight int) {
	s.total += weight
	if held := s.held[t] + weight; held > 0 {
		s.held[t] = held
	} else {
		delete(s.held, t)
	}
}

// Held returns the weight of a tenant's events.
func (s *Shares) Held(t Tenant) int { return s.held[t] }

// Crowded reports whether the memory is nearly full, with the weight that is owed to events set aside.
func (s *Shares) Crowded(owed int) bool { return s.total+owed >= s.capacity/20*17 }

// MostAside is the number of tenants that can each be given the least share.
func (s *Shares) MostAside() int { return s.divided() / s.floor }

// divided is the part of the memory that tenants may keep. The rest is for reading on.
func (s *Shares) divided() int { return s.capacity - s.capacity/4 }

// Level returns the most that any tenant may hold. What one does not use goes to the others, and
// those that have events aside use all that they get.
func (s *Shares) Level(aside map[Tenant]int64) int {
	var demands []int
	for t, held := range s.held {
		if aside[t] == 0 && t != None {
			demands = append(demands, held)
		}
	}
	slices.Sort(demands)
	left, takers := s.divided()-s.held[None]-s.Pinned, len(demands)+len(aside)
	for _, demand := range demands {
		if takers == 1 || demand > left/takers {
			break
		}
		left, takers = left-demand, takers-1
	}
	// More than MostAside can come with the notes of other workers.
	return max(min(s.floor, s.divided()/max(1, len(aside))), left/max(1, takers), 1)
}
