package checker

import "time"

// Order is a promise about the messages that one tenant has in one class and source partition.
type Order int

const (
	// FirstAttempts promises that first requests come in source order.
	FirstAttempts Order = iota
	// Strict promises also that no message is tried before every earlier one that is ever accepted has been.
	Strict
	// PerKey promises Strict among the messages that share an order key, and nothing else.
	PerKey
)

// CheckOrder finds messages that overtook an earlier one by more than jitter. With no jitter, the order within
// one instant counts too. Duplicates, and messages that never reached the sink, are not its concern.
func (h History) CheckOrder(order Order, jitter time.Duration) error {
	type line struct {
		tenant, class, key string
		partition          int
	}
	var f findings
	requests := h.byTime()
	turns := turnsOf(requests, order != FirstAttempts)
	latest := map[line]int{} // the request that ends the latest turn so far
	for _, m := range h.Published {
		turn, reached := turns[m.ref()]
		if !reached || order == PerKey && m.OrderKey == "" {
			continue
		}
		l := line{tenant: m.Tenant, class: m.Class, partition: m.Partition}
		if order == PerKey {
			l.key = m.OrderKey
		}
		before := latest[l]
		lead := requests[before].At.Sub(requests[turn.first].At)
		if turn.first < before && (jitter == 0 || lead > jitter) {
			f.addf("%v overtook %q of partition %d by %v, at %s",
				m.ref(), requests[before].ID, m.Partition, lead, stamp(requests[turn.first].At))
		}
		latest[l] = max(before, turn.last)
	}
	return f.err("order")
}

// A turn is the range of requests during which later messages must wait for this one.
type turn struct {
	first, last int
	accepted    bool
}

func turnsOf(requests []Request, untilAccepted bool) map[Ref]turn {
	turns := make(map[Ref]turn, len(requests))
	for i, r := range requests {
		t, seen := turns[r.ref()]
		if !seen {
			t = turn{first: i, last: i}
		}
		if untilAccepted && r.Accepted && !t.accepted {
			t.last, t.accepted = i, true
		}
		turns[r.ref()] = t
	}
	return turns
}
