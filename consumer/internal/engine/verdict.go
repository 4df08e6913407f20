package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// lookahead is how long before its turn a message is read from the delay log and prepaid.
const lookahead = quota.Horizon * 3 / 4

// obstacle is what keeps a lane's next message from going.
type obstacle uint8

const (
	none        obstacle = iota // it needs only a slot, and room in its caps
	paused                      // by an operator, for want of a URL, or because the shard cannot be stored
	noMessage                   // none is at hand, or each waits for a retry or for its key
	unwanted                    // it is not to be sent, and sweep has yet to reach it
	tooCostly                   // no window of a limit or of a cap would ever let it pass
	offHours                    // sends may not start at this time of the week
	backingOff                  // the endpoint was told, or has chosen, to wait
	accountBusy                 // so has the account that all lanes share
	capSpent                    // a cap has refused it, or is known to have nothing for a while
	limited                     // by the limits of the class or of the tenant
	outranked                   // another of the tenant's lanes goes first
	unpaid                      // a commit has to prepay it first
	callsFull                   // the lane, or the tenant, has as many calls in flight as it may
	unread                      // it is still in the delay log
)

// verdict answers whether a lane's next message may go.
type verdict struct {
	obstacle obstacle
	next     *fifo.Item
	// until is when an obstacle that time removes will have gone; retryAt, when a message that
	// was passed over is due, or the backlog has to be paged in. Either may be when.Never.
	until, retryAt when.Instant
	// soon says that no obstacle of time lies further off than lookahead.
	soon bool
	// contends says that nothing of its own holds a lane of a family.
	contends bool
	// cap is the index of the one that is spent.
	cap int
}

// mayGo is the one place that decides whether a message may be sent. It changes nothing.
func (l *lane) mayGo() verdict {
	now := l.s.now
	v := verdict{until: when.Never, retryAt: when.Never}
	if l.paused() {
		return v.because(paused)
	}
	if v.next, v.retryAt = l.next(); v.next == nil {
		if turn := l.distantTurn(); turn != 0 && l.queue.PagedOut() {
			if v.until, v.retryAt = turn, turn.Add(-pageAhead); l.closedUntil() > now {
				v.until = l.closedUntil()
				return v.because(offHours)
			}
			return v.because(limited)
		}
		return v.because(noMessage)
	}
	if l.borrows(v.next) {
		return v.because(unread) // once it is in memory, takeOnLoans takes it
	}
	if l.fateOf(v.next) != (fate{}) {
		return v.because(unwanted)
	}
	cost := v.next.Cost()
	wait, tenantWait := l.waits(cost)
	capped := l.capWait(cost)
	if max(wait, tenantWait) == throttle.Never || capped.excluded {
		return v.because(tooCostly)
	}
	limitEnds, capEnds, backoffEnds := now.Add(wait), capped.until, l.endpoint.NotBefore()
	accountOpens, hoursOpen := l.sharedAccount().NotBefore(), l.closedUntil()
	v.soon = max(limitEnds, now.Add(tenantWait), capEnds, backoffEnds, accountOpens, hoursOpen).Sub(now) <= lookahead
	switch {
	case hoursOpen > now:
		v.obstacle, v.until = offHours, hoursOpen
	case backoffEnds > limitEnds:
		v.obstacle, v.until = backingOff, backoffEnds
	case accountOpens > limitEnds:
		v.obstacle, v.until = accountBusy, accountOpens
	case capped.at >= 0 && (wait == 0 || capEnds > limitEnds):
		if v.obstacle, v.cap, v.contends = capSpent, capped.at, l.insists(); v.contends {
			v.until = l.capping.insistUntil
		}
	case wait > 0:
		v.obstacle, v.until = limited, limitEnds
	case l.kin != nil:
		return l.mayGoFirst(v, tenantWait)
	case !l.account.Covers(cost):
		v.obstacle = unpaid
	case l.calls() >= l.maxCalls():
		v.obstacle = callsFull
	case v.next.Message() == nil:
		v.obstacle = unread
	}
	return v
}

// waits returns how long a message waits for limits that are the lane's alone, and for those that its family shares.
func (l *lane) waits(cost int64) (own, tenant time.Duration) {
	if !l.headsFamily() {
		own = l.account.Wait(l.s.now.Time(), cost)
	}
	if l.kin != nil {
		tenant = l.kin.root.account.Wait(l.s.now.Time(), cost)
	}
	return own, tenant
}

// mayGoFirst goes on from mayGo, for a lane of a family that no time of its own holds.
func (l *lane) mayGoFirst(v verdict, tenantWait time.Duration) verdict {
	k, now, cost := l.kin, l.s.now, v.next.Cost()
	if l.calls() >= l.maxCalls() {
		return v.because(callsFull)
	}
	if k.asideUntil > now {
		v.until = k.asideUntil
		return v.because(outranked)
	}
	first, _ := k.line.First()
	fetching := k.fetchingSince != 0 && !l.atHand(v)
	switch v.contends = true; {
	case fetching:
		if v.obstacle, v.soon = unread, true; v.next.Message() != nil {
			v.obstacle = unpaid
		}
	case first != l:
		v.obstacle, v.soon = outranked, false
	case tenantWait > 0:
		v.obstacle, v.until = limited, now.Add(tenantWait)
	case k.callsFull():
		v.obstacle = callsFull
	case !l.account.Covers(cost) || !k.root.account.Covers(cost):
		v.obstacle = unpaid
	case v.next.Message() == nil:
		v.obstacle = unread
	}
	return v
}

func (f *family) callsFull() bool {
	return f.calls >= f.root.policy.Concurrency && !f.root.s.io.Batches()
}

// next returns the message to send next, if any, and when a retry that was passed over is due.
// It is the oldest that is free to go, unless a failing lane's probe moves on.
func (l *lane) next() (next *fifo.Item, retryAt when.Instant) {
	next, retryAt = l.queue.Next(l.s.now, l.order())
	if after := l.endpoint.ProbeAfter(); after != 0 && l.order() == fifo.ByKey {
		next = cmp.Or(l.queue.NextAfter(l.s.now, after), l.queue.NextAfter(l.s.now, l.endpoint.Lap()), next)
	}
	return next, retryAt
}

func (v verdict) because(o obstacle) verdict {
	v.obstacle = o
	return v
}

func (l *lane) paused() bool { return l.policy.Paused || l.lacksURL() || l.shard.refused() }

func (l *lane) lacksURL() bool { return l.s.cfg.NeedURL && l.policy.URL == "" }

// closedUntil is when the lane's hours next let a send start.
func (l *lane) closedUntil() when.Instant {
	if l.policy.Hours == nil {
		return 0
	}
	return when.Of(l.policy.Hours.Opens(l.s.now.Time()))
}

func (l *lane) maxCalls() int {
	if l.s.io.Batches() {
		return 1
	}
	return min(l.endpoint.Window(), l.policy.Concurrency)
}

// fateOf says why a message at the front of the lane is not to be sent, if it is not.
func (l *lane) fateOf(it *fifo.Item) fate {
	switch {
	case it.Seq() <= l.own.PurgeThrough:
		return purged
	case it.Seq() == l.own.Skip:
		return fate{reason: "skipped by an operator"}
	case l.overflowing():
		return l.overBacklog()
	case l.outlivedAt(it) <= l.s.now:
		return l.overflow(fmt.Sprintf("published longer ago than the time to live of %s", l.policy.TTL))
	case l.agedAt(it) <= l.s.now:
		return l.overflow(fmt.Sprintf("waited longer than the maximum age of %s", l.policy.MaxAge))
	}
	return fate{}
}

func (l *lane) overflowing() bool {
	return l.excess > 0 && l.boundedBacklog() > l.policy.MaxBacklog
}

// boundedBacklog is what counts against the maximum. A replay must not crowd out new messages.
func (l *lane) boundedBacklog() int64 { return l.queue.Count().Backlog() - l.own.Replayed }

// outlivedAt goes by when the message was received until it is in memory. It is never sent before that.
func (l *lane) outlivedAt(it *fifo.Item) when.Instant {
	if l.policy.TTL <= 0 || l.account.Shadowed() {
		return when.Never
	}
	published := it.Received()
	if m := it.Message(); m != nil && m.Origin.Time > 0 {
		published = min(published, when.Instant(m.Origin.Time))
	}
	return published.Add(l.policy.TTL)
}

func (l *lane) agedAt(it *fifo.Item) when.Instant {
	if l.policy.MaxAge <= 0 || l.account.Shadowed() {
		return when.Never
	}
	return it.Received().Add(l.policy.MaxAge)
}

func (l *lane) overBacklog() fate {
	return l.overflow(fmt.Sprintf("over the maximum backlog of %d", l.policy.MaxBacklog))
}

func (l *lane) overflow(reason string) fate {
	return fate{reason: reason, drop: l.policy.Overflow == policy.OverflowDrop}
}

// reason puts a verdict as operators see it.
func (l *lane) reason(v verdict) store.WaitingOn {
	switch v.obstacle {
	case none:
		if l.endpoint.Suspect() {
			return store.WaitingOnSink
		}
		return store.WaitingOnSlots
	case paused:
		if l.lacksURL() && !l.policy.Paused {
			return store.WaitingOnURL
		}
		return store.WaitingOnPause
	case offHours:
		return store.WaitingOnHours
	case backingOff, accountBusy:
		return store.WaitingOnSink
	case capSpent:
		return store.WaitingOnCap
	case limited, unpaid, tooCostly:
		return store.WaitingOnLimit
	case outranked:
		switch root := l.root(); {
		case v.until != when.Never:
			return store.WaitingOnSlots
		case l.kin.callsFull():
			return store.WaitingOnConcurrency
		case len(root.policy.Limits) > 0 && !root.account.Shadowed():
			return store.WaitingOnLimit
		}
		return store.WaitingOnSlots
	case callsFull:
		if l.endpoint.Failing() {
			return store.WaitingOnSink
		}
		return store.WaitingOnConcurrency
	case noMessage:
		switch {
		case v.retryAt != when.Never:
			return store.WaitingOnSink
		case l.queue.Waiting().Count == 0:
			return store.WaitingOnNothing
		case l.queue.HasAside():
			return store.WaitingOnConcurrency
		}
	}
	return store.WaitingOnDelayLog
}
