package fifo

import (
	"math"

	"github.com/weir/weir/consumer/internal/engine/index"
)

// place says where a message that is not yet done is kept.
type place uint8

const (
	held     place = iota // open, in memory, waiting for its turn or being sent
	outbound              // open, in memory, waiting to be deferred
	parked                // open, but left in the inbox for want of memory
	indexed               // in the delay log and the backlog index
	places
)

// Tally adds up messages. A Cost that reaches math.MaxInt64 stays there until none is left.
type Tally struct{ Count, Cost, Bytes int64 }

func tallyOf(e *index.Entry) Tally { return Tally{1, e.Cost, e.Size} }

func (t Tally) plus(u Tally) Tally {
	return Tally{t.Count + u.Count, min(t.Cost, math.MaxInt64-u.Cost) + u.Cost, t.Bytes + u.Bytes}
}

func (t Tally) minus(u Tally) Tally {
	switch t.Count, t.Bytes = t.Count-u.Count, t.Bytes-u.Bytes; {
	case t.Count == 0:
		t.Cost = 0
	case t.Cost < math.MaxInt64:
		t.Cost -= u.Cost
	}
	return t
}

// Tallies count messages by where they are kept.
type Tallies struct{ in [places]Tally }

// Held messages are in memory, and wait for their turn or are being sent.
func (t *Tallies) Held() Tally { return t.in[held] }

// Outbound messages are in memory, and wait to be deferred.
func (t *Tallies) Outbound() Tally { return t.in[outbound] }

// Parked messages were left in the inbox for want of memory.
func (t *Tallies) Parked() Tally { return t.in[parked] }

// Indexed messages are in the delay log and the backlog index.
func (t *Tallies) Indexed() Tally { return t.in[indexed] }

// Open counts the messages that a next owner would find in the inbox.
func (t *Tallies) Open() int64 { return t.in[held].Count + t.in[outbound].Count + t.in[parked].Count }

// Backlog counts the messages that are in the delay log or on their way there.
func (t *Tallies) Backlog() int64 {
	return t.in[indexed].Count + t.in[outbound].Count + t.in[parked].Count
}

// Len counts all messages.
func (t *Tallies) Len() int64 { return t.Backlog() + t.in[held].Count }

func (t *Tallies) Total() Tally {
	return t.in[held].plus(t.in[outbound]).plus(t.in[parked]).plus(t.in[indexed])
}

// Books are the sums that some queues, a shard's, keep together.
type Books struct {
	Tallies
	buffer *Buffer
}

// NewBooks returns the books of queues that draw on that buffer.
func NewBooks(buffer *Buffer) *Books { return &Books{buffer: buffer} }

func (q *Queue) credit(p place, t Tally) {
	q.count.in[p], q.books.in[p] = q.count.in[p].plus(t), q.books.in[p].plus(t)
}

func (q *Queue) debit(p place, t Tally) {
	q.count.in[p], q.books.in[p] = q.count.in[p].minus(t), q.books.in[p].minus(t)
}

func (q *Queue) setPlace(it *Item, p place) {
	q.debit(it.place, tallyOf(&it.entry))
	it.place = p
	q.credit(p, tallyOf(&it.entry))
}
