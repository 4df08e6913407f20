package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/fair"
)

// The lanes of a family that nothing of their own holds stand in a line. Only the first faces the
// tenant's limits and concurrency, so a cheap message cannot starve a costly one, and the others
// sleep without a timer.

const (
	// fetchPatience is how long lower priorities wait while a lane fetches what it needs to send.
	fetchPatience = time.Second
	// asideFor is how long a lane that may be hanging lets the others pass, when there is no slot for it.
	asideFor = 100 * time.Millisecond
)

// atHand reports whether the lane has its next message in memory, and paid for as far as its class goes.
func (l *lane) atHand(v verdict) bool {
	return v.next.Message() != nil && (l.class == "" || l.account.Covers(v.next.Cost()))
}

// queueUp puts the lane where a verdict says that it belongs in the line, and returns the verdict from there.
func (l *lane) queueUp(v verdict) verdict {
	k, now := l.kin, l.s.now
	if !v.contends || l.atHand(v) {
		k.fetchingSince = 0
	}
	if l.standInLine(v); !v.contends {
		return v
	}
	switch v = l.mayGo(); {
	case (v.obstacle == unread || v.obstacle == unpaid) && !l.atHand(v) && k.fetchingSince == 0:
		k.fetchingSince = now
		l.standInLine(v)
	case v.obstacle == none && l.standsInTheWay():
		k.asideUntil = now.Add(asideFor)
		return l.mayGo()
	}
	return v
}

func (l *lane) standInLine(v verdict) {
	k := l.kin
	fetching, patienceEnds := k.fetchingSince != 0, k.fetchingSince.Add(fetchPatience)
	if !v.contends || fetching && patienceEnds <= l.s.now {
		k.line.Leave(&k.place)
		return
	}
	if k.line.Join(&k.place, l.policy.Priority, fetching); fetching {
		l.wakeBy(patienceEnds)
	}
}

// standsInTheWay takes the first lane out of the line if its endpoint's record denies it a slot
// that the next one could have.
func (l *lane) standsInTheWay() bool {
	k, slots := l.kin, l.s.slots
	if tier := l.tier(); tier <= fair.Proven || slots.Free(tier) {
		return false
	}
	k.line.Leave(&k.place)
	if next, ok := k.line.First(); ok && slots.Free(next.tier()) {
		return true
	}
	k.line.Join(&k.place, l.policy.Priority, false)
	return false
}

// reviewed passes on what may have changed with one lane: the head of the line, the tenant's account or its calls.
func (f *family) reviewed(l *lane) {
	if l == f.root {
		f.tidyAccount()
	}
	first, _ := f.line.First()
	for _, other := range [...]*lane{f.first, first} {
		if other != nil && other != l {
			other.touch()
		}
	}
	f.first = first
}

// expect has the tenant's limits prepaid for a message whose turn is near.
func (f *family) expect(cost int64) {
	f.expectedAt = f.root.s.now
	f.root.wakeBy(f.expectedAt.Add(idleAfter))
	f.root.prepay(cost)
}

// tidyAccount gives back what no lane has asked for in a while.
func (f *family) tidyAccount() {
	root := f.root
	if idleAt := f.expectedAt.Add(idleAfter); idleAt > root.s.now {
		root.wakeBy(idleAt)
	} else if root.account.Expect(0); root.account.Prepaid() {
		root.markStale()
	}
}
