package lanes

type orderKey struct{ tenant, key string }

// order chains the events of each order key.
type order[T any] struct {
	last   map[orderKey]*Event[T]
	behind int // events that are not the first of their chain
}

func (e *Event[T]) orderKey() orderKey { return orderKey{e.Key.Tenant, e.OrderKey} }

// add reports whether it is the event's turn.
func (o *order[T]) add(e *Event[T]) bool {
	if e.OrderKey == "" {
		return true
	}
	e.before, e.linked = o.last[e.orderKey()], true
	o.last[e.orderKey()] = e
	if e.before == nil {
		return true
	}
	e.before.next = e
	o.behind++
	return false
}

// finish takes out the first event of a chain, and returns the next or nil.
func (o *order[T]) finish(e *Event[T]) *Event[T] {
	if !e.linked {
		return nil
	}
	next := e.next
	e.linked, e.next = false, nil
	if next == nil {
		delete(o.last, e.orderKey())
		return nil
	}
	next.before = nil
	o.behind--
	return next
}

// skip takes out an event that is not the first of its chain.
func (o *order[T]) skip(e *Event[T]) {
	e.before.next = e.next
	if e.next != nil {
		e.next.before = e.before
	} else {
		o.last[e.orderKey()] = e.before
	}
	e.before, e.next, e.linked = nil, nil, false
	o.behind--
}

// cut takes out an event and those behind it, and returns them.
func (o *order[T]) cut(e *Event[T]) (cut []*Event[T]) {
	switch {
	case !e.linked:
	case e.before == nil:
		delete(o.last, e.orderKey())
	default:
		e.before.next, o.last[e.orderKey()] = nil, e.before
	}
	for e != nil {
		if e.before != nil {
			o.behind--
		}
		next := e.next
		e.before, e.next, e.linked = nil, nil, false
		cut, e = append(cut, e), next
	}
	return cut
}
