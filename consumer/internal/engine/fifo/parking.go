package fifo

import (
	"slices"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/inbox"
)

// stretch is a queue's parked messages in one inbox record. It is never empty.
type stretch struct {
	record    *inbox.Record
	positions bitset.Set
}

func extend(list []stretch, record *inbox.Record, position int) []stretch {
	if len(list) == 0 || list[len(list)-1].record != record {
		list = append(list, stretch{record: record})
	}
	list[len(list)-1].positions.Add(position)
	return list
}

// Park opens a message at the back, and leaves it in the inbox.
func (q *Queue) Park(a Arrival) {
	e := a.entry()
	a.Record.Open(a.Index)
	q.credit(parked, tallyOf(&e))
	q.parked = extend(q.parked, a.Record, a.Index)
}

// ParkedIn yields the records that have the queue's parked messages, in order.
func (q *Queue) ParkedIn(yield func(*inbox.Record) bool) {
	for _, s := range q.parked {
		if !yield(s.record) {
			return
		}
	}
}

// FirstParked names the oldest parked message. The record is nil if there is none.
func (q *Queue) FirstParked() (record *inbox.Record, position int) {
	if len(q.parked) == 0 {
		return nil, 0
	}
	return q.parked[0].record, q.parked[0].positions.Min()
}

// Unpark is Add for the FirstParked message, once it has been read again.
func (q *Queue) Unpark(a Arrival, hold bool) *Item {
	first := &q.parked[0]
	if first.positions.Remove(a.Index); first.positions.Len() == 0 {
		if *first, q.parked = (stretch{}), q.parked[1:]; len(q.parked) == 0 {
			q.parked = nil
		}
	}
	it := q.Add(a, hold)
	q.debit(parked, tallyOf(&it.entry))
	return it
}

// ParkOutbound leaves all outbound messages but the first in the inbox again, to free their memory.
// None may be between Gather and Index.
func (q *Queue) ParkOutbound() {
	if q.tail.Len() == 0 {
		return
	}
	first := pop(&q.tail)
	var back []stretch
	for q.tail.Len() > 0 {
		it := pop(&q.tail)
		back = extend(back, it.record, it.position)
		q.setPlace(it, parked)
		q.Unload(it)
	}
	q.tail.Push(first)
	q.parked = slices.Concat(back, q.parked)
}
