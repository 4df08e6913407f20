package fifo

import (
	"maps"
	"math"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
)

// Saved is what a queue's next owner needs beside the inbox and the backlog index.
type Saved struct {
	Indexed Tally
	// Open counts the messages that the next owner should find in the inbox.
	Open int64
	Marks
}

// Marks are what has happened to messages that are still stored. Runs themselves do not change.
// A queue keeps another owner's marks until it has the run in memory, or the message is done.
type Marks struct {
	// LastIndexed is the highest seq that the backlog has had.
	LastIndexed int64
	// Done lists the finished entries of partly finished runs, by the runs' first seq.
	Done map[int64]bitset.Set
	// Retries are by seq.
	Retries map[int64]Retry
}

func (m *Marks) none() bool { return m.LastIndexed == 0 && len(m.Done) == 0 && len(m.Retries) == 0 }

// Save shares memory with the queue, so the result must be encoded before the queue changes.
func (q *Queue) Save() Saved {
	s := Saved{Indexed: q.count.in[indexed], Open: q.count.Open(), Marks: q.saved}
	s.Done, s.Retries = maps.Clone(s.Done), maps.Clone(s.Retries)
	for _, r := range q.runs {
		if r.done.Len() > 0 {
			put(&s.Done, r.first, r.done)
		}
	}
	for _, items := range [...][]*Item{q.sending, q.aside} {
		for _, it := range items {
			if it.retry.Attempts > 0 {
				put(&s.Retries, it.entry.Seq, it.retry)
			}
		}
	}
	return s
}

func put[V any](m *map[int64]V, key int64, value V) {
	if *m == nil {
		*m = make(map[int64]V)
	}
	(*m)[key] = value
}

// Restore continues a new queue from another owner's Save and Oldest. The open messages must
// follow in order, each through Reopen.
func (q *Queue) Restore(s Saved, oldest when.Instant) {
	if s.Indexed.Cost < s.Indexed.Count {
		s.Indexed.Cost = math.MaxInt64 // the first release let the sum wrap around
	}
	q.credit(indexed, s.Indexed)
	q.unpaged, q.saved, q.reached = s.Indexed, s.Marks, oldest
}

// Reopen takes an open message of the last owner's if it goes before part of the backlog. That
// owner had it in memory, so there is room. Any other message is for Add or Park.
func (q *Queue) Reopen(a Arrival) (taken bool) {
	if taken = a.Record.Seq(a.Index) <= q.saved.LastIndexed; taken {
		q.early = append(q.early, q.adopt(a, held))
	}
	return taken
}

// Plain reports whether a next owner would need only the count of open messages.
func (q *Queue) Plain() bool {
	return q.count.Backlog() == 0 && q.saved.none() && len(q.aside) == 0 &&
		!slices.ContainsFunc(q.sending, func(it *Item) bool { return it.retry.Attempts > 0 })
}

// Forget makes an empty queue the same as a new one, and reports whether that changes what Save returns.
func (q *Queue) Forget() (changed bool) {
	if changed = !q.saved.none(); changed {
		q.backlog = backlog{}
	}
	return changed
}

// Preview copies what is needed to list the first count messages that are not parked.
func (q *Queue) Preview(count int) index.Preview {
	p := index.Preview{After: q.paged}
	for it := range q.begun {
		p.Known = append(p.Known, index.Listed{Entry: it.entry, Message: it.msg})
	}
	for _, r := range q.runs {
		for e := range r.waiting(r.expanded) {
			p.Known = append(p.Known, index.Listed{Entry: e})
		}
	}
	if p.Gap = q.unpaged.Count > 0 && len(p.Known) < count; p.Gap {
		for first, done := range q.saved.Done {
			put(&p.Done, first, done.Clone())
		}
	}
	for _, it := range q.early {
		p.Known = append(p.Known, index.Listed{Entry: it.entry, Message: it.msg})
	}
	for it := range live(&q.tail) {
		if count--; count < 0 {
			break
		}
		p.Known = append(p.Known, index.Listed{Entry: it.entry, Message: it.msg})
	}
	return p
}
