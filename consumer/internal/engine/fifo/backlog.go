package fifo

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// run is a row of the backlog index, in memory.
type run struct {
	first int64
	count int
	// data holds the entries, encoded. They are decoded as their turn comes.
	data []byte
	// done are the entries that are no longer waiting.
	done bitset.Set
	// expanded is how many leading entries have become items.
	expanded int
}

// waiting yields the entries that are not done, from that position on.
func (r *run) waiting(from int) iter.Seq[index.Entry] {
	return func(yield func(index.Entry) bool) {
		if from == r.count {
			return
		}
		for i, e := range index.Entries(r.data) {
			if i >= from && !r.done.Has(i) && !yield(e) {
				return
			}
		}
	}
}

// low is the least delay log offset that the run still needs.
func (r *run) low() int64 {
	low := int64(math.MaxInt64)
	for e := range r.waiting(0) {
		if e.Offset != index.Gone {
			low = min(low, e.Offset)
		}
	}
	return low
}

// row leaves the tenant for the caller to fill in.
func (r *run) row() store.Run {
	return store.Run{RunKey: store.RunKey{First: r.first}, Low: r.low(), Count: r.count, Entries: r.data}
}

// backlog is the part of a queue's index that is in memory, and the size of the rest.
type backlog struct {
	// runs are in order, and all runs up to paged are among them. The rest add up to unpaged.
	runs    []*run
	paged   int64
	unpaged Tally
	// unexpanded is how many entries of runs are yet to become items.
	unexpanded int
	// early are open messages from another owner that go before part of the backlog; by seq.
	early []*Item
	// reached is when the message that was finished last had been received.
	reached when.Instant
	// ahead is how many messages to read ahead.
	ahead int
	saved Marks
}

// Deep reports whether part of the backlog is in runs that have not become items.
func (q *Queue) Deep() bool { return q.unexpanded > 0 || q.unpaged.Count > 0 }

// CanExpand reports whether Refill has more entries at hand.
func (q *Queue) CanExpand() bool { return q.unexpanded > 0 }

// findRun returns the place that the run has, or would have, in runs.
func (q *Queue) findRun(first int64) (int, bool) {
	return slices.BinarySearchFunc(q.runs, first, func(r *run, first int64) int { return cmp.Compare(r.first, first) })
}

func (q *Queue) addRun(r *run) {
	i, _ := q.findRun(r.first)
	q.runs = slices.Insert(q.runs, i, r)
	q.paged = max(q.paged, r.first)
	q.unexpanded += r.count - r.expanded
}

// Refill makes items of the next entries of the backlog, when few are left.
func (q *Queue) Refill() {
	if q.unexpanded > 0 && (q.near.Len() <= q.readAhead() || len(q.early) > 0) {
		q.expand()
	}
	if len(q.early) > 0 && !q.Deep() {
		q.mergeEarly(math.MaxInt64)
	}
}

func (q *Queue) mergeEarly(before int64) {
	for len(q.early) > 0 && q.early[0].entry.Seq < before {
		q.near.Push(q.early[0])
		q.early[0], q.early = nil, q.early[1:]
	}
}

func (q *Queue) expand() {
	wanted := func() bool { return q.near.Len() < 2*q.readAhead() || len(q.early) > 0 }
	for _, r := range q.runs {
		if q.unexpanded == 0 || !wanted() {
			return
		}
		if r.expanded == r.count {
			continue
		}
		for entries := index.Entries(r.data); r.expanded < r.count && wanted(); r.expanded++ {
			q.unexpanded--
			if e := entries[r.expanded]; !r.done.Has(r.expanded) {
				q.mergeEarly(e.Seq)
				q.near.Push(&Item{entry: e, run: r, position: r.expanded, place: indexed, retry: q.saved.Retries[e.Seq]})
			}
		}
	}
}

func (q *Queue) finishEntry(it *Item) (emptied int64) {
	r := it.run
	if r.done.Add(it.position); r.done.Len() < r.count {
		return 0
	}
	q.unexpanded -= r.count - r.expanded
	i, _ := q.findRun(r.first)
	q.runs = slices.Delete(q.runs, i, i+1)
	return r.first
}

// Promotable returns the first outbound item, if nothing keeps it from being held after all.
func (q *Queue) Promotable() *Item {
	if it := front(&q.tail); it != nil && !it.appending && !q.Deep() && len(q.early) == 0 {
		return it
	}
	return nil
}

// Promote holds the Promotable item.
func (q *Queue) Promote(now when.Instant) {
	it := pop(&q.tail)
	q.setPlace(it, held)
	it.since = now
	q.near.Push(it)
}

// Unpaged counts the messages in the runs that are not in memory: those after the one that starts at after.
func (q *Queue) Unpaged() (count, after int64) { return q.unpaged.Count, q.paged }

// PageTarget is how many entries the queue likes to have at hand.
func (q *Queue) PageTarget() int { return max(8*q.readAhead(), 16) }

// WantsPage reports whether it is time for PageIn.
func (q *Queue) WantsPage() bool { return q.unpaged.Count > 0 && q.unexpanded < q.PageTarget()/2 }

// PageIn takes the first unpaged runs, as far as it has use for them.
func (q *Queue) PageIn(rows []store.Run) {
	for _, row := range rows {
		if row.First <= q.paged || q.unpaged.Count <= 0 || q.unexpanded >= q.PageTarget() {
			continue
		}
		r := q.runOf(row)
		delete(q.saved.Done, r.first)
		for e := range r.waiting(0) {
			q.unpaged = q.unpaged.minus(tallyOf(&e))
		}
		q.addRun(r)
	}
}

// OnlyIndexed reports whether there are messages, and all just wait in the delay log, with no attempt used.
func (q *Queue) OnlyIndexed() bool {
	return q.count.in[indexed].Count > 0 && q.count.Open() == 0 && len(q.sending)+len(q.aside)+len(q.saved.Retries) == 0
}

// PagedOut reports whether it is OnlyIndexed, and has no run in memory.
func (q *Queue) PagedOut() bool { return q.OnlyIndexed() && len(q.runs) == 0 }

// PageOut leaves a queue that is OnlyIndexed as a next owner would find it. The store must have all
// changes of its runs, and none of them may be being read or moved.
func (q *Queue) PageOut() {
	saved, oldest := q.Save(), q.Oldest()
	q.Close()
	q.debit(indexed, saved.Indexed)
	*q = New(q.books)
	q.Restore(saved, oldest)
}

// LoseUnpaged gives up the runs that are not in memory, and counts their messages.
func (q *Queue) LoseUnpaged() int64 {
	lost := q.unpaged
	q.debit(indexed, lost)
	q.unpaged = Tally{}
	return lost.Count
}

// runOf returns a run that is not paged in, with the progress that another owner made on it.
func (q *Queue) runOf(row store.Run) *run {
	return &run{first: row.First, count: row.Count, data: row.Entries, done: q.saved.Done[row.First]}
}

// Floor is the least delay log offset that the runs in memory need, or math.MaxInt64.
func (q *Queue) Floor() int64 {
	floor := int64(math.MaxInt64)
	for _, r := range q.runs {
		floor = min(floor, r.low())
	}
	return floor
}

// stored returns the run for a row of the index, or nil if the run has finished.
func (q *Queue) stored(row store.Run) *run {
	if i, found := q.findRun(row.First); found {
		return q.runs[i]
	}
	if row.First > q.paged && q.unpaged.Count > 0 {
		return q.runOf(row)
	}
	return nil
}

// Live returns the entries of a stored run, with index.Gone for those that no longer wait.
func (q *Queue) Live(row store.Run) []index.Entry {
	entries, r := index.Entries(row.Entries), q.stored(row)
	for i := range entries {
		if r == nil || r.done.Has(i) {
			entries[i].Offset = index.Gone
		}
	}
	return entries
}

// Repoint gives a stored run the offsets of its records' copies, and returns its new row, unless
// the run has finished.
func (q *Queue) Repoint(row store.Run, copies []index.Entry) (moved store.Run, waiting bool) {
	r := q.stored(row)
	if r == nil {
		return store.Run{}, false
	}
	r.data = index.Encode(copies)
	for it := range q.begun {
		if it.run == r {
			it.entry.Offset = copies[it.position].Offset
		}
	}
	return r.row(), true
}
