// Package fifo keeps one lane's messages in order, wherever they are: in flight, in memory, in the
// delay log or still in the inbox. It decides nothing about limits or time, and does no I/O: it
// says what it needs, and is handed what was read or written.
package fifo

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/leaky"
)

// maxAside bounds the messages that a queue passes over before it waits for one of them.
const maxAside = 1024

// Order says which messages may overtake one that waits for a retry.
type Order uint8

// The orders. A queue may change between the first two.
const (
	ByKey   Order = iota // those with another key, or with none
	Strict               // none
	Batched              // none, for good, so that keys need no tracking
)

// Queue is one lane's messages. From front to back they are in: sending and aside, near, the
// entries of runs that are not items yet, the runs not yet paged in, tail, and parked.
type Queue struct {
	books    *Books
	count    Tallies
	inFlight Tally
	buffered [parts]int64

	sending []*Item
	// aside wait for a retry, or for an earlier message with their key; by seq.
	aside []*Item
	// Neither near nor tail starts with an item that is done.
	near, tail leaky.Queue[*Item]
	backlog
	parked []stretch
	// lastOfKey ends the chain of sending and aside items with each key.
	lastOfKey map[uint32]*Item
}

// New returns an empty queue that counts in those books.
func New(books *Books) Queue { return Queue{books: books} }

// Count is valid until the queue changes.
func (q *Queue) Count() *Tallies { return &q.count }

// Waiting adds up the messages that are not being sent.
func (q *Queue) Waiting() Tally { return q.count.Total().minus(q.inFlight) }

// HeldWaiting adds up the held messages that are not being sent, or a few more.
func (q *Queue) HeldWaiting() Tally {
	if q.count.in[indexed].Count > 0 {
		return q.count.in[held]
	}
	return q.count.in[held].minus(q.inFlight)
}

// MayHold reports whether a new message could be held, since no backlog is ahead of it.
func (q *Queue) MayHold() bool {
	if n := q.near.Len(); n > 0 && q.near.At(n-1).run != nil && !q.near.At(n-1).done {
		return false
	}
	return q.count.in[outbound].Count == 0 && !q.Deep() && len(q.early) == 0
}

// Add opens a message at the back of those in memory: held if MayHold allows, else outbound.
// Nothing before it may be parked.
func (q *Queue) Add(a Arrival, hold bool) *Item {
	list, p := &q.tail, outbound
	if hold {
		list, p = &q.near, held
	}
	it := q.adopt(a, p)
	list.Push(it)
	return it
}

func (q *Queue) adopt(a Arrival, p place) *Item {
	it := &Item{entry: a.entry(), msg: a.Message, record: a.Record, position: a.Index, since: a.Record.SeenAt(), place: p}
	it.retry = q.saved.Retries[it.entry.Seq]
	a.Record.Open(a.Index)
	q.credit(p, tallyOf(&it.entry))
	q.reserve(it, Open)
	return it
}

func front(list *leaky.Queue[*Item]) *Item {
	if list.Len() == 0 {
		return nil
	}
	return list.At(0)
}

func dropDone(list *leaky.Queue[*Item]) {
	for list.Len() > 0 && list.At(0).done {
		list.Pop()
	}
}

func pop(list *leaky.Queue[*Item]) *Item {
	it := list.Pop()
	dropDone(list)
	return it
}

// live yields the items of a list that are not done.
func live(list *leaky.Queue[*Item]) iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		for i := range list.Len() {
			if it := list.At(i); !it.done && !yield(it) {
				return
			}
		}
	}
}

// First returns the oldest item that is not being sent, unless it is outbound or not an item yet.
func (q *Queue) First() *Item {
	if len(q.aside) > 0 {
		return q.aside[0]
	}
	return front(&q.near)
}

// FirstOutbound returns the oldest item that waits to be deferred, if any.
func (q *Queue) FirstOutbound() *Item { return front(&q.tail) }

// Sending returns the items in flight. It is valid until the queue changes.
func (q *Queue) Sending() []*Item { return q.sending }

// HasNear reports whether any item is lined up behind those in flight or passed over.
func (q *Queue) HasNear() bool { return q.near.Len() > 0 }

// HasAside reports whether any message waits for a retry or for its key.
func (q *Queue) HasAside() bool { return len(q.aside) > 0 }

// LooksFurther reports whether more items could yield a next message when those at hand do not.
func (q *Queue) LooksFurther(order Order) bool {
	return len(q.aside) == 0 || order == ByKey && len(q.aside) < maxAside
}

func (q *Queue) free(it *Item, now when.Instant, order Order) bool {
	return it.retry.NotBefore <= now && (order != ByKey || q.lastOfKey[it.entry.Key] == nil)
}

// PassOver sets aside the leading messages that wait for their key, or for a retry that another
// owner left, so that Next can see past them.
func (q *Queue) PassOver(now when.Instant, order Order) {
	for q.near.Len() > 0 && q.LooksFurther(order) && !q.free(q.near.At(0), now, order) {
		q.setAside(order)
	}
}

func (q *Queue) setAside(order Order) {
	it := pop(&q.near)
	q.claimKey(it, order)
	q.aside = append(q.aside, it)
}

// Next returns the message to send next, if any, and when a retry that goes before it will be due.
func (q *Queue) Next(now when.Instant, order Order) (next *Item, retryAt when.Instant) {
	retryAt = when.Never
	for _, it := range q.aside {
		if !it.blocked {
			if it.retry.NotBefore <= now {
				return it, retryAt
			}
			retryAt = min(retryAt, it.retry.NotBefore)
		}
		if order != ByKey {
			break
		}
	}
	if it := front(&q.near); it != nil && q.LooksFurther(order) && q.free(it, now, order) {
		return it, retryAt
	}
	return nil, retryAt
}

// NextAfter is for a probe, in the order ByKey. It returns the first free message that was set aside
// and is after that seq. For math.MaxInt64 it returns the first that was not, however many were.
func (q *Queue) NextAfter(now when.Instant, seq int64) *Item {
	if it := front(&q.near); seq == math.MaxInt64 && it != nil && q.free(it, now, ByKey) {
		return it
	}
	from, _ := slices.BinarySearchFunc(q.aside, seq, bySeq)
	for _, it := range q.aside[from:] {
		if it.entry.Seq > seq && !it.blocked && it.retry.NotBefore <= now {
			return it
		}
	}
	return nil
}

// Reach sets aside the items before that seq, and returns the one that has it, if Take may have it.
// passed says that it is not waiting, since later ones are at hand.
func (q *Queue) Reach(seq int64, order Order) (it *Item, passed bool) {
	for q.near.Len() > 0 && q.near.At(0).entry.Seq < seq {
		q.setAside(order)
	}
	i, found := slices.BinarySearchFunc(q.aside, seq, bySeq)
	switch first := front(&q.near); {
	case found && !q.aside[i].blocked:
		return q.aside[i], false
	case found:
		return nil, false
	case first == nil || first.entry.Seq > seq:
		return nil, first != nil || i < len(q.aside)
	case q.lastOfKey[first.entry.Key] == nil:
		return first, false
	}
	return nil, false
}

// Head returns the oldest item, even if it is being sent; nil if it is outbound or not an item yet.
func (q *Queue) Head() *Item {
	head := q.First()
	for _, it := range q.sending {
		if head == nil || it.entry.Seq < head.entry.Seq {
			head = it
		}
	}
	return head
}

// Hurry makes every retry due.
func (q *Queue) Hurry() {
	for it := range q.begun {
		it.retry.NotBefore = 0
	}
	for seq, r := range q.saved.Retries {
		q.saved.Retries[seq] = Retry{Attempts: r.Attempts}
	}
}

// Take puts the item that Next, NextAfter or Reach returned in flight. Its message must be in memory.
func (q *Queue) Take(it *Item, order Order) {
	if !q.removeAside(it) {
		q.claimKey(pop(&q.near), order)
	}
	it.sending = true
	q.sending = append(q.sending, it)
	q.inFlight = q.inFlight.plus(tallyOf(&it.entry))
}

// Land ends the flight of some items. The caller must Finish the first delivered of them. The
// others go back to their places.
func (q *Queue) Land(items []*Item, delivered int) {
	for _, it := range items {
		it.sending = false
		q.inFlight = q.inFlight.minus(tallyOf(&it.entry))
	}
	q.sending = slices.DeleteFunc(q.sending, func(it *Item) bool { return !it.sending })
	for _, it := range items[delivered:] {
		i, _ := slices.BinarySearchFunc(q.aside, it.entry.Seq, bySeq)
		q.aside = slices.Insert(q.aside, i, it)
	}
}

// Postpone sets the attempts of an item that has just landed.
func (q *Queue) Postpone(it *Item, r Retry) { it.retry = r }

// Finish ends the way of an item that is not in flight. If that empties a run, it returns the
// run's first seq, for its row to be deleted.
func (q *Queue) Finish(it *Item) (emptied int64) {
	it.done = true
	q.debit(it.place, tallyOf(&it.entry))
	q.removeAside(it)
	dropDone(&q.near)
	dropDone(&q.tail)
	q.releaseKey(it)
	q.Unload(it)
	delete(q.saved.Retries, it.entry.Seq)
	q.reached = it.Received()
	if it.run != nil {
		return q.finishEntry(it)
	}
	it.record.Close(it.position)
	return 0
}

// Oldest is about when the first message that is not done was received; 0 if that is not known.
func (q *Queue) Oldest() when.Instant {
	oldest := when.Never
	for _, it := range q.sending {
		oldest = min(oldest, it.Received())
	}
	if it := q.First(); it != nil {
		oldest = min(oldest, it.Received())
	} else if q.Deep() && q.reached != 0 {
		oldest = min(oldest, q.reached)
	}
	if it := q.FirstOutbound(); it != nil {
		oldest = min(oldest, it.Received())
	}
	if oldest == when.Never {
		return 0
	}
	return oldest
}

func bySeq(it *Item, seq int64) int { return cmp.Compare(it.entry.Seq, seq) }

func (q *Queue) removeAside(it *Item) bool {
	i, found := slices.BinarySearchFunc(q.aside, it.entry.Seq, bySeq)
	if found {
		q.aside = slices.Delete(q.aside, i, i+1)
	}
	return found
}

func (q *Queue) claimKey(it *Item, order Order) {
	key := it.entry.Key
	if key == 0 || order == Batched {
		return
	}
	if q.lastOfKey == nil {
		q.lastOfKey = make(map[uint32]*Item)
	}
	if last := q.lastOfKey[key]; last != nil {
		last.follower, it.blocked = it, true
	}
	q.lastOfKey[key], it.claimed = it, true
}

func (q *Queue) releaseKey(it *Item) {
	if !it.claimed || it.blocked {
		return // a blocked item stays in the chain, and is skipped below
	}
	next := it.follower
	for next != nil && next.done {
		next = next.follower
	}
	if next == nil {
		delete(q.lastOfKey, it.entry.Key)
	} else {
		next.blocked = false
	}
}

// begun yields the items that are being sent, aside or near, in that order.
func (q *Queue) begun(yield func(*Item) bool) {
	for _, items := range [...][]*Item{q.sending, q.aside} {
		for _, it := range items {
			if !yield(it) {
				return
			}
		}
	}
	live(&q.near)(yield)
}
