package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weir/weir/internal/store"
)

// backlog is the part of a lane's backlog index that is in memory, and the size of the rest.
type backlog struct {
	// runs are in order, and all runs up to paged are among them. The rest add up to unpaged.
	runs          []*run
	paged         int64
	unpaged       tally
	oldestUnpaged instant
	// unexpandedCount is how many entries of runs are yet to become items.
	unexpandedCount int
	// lastIndexed is the highest seq that the backlog has had.
	lastIndexed int64
	// addedIn and movedIn number the shard's sets of changes that carry the last unpaged run, and the last moved one.
	addedIn, movedIn int64

	// early are open messages from another owner that go before part of the backlog; by seq.
	early []*item
	// inherited is another owner's progress on messages that are not yet in memory.
	inherited *progress

	// ahead is how many messages to read ahead. It follows the lane's pace.
	ahead  int
	readAt instant
	// wanted is the message whose absence made the lane ask for a read.
	wanted *item
	// reading and paging say that the lane has asked for, or is waiting on, that I/O.
	reading, paging bool
}

func (b *backlog) unexpanded() bool { return b.unexpandedCount > 0 || b.unpaged.count > 0 }

func (b *backlog) readAhead() int { return max(b.ahead, 2) }

// findRun returns the index that the run has, or would have, in runs.
func (b *backlog) findRun(first int64) (int, bool) {
	return slices.BinarySearchFunc(b.runs, first, func(r *run, first int64) int { return cmp.Compare(r.first, first) })
}

func (b *backlog) addRun(r *run) {
	i, _ := b.findRun(r.first)
	b.runs = slices.Insert(b.runs, i, r)
	b.paged = max(b.paged, r.first)
	b.unexpandedCount += r.count - r.expanded
}

// refill moves messages up to the queue: from the backlog while there is one, then from the tail.
func (l *lane) refill() {
	if l.count.backlog().count == 0 && len(l.early) == 0 {
		return
	}
	front(&l.queue)
	if l.queue.Len() <= l.readAhead() || len(l.early) > 0 {
		l.expand()
	}
	if l.unpaged.count > 0 && l.unexpandedCount < l.pageTarget()/2 {
		l.wantPage()
	}
	if l.unexpanded() {
		return
	}
	for _, it := range l.early {
		l.queue.Push(it)
	}
	l.early = nil
	if front(&l.queue) == nil {
		l.promote()
	}
}

// pageTarget is how many entries of the index a lane likes to have at hand.
func (l *lane) pageTarget() int { return max(8*l.readAhead(), 16) }

func (l *lane) expand() {
	for _, r := range l.runs {
		if l.unexpandedCount == 0 || l.queue.Len() >= 2*l.readAhead() && len(l.early) == 0 {
			return
		}
		if r.expanded == r.count {
			continue
		}
		entries := r.entries()
		for ; r.expanded < r.count && (l.queue.Len() < 2*l.readAhead() || len(l.early) > 0); r.expanded++ {
			l.unexpandedCount--
			if r.done.has(r.expanded) {
				continue
			}
			it := &item{entry: entries[r.expanded], run: r, index: r.expanded, place: indexed}
			for len(l.early) > 0 && l.early[0].seq < it.seq {
				l.queue.Push(l.early[0])
				l.early = l.early[1:]
			}
			l.inheritRetry(it)
			l.queue.Push(it)
		}
	}
}

// promote holds messages that were to be deferred, now that nothing is ahead of them. This is
// how a lane with steady traffic gets out of the delay log again.
func (l *lane) promote() {
	for l.mayPromote() {
		it := l.tail.Pop()
		l.setPlace(it, held)
		it.since = l.s.now
		l.queue.Push(it)
	}
}

func (l *lane) mayPromote() bool {
	it := front(&l.tail)
	return it != nil && !it.appending && !l.unexpanded() && l.near(it.cost)
}

// inheritRetry gives an item the attempts it had with another owner. They stay in inherited, and
// so in the stored progress, until the item is done.
func (l *lane) inheritRetry(it *item) {
	if l.inherited != nil {
		r := l.inherited.retries[it.seq]
		it.attempts, it.notBefore = r.attempts, r.notBefore
	}
}

func (l *lane) finishEntry(it *item) {
	r := it.run
	r.done.add(it.index)
	if r.done.len == r.count {
		l.unexpandedCount -= r.count - r.expanded
		i, _ := l.findRun(r.first)
		l.runs = slices.Delete(l.runs, i, i+1)
		l.shard.changes.DeleteRuns = append(l.shard.changes.DeleteRuns, store.RunKey{Tenant: l.tenant, First: r.first})
	}
	l.shard.wantTrim(l)
}

// progress returns what a next owner must know of the messages that are still stored.
func (l *lane) progress() progress {
	var p progress
	if l.inherited != nil {
		p = progress{maps.Clone(l.inherited.done), maps.Clone(l.inherited.retries)}
	}
	for _, r := range l.runs {
		if r.done.len > 0 {
			p.setDone(r.first, r.done)
		}
	}
	for _, items := range [][]*item{l.sending, l.aside} {
		for _, it := range items {
			if it.attempts > 0 {
				p.setRetry(it.seq, retry{it.attempts, it.notBefore})
			}
		}
	}
	return p
}
