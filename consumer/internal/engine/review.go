package engine

import (
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// DefaultManyLanes take about 25 MB.
const DefaultManyLanes = 16384

const (
	// idleAfter is how long an empty lane keeps its prepaid units and its memory.
	// Among many lanes it keeps its memory only until it is stored.
	idleAfter = 5 * time.Second
	tidyEvery = 500 * time.Millisecond
)

// review works out what the lane does next: it becomes ready, asks for I/O, or sets its timer.
func (l *lane) review() {
	l.unready()
	if l.shard.phase != running {
		return
	}
	reason := store.WaitingOnNothing
	if !l.shard.refused() { // or its dead letters would fill the buffer
		l.sweep()
	}
	l.takeOnLoans()
	k := l.kin
	if l.queue.Count().Len() == 0 {
		if k != nil {
			l.queueUp(verdict{})
		}
		l.leaveCaps()
	} else {
		l.activeAt = l.s.now
		l.pageOut()
		l.queue.PassOver(l.s.now, l.order())
		v := l.mayGo()
		if k != nil {
			v = l.queueUp(v)
		}
		reason = l.reason(v)
		l.followCaps(v)
		l.schedule(v)
		l.tidy()
	}
	if k != nil {
		k.reviewed(l)
	}
	if reason != l.waitingOn {
		l.waitingOn = reason
		l.markStale()
	}
	if l.queue.Count().Len() == 0 {
		l.rest()
	}
}

// schedule does what it takes to get past the verdict's obstacle, or to hear when it has gone.
func (l *lane) schedule(v verdict) {
	if v.obstacle != outranked && !l.headsFamily() {
		l.account.Expect(0)
	}
	l.wakeBy(v.retryAt)
	if v.soon || v.obstacle == limited && v.next != nil && (l.account.ExpectsRefund() || l.root().account.ExpectsRefund()) {
		l.prepare(v.next)
	}
	switch v.obstacle {
	case none:
		l.ready()
	case paused, offHours, backingOff, accountBusy, capSpent, limited:
		l.holdUntil(v.until)
	case outranked:
		l.heldUpAt = l.s.now
		l.wakeBy(v.until)
	case noMessage:
		if l.queue.LooksFurther(l.order()) && (l.queue.CanExpand() || l.mayPromote()) {
			l.wakeBy(l.s.now) // all at hand were passed over, and more can be
		}
		if v.retryAt != when.Never {
			l.heldUpAt = l.s.now
		}
	case unwanted:
		// Messages are not in the order of publishing, so sweep may stop short of one that has outlived its time.
		if v.next.Message() != nil && l.outlivedAt(v.next) <= l.s.now {
			l.discard(v.next, l.fateOf(v.next))
			l.wakeBy(l.s.now)
		}
	case tooCostly:
		if v.next.Message() == nil {
			l.wantBodies(v.next)
			return
		}
		l.discard(v.next, fate{reason: fmt.Sprintf("cost %d is more than a window of the limit allows", v.next.Cost())})
		l.wakeBy(l.s.now)
	}
}

// prepare reads and prepays a message whose turn is near.
func (l *lane) prepare(next *fifo.Item) {
	if l.calls() < l.maxCalls() || l.s.now.Sub(l.endpoint.SentAt()) < time.Second {
		l.wantBodies(next)
	}
	if l.prepay(next.Cost()); l.kin != nil {
		l.kin.expect(next.Cost())
	}
}

func (l *lane) prepay(cost int64) {
	if l.account.Expect(cost); !l.account.Covers(cost) {
		l.markStale()
		l.s.commits.urgent = true
	}
}

// awaitsFirstPrepayment reports whether a lane that has never sent waits for a commit, or only just
// has. To defer its messages would give more rows to commits that are behind already.
func (l *lane) awaitsFirstPrepayment() bool {
	return l.endpoint.SentAt() == 0 && !l.paused() && (l.seat.Ready() && l.root().account.Prepaid() || l.mayGo().obstacle == unpaid)
}

// holdUntil makes the lane wait for a cause of its own. It wakes in time to prepare.
func (l *lane) holdUntil(t when.Instant) {
	l.heldUpAt = max(l.s.now, min(t, l.s.now.Add(time.Second)))
	if t != when.Never && t.Sub(l.s.now) > lookahead {
		t = t.Add(-lookahead)
	}
	l.wakeBy(t)
}

// sweep keeps the front of the lane in memory, and removes from it what is not to be sent.
func (l *lane) sweep() {
	for range stepWork {
		l.refill()
		it := l.queue.First()
		if it == nil || l.borrows(it) {
			return
		}
		if !l.overflowing() {
			l.excess = 0
		}
		f := l.fateOf(it)
		switch {
		case f == fate{}:
			l.wakeBy(min(l.outlivedAt(it), l.agedAt(it)))
			return
		case it.Message() == nil && (!f.drop || it.Entry().ByReference || l.s.keepsReceipts() || l.own.Replayed > 0):
			l.wantBodies(it)
			return
		}
		l.excess = max(l.excess-1, 0)
		l.discard(it, f)
	}
	l.wakeBy(l.s.now)
}

// refill lines up the next messages: from the backlog while there is one, and then those that were
// to be deferred. That is how a lane with steady traffic gets out of the delay log again.
func (l *lane) refill() {
	if l.queue.Refill(); l.queue.WantsPage() && (!l.queue.PagedOut() || l.distantTurn() == 0) {
		l.wantPage()
	}
	if !l.queue.HasNear() {
		for l.mayPromote() {
			l.queue.Promote(l.s.now)
		}
	}
}

func (l *lane) mayPromote() bool {
	it := l.queue.Promotable()
	return it != nil && l.near(it.Cost())
}

// tidy gives back the memory of messages that are not going soon after all.
func (l *lane) tidy() {
	now := l.s.now
	if l.queue.Buffered(fifo.Open)+l.queue.Buffered(fifo.Ahead) == 0 {
		l.tidyAt = 0
		return
	}
	if l.tidyAt == 0 {
		l.tidyAt = now.Add(tidyEvery)
	}
	if l.tidyAt <= now {
		l.tidyAt = now.Add(tidyEvery)
		if l.queue.Overdue(l.overdueSince()) {
			l.wantAppend(now)
		}
		l.shedBodies()
	}
	l.wakeBy(l.tidyAt)
}

// rest lets an empty lane give back what it prepaid, and evicts it once it has nothing to remember.
// Among many lanes it is enough that its row remembers.
func (l *lane) rest() {
	now := l.s.now
	l.tidyAt = 0
	if pardoned := l.endpoint.Pardon(); l.queue.Forget() || pardoned || l.own != (saved.Own{}) {
		l.own, l.reads = saved.Own{}, laneReads{}
		l.markDirty()
	}
	idleAt := l.idleAt()
	if idleAt > now {
		l.wakeBy(idleAt)
		return
	}
	if !l.headsFamily() {
		if l.account.Expect(0); l.account.Prepaid() {
			l.markStale()
		}
		until := l.remembersUntil()
		switch {
		case !l.evictable() || l.account.Prepaid():
			l.wakeBy(now.Add(commitEvery))
			return
		case until <= now:
			if l.evict(); l.kin != nil {
				l.kin.evict(l)
			}
			return
		}
		l.wakeBy(max(until, now.Add(commitEvery)))
	}
	switch {
	case !l.shard.amongMany():
	case l.class == "":
		l.lieDormant()
	default:
		l.kin.root.touch()
	}
}

// idleAt is when an empty lane has been so for long enough to be evicted.
func (l *lane) idleAt() when.Instant {
	if l.shard.amongMany() && !l.account.Prepaid() && !l.endpoint.Refusing() {
		return l.activeAt.Add(commitEvery)
	}
	return l.activeAt.Add(idleAfter)
}

func (l *lane) evict() {
	l.listed.evicted = true
	l.s.timers.Remove(&l.timer)
	delete(l.shard.lanes, l.name())
}

// remembersUntil is when an empty lane becomes the same as a new one.
func (l *lane) remembersUntil() when.Instant {
	return max(when.Of(l.account.RecoveredAt(l.activeAt.Time())), l.endpoint.NotBefore())
}
