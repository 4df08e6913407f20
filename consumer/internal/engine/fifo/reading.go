package fifo

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
)

// Ahead is how many messages the queue was told to read ahead. It reads two at least.
func (q *Queue) Ahead() int     { return q.ahead }
func (q *Queue) SetAhead(n int) { q.ahead = n }
func (q *Queue) readAhead() int { return max(q.ahead, 2) }

// RunningLow returns an item that is not in memory, if half of what was read ahead has gone.
func (q *Queue) RunningLow() *Item {
	if n := q.near.Len(); n > 0 {
		if it := q.near.At(min(q.readAhead()/2, n-1)); it.msg == nil && !it.done {
			return it
		}
	}
	return nil
}

// Reserve chooses messages to read from the delay log, and takes the memory for them. Each must
// then go to Load, Unload or Finish. The first is wanted, unless that is nil, and may pass the
// queue's share of the buffer: it could be all that the others wait for.
func (q *Queue) Reserve(wanted *Item, now when.Instant, room Room) (items []*Item) {
	add := func(it *Item) bool {
		if it == nil || it.done || it.part != noPart {
			return true
		}
		if len(items) > 0 && (!room.Left() || !q.Fits(Ahead)) {
			return false
		}
		q.reserve(it, Ahead)
		items, room.Messages, room.Bytes = append(items, it), room.Messages-1, room.Bytes-it.entry.Size
		return true
	}
	add(wanted)
	for _, it := range q.aside[:min(len(q.aside), q.readAhead())] {
		if !it.blocked && it.retry.NotBefore <= now && !add(it) {
			return items
		}
	}
	for i := 0; i < min(q.near.Len(), q.readAhead()) && add(q.near.At(i)); {
		i++
	}
	return items
}

// Load gives a reserved item that is not done its message.
func (q *Queue) Load(it *Item, m *message.Message) { it.msg = m }

// ShedAside lets go of the indexed messages that wait for a retry further off than soon, and, if
// memory is short, of those that wait for their key. They can be read again.
func (q *Queue) ShedAside(now when.Instant, soon time.Duration) {
	short := q.books.buffer.Above(Ahead, 2)
	for _, it := range q.aside {
		if it.run != nil && it.msg != nil && (it.retry.NotBefore.Sub(now) > soon || it.blocked && short) {
			q.Unload(it)
		}
	}
}

// Shed lets go of every indexed message that is not in flight, and stops reading far ahead.
func (q *Queue) Shed() {
	for it := range q.begun {
		if it.run != nil && it.msg != nil && !it.sending {
			q.Unload(it)
		}
	}
	q.ahead = 0
}
