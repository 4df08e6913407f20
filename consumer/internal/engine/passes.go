package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
)

// A lane that has its slot goes at once if each of its caps has room and nobody waits there.
// Otherwise it joins that cap's queue, and holds up nothing else meanwhile. In its turn it gets a
// pass: the cap sets its message aside. It gathers passes in the order of the caps, and gives up
// later ones to wait for an earlier one, so no two lanes wait for each other.

// passPatience is how long a lane keeps passes that it has not been able to use.
const passPatience = time.Second

// capping is a lane's standing with the caps.
type capping struct {
	// caps cover the lane's class. waiters is nil, or has one for each.
	caps    []*sharedCap
	waiters []fair.Waiter[*lane]
	// parties are the tenant's, and only a root has them.
	parties  map[*sharedCap]*fair.Party[*lane]
	calledAt when.Instant
	// missed says that the lane had a pass while its tenant had no room. The next time it waits for
	// one, it keeps its place in the tenant's line until insistUntil, or the two might never coincide.
	missed      bool
	insistUntil when.Instant
}

// charge is a call's part in one cap.
type charge struct {
	*sharedCap
	party *fair.Party[*lane]
}

// findCaps looks up the caps of a lane that has none, or whose caps have changed.
func (l *lane) findCaps() {
	if l.capping == nil && len(l.s.caps.inForce) > 0 {
		l.capping = &capping{caps: l.s.caps.covering(l.class)}
	}
}

// caps returns those that hold the lane. None holds a tenant in shadow mode.
func (l *lane) caps() []*sharedCap {
	if l.capping == nil || l.root().account.Shadowed() {
		return nil
	}
	return l.capping.caps
}

// waiter returns the lane's standing with the i-th of its caps.
func (l *lane) waiter(i int) *fair.Waiter[*lane] {
	c, root := l.capping, l.root().capping
	if c.waiters != nil {
		return &c.waiters[i]
	}
	if c.waiters = make([]fair.Waiter[*lane], len(c.caps)); root.parties == nil {
		root.parties = make(map[*sharedCap]*fair.Party[*lane], 1)
	}
	for j, one := range c.caps {
		if root.parties[one] == nil {
			root.parties[one] = new(fair.Party[*lane])
		}
		c.waiters[j].Lane, c.waiters[j].Party = l, root.parties[one]
	}
	return &c.waiters[i]
}

// capWait is what the caps say of a message, short of whether there is room this instant.
type capWait struct {
	// excluded says that it could never pass.
	excluded bool
	// at is the index of the cap in whose queue the lane is or belongs, or -1.
	at int
	// until is when it could go, if that is known to be far off.
	until when.Instant
}

func (l *lane) capWait(cost int64) capWait {
	now, wait, queued := l.s.now, capWait{at: -1}, false
	for i, one := range l.caps() {
		wait.excluded = wait.excluded || one.stake.Excludes(now, cost)
		waiters, until := l.capping.waiters, one.stake.SpentUntil(cost)
		switch {
		case waiters != nil && waiters[i].Called():
			continue
		case waiters != nil && waiters[i].Waits():
			wait.at, queued = i, true
		case until > now && wait.at < 0 && !queued:
			wait.at = i
		}
		wait.until = max(wait.until, until)
	}
	return wait
}

// insists reports whether a lane that waits for a cap stays in its tenant's line.
func (l *lane) insists() bool { return l.kin != nil && l.capping.insistUntil > l.s.now }

// awaitsPass reports whether the lane is in a cap's queue.
func (l *lane) awaitsPass() bool {
	if l.capping == nil {
		return false
	}
	for i := range l.capping.waiters {
		if l.capping.waiters[i].Waits() {
			return true
		}
	}
	return false
}

// nearlyPassed reports whether the lane waits for a pass, and no cap is known to make that a long wait.
func (l *lane) nearlyPassed() bool { return l.awaitsPass() && l.mayGo().soon }

// capBinds reports whether any of the lane's caps has just had messages wait.
func (l *lane) capBinds() bool {
	for _, one := range l.caps() {
		if one.stake.Binding(l.s.now) {
			return true
		}
	}
	return false
}

// refusingCap returns the index of the first cap that has no room for the lane's message now, or -1.
// A batch that has begun goes on without waiting for another turn.
func (l *lane) refusingCap(cost int64, begun bool) int {
	for i, one := range l.caps() {
		if l.waiter(i).Called() {
			if !one.stake.Holds(l.s.now, cost) {
				return i
			}
		} else if !begun && !one.queue.Empty() || !one.stake.Fits(l.s.now, cost) {
			return i
		}
	}
	return -1
}

// takeFromCaps spends a message that no cap refuses.
func (l *lane) takeFromCaps(cost int64) {
	l.leaveCaps()
	for _, one := range l.caps() {
		one.stake.Take(l.s.now, cost)
	}
}

// chargeCaps counts a call in flight against each cap, and against the tenant's turn there.
func (l *lane) chargeCaps(taken quota.Amount) (charges []charge) {
	for i, one := range l.caps() {
		w := l.waiter(i)
		one.queue.Begin(w, one.stake.Begin(taken), l.policy.Weight)
		charges, l.capping.missed, l.capping.insistUntil = append(charges, charge{one, w.Party}), false, 0
	}
	return charges
}

// end frees the call's place, whoever has the lane's shard by now.
func (c charge) end() {
	c.stake.End()
	c.queue.End(c.party)
}

// queueAt has the lane wait at the i-th of its caps.
func (l *lane) queueAt(i int, cost int64) {
	c, w := l.capping, l.waiter(i)
	if !w.Waits() {
		if l.leaveCapsFrom(i); c.missed {
			c.missed, c.insistUntil = false, l.s.now.Add(passPatience)
		}
	}
	c.caps[i].queue.Join(w, cost, l.policy.Weight, l.policy.Priority)
}

// followCaps keeps the lane's place and passes as far as a verdict has a use for them.
func (l *lane) followCaps(v verdict) {
	c := l.capping
	if c == nil {
		return
	}
	if v.obstacle == capSpent {
		l.queueAt(v.cap, v.next.Cost())
		return
	}
	passes := false
	for i := range c.waiters {
		passes = passes || c.waiters[i].Called()
	}
	nearly := v.obstacle == none || v.obstacle == unread || v.obstacle == unpaid || v.obstacle == limited && v.soon
	if lapsesAt := c.calledAt.Add(passPatience); passes && nearly && lapsesAt > l.s.now && !l.awaitsPass() {
		l.wakeBy(lapsesAt)
		return
	}
	c.missed = c.missed || passes && v.contends
	l.leaveCaps()
}

// leaveCaps gives up the lane's wait and its passes.
func (l *lane) leaveCaps() {
	if l.capping != nil {
		l.leaveCapsFrom(0)
	}
}

func (l *lane) leaveCapsFrom(first int) {
	for c, i := l.capping, first; i < len(c.waiters); i++ {
		if c.waiters[i].Called() {
			c.caps[i].stake.Release(c.waiters[i].Cost())
		}
		c.caps[i].queue.Leave(&c.waiters[i])
	}
}
