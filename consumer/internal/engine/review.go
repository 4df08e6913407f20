package engine

import (
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

const (
	// lookahead is how long before its turn a message is read from the delay log and prepaid.
	lookahead = quota.Horizon * 3 / 4
	// idleAfter is how long an empty lane keeps its prepaid units and its memory.
	// Among manyLanes it keeps its memory only until it is stored.
	idleAfter, manyLanes = 5 * time.Second, 16384
	tidyEvery            = 500 * time.Millisecond
)

// review works out what the lane does next: it becomes ready, asks for I/O, or sets its timer.
// Whatever changes a lane touches it, and so has it reviewed.
func (l *lane) review() {
	l.s.slots.unready(l)
	if l.shard.phase != running {
		return
	}
	reason := store.WaitingOnNothing
	l.sweep()
	if l.count.total().count == 0 {
		l.rest()
	} else {
		l.activeAt = l.s.now
		reason = l.schedule()
		l.tidy()
	}
	if reason != l.waitingOn {
		l.waitingOn = reason
		l.markStale()
	}
}

// wakeBy has the lane reviewed at t, or earlier.
func (l *lane) wakeBy(t instant) {
	if t != never && (l.heapIndex[timerSlot] == 0 || t < l.wakeAt) {
		l.wakeAt = t
		l.s.timers.put(l)
	}
}

// holdUntil makes the lane wait for a cause of its own. It wakes in time to read ahead.
func (l *lane) holdUntil(t instant) {
	l.heldUpAt = max(l.s.now, min(t, l.s.now.add(time.Second)))
	if t != never && t.sub(l.s.now) > lookahead {
		t = t.add(-lookahead)
	}
	l.wakeBy(t)
}

// schedule makes the lane ready if its next message can go, and returns what it waits on.
func (l *lane) schedule() store.WaitingOn {
	now := l.s.now
	l.nextCost = 0
	if l.policy.Paused {
		l.holdUntil(never)
		return store.WaitingOnPause
	}
	it, retryAt := l.next()
	l.wakeBy(retryAt)
	if it == nil {
		return l.withoutNext(retryAt)
	}
	if reason, _ := l.unwanted(it); reason != "" {
		return store.WaitingOnDelayLog // sweep is waiting for the body of an earlier one
	}
	wait := l.limitWait(it.cost)
	if wait == throttle.Never {
		return l.refuse(it)
	}
	capWait := l.capWait()
	if max(wait, capWait, l.notBefore.sub(now)) <= lookahead {
		l.nextCost = it.cost
		if l.requests < l.maxRequests() || now.sub(l.sentAt) < time.Second {
			l.wantBodies(it)
		}
		if !l.covered(it.cost) {
			l.markStale()
			l.s.commits.urgent = true
		}
	}
	switch {
	case l.notBefore > now.add(wait):
		l.holdUntil(l.notBefore)
		return store.WaitingOnSink
	case capWait > wait:
		l.holdUntil(now.add(capWait))
		return store.WaitingOnCap
	case wait > 0:
		l.holdUntil(now.add(wait))
		return store.WaitingOnLimit
	case !l.covered(it.cost):
		return store.WaitingOnLimit
	case l.requests >= l.maxRequests() && l.failing():
		return store.WaitingOnSink
	case l.requests >= l.maxRequests():
		return store.WaitingOnConcurrency
	case it.msg == nil:
		return store.WaitingOnDelayLog
	}
	l.s.slots.ready(l)
	return store.WaitingOnSlots
}

func (l *lane) withoutNext(retryAt instant) store.WaitingOn {
	if !l.strict() && len(l.aside) < maxAside && (l.unexpandedCount > 0 || l.mayPromote()) {
		l.wakeBy(l.s.now) // the queue was all passed over, and can be refilled
	}
	switch {
	case retryAt != never:
		l.heldUpAt = l.s.now
		return store.WaitingOnSink
	case l.waiting().count == 0:
		return store.WaitingOnNothing
	case len(l.aside) > 0:
		return store.WaitingOnConcurrency
	}
	return store.WaitingOnDelayLog
}

// limitWait is how long the tenant's limits hold a message, or Never if they or the cap always would.
func (l *lane) limitWait(cost int64) time.Duration {
	if l.shadow != nil {
		return 0
	}
	now := l.s.now.time()
	wait := l.meter.Wait(now, cost)
	if l.s.sharedCap.excludes(now, cost) {
		return throttle.Never
	}
	if l.pacer != nil {
		wait = max(wait, l.pacer.Wait(now))
	}
	return wait
}

// capWait is how long the shared cap is known to have nothing to give.
func (l *lane) capWait() time.Duration {
	if l.shadow != nil {
		return 0
	}
	return max(l.s.sharedCap.spentUntil.sub(l.s.now), 0)
}

func (l *lane) covered(cost int64) bool { return l.shadow != nil || l.meter.Covers(cost) }

// refuse makes a dead letter of a message that no window would ever let pass.
func (l *lane) refuse(it *item) store.WaitingOn {
	if it.msg == nil {
		l.wantBodies(it)
		return store.WaitingOnDelayLog
	}
	l.bury(it, fmt.Sprintf("cost %d is more than a window of the limit allows", it.cost))
	l.wakeBy(l.s.now)
	return store.WaitingOnLimit
}

// sweep keeps the front of the lane in memory, and removes from it what is not to be sent.
func (l *lane) sweep() {
	for range stepWork {
		l.refill()
		it := l.first()
		if it == nil {
			return
		}
		reason, drop := l.unwanted(it)
		switch {
		case reason == "":
			return
		case it.msg == nil && (!drop || it.byReference):
			l.wantBodies(it)
			return
		}
		l.excess = max(l.excess-1, 0)
		l.discard(it, reason, drop)
	}
	l.wakeBy(l.s.now)
}

// unwanted says why the lane's first message is not to be sent, if it is not.
func (l *lane) unwanted(it *item) (reason string, drop bool) {
	drop = l.policy.Overflow == policy.OverflowDrop
	switch {
	case it.seq <= l.purgeThrough:
		return "purged", true
	case l.excess > 0 && l.count.backlog().count > l.policy.MaxBacklog:
		return l.overBacklog(), drop
	}
	l.excess = 0
	if l.policy.MaxAge > 0 && l.shadow == nil {
		expires := it.received().add(l.policy.MaxAge)
		if expires <= l.s.now {
			return fmt.Sprintf("waited longer than the maximum age of %s", l.policy.MaxAge), drop
		}
		l.wakeBy(expires)
	}
	return "", false
}

func (l *lane) overBacklog() string {
	return fmt.Sprintf("over the maximum backlog of %d", l.policy.MaxBacklog)
}

func (l *lane) discard(it *item, reason string, drop bool) {
	if drop {
		l.uncommitted.Dropped++
		l.finish(it)
	} else {
		l.bury(it, reason)
	}
}

// tidy gives back the memory of messages that are not going soon after all.
func (l *lane) tidy() {
	if l.buffered[openPart]+l.buffered[aheadPart] == 0 {
		l.tidyAt = 0
		return
	}
	if l.tidyAt == 0 {
		l.tidyAt = l.s.now.add(tidyEvery)
	}
	if l.tidyAt <= l.s.now {
		l.tidyAt = l.s.now.add(tidyEvery)
		if len(l.overdue()) > 0 {
			l.shard.wantAppend(l, l.s.now)
		}
		l.shedBodies()
	}
	l.wakeBy(l.tidyAt)
}

// rest lets an empty lane give back what it prepaid, and evicts it once it has nothing to remember.
func (l *lane) rest() {
	now := l.s.now
	l.tidyAt = 0
	if l.lastIndexed != 0 || l.purgeThrough != 0 || l.inherited != nil {
		l.backlog, l.purgeThrough = backlog{reading: l.reading, paging: l.paging}, 0
		l.markDirty()
	}
	idleAt := l.activeAt.add(idleAfter)
	if len(l.shard.lanes)*len(l.s.shards) > manyLanes && !l.meter.Prepaid() {
		idleAt = l.activeAt.add(commitEvery)
	}
	if idleAt > now {
		l.wakeBy(idleAt)
		return
	}
	l.nextCost = 0
	if l.meter.Prepaid() {
		l.markStale()
	}
	if until := l.remembersUntil(); until > now || l.dirty || l.stale {
		l.wakeBy(max(until, now.add(commitEvery)))
		return
	}
	l.evicted = true
	l.s.timers.remove(l)
	delete(l.shard.lanes, l.tenant)
}

// remembersUntil is when an empty lane becomes the same as a new one.
func (l *lane) remembersUntil() instant {
	until := max(instantOf(l.meter.RecoveredAt()), l.notBefore)
	if l.pacer != nil && l.pacer.Rate > 0 {
		until = max(until, l.activeAt.add(time.Minute))
	}
	if l.shadow != nil {
		until = max(until, instantOf(l.shadow.RecoveredAt()))
	}
	return until
}
