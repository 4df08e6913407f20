package engine

import (
	"time"

	"github.com/weir/weir/internal/store"
)

// status describes the lane to operators.
func (l *lane) status() store.TenantStatus {
	now, waiting := l.s.now, l.waiting()
	st := store.TenantStatus{
		Backlog: l.count.backlog().count, Held: l.count[held].count, Cost: l.count.total().totalCost(),
		Oldest: l.oldest().time(), WaitingOn: l.waitingOn, Rate: l.rate.perSecond(now), Throttle: l.throttle(),
	}
	if l.waitingOn == store.WaitingOnSlots && l.s.sharedCap.binding(now) {
		st.WaitingOn = store.WaitingOnCap
	}
	if l.notBefore > now {
		st.NotBefore = l.notBefore.time()
	}
	if waiting.count == 0 || l.policy.Paused {
		return st
	}
	eta := max(l.meter.Estimate(now.time(), waiting.count, waiting.totalCost()), l.notBefore.sub(now))
	if (st.WaitingOn != store.WaitingOnLimit || st.Throttle < 1) && st.Rate > 0 {
		eta = max(eta, time.Duration(min(float64(waiting.count)/st.Rate, 1e9))*time.Second)
	}
	st.DrainAt = now.add(eta).time()
	return st
}

// oldest is when the first message that is not done was received; 0 if there is none.
func (l *lane) oldest() instant {
	oldest := never
	candidates := []*item{l.first(), front(&l.tail)}
	for _, it := range append(candidates, l.sending...) {
		if it != nil {
			oldest = min(oldest, it.received())
		}
	}
	if l.first() != nil {
		l.oldestUnpaged = l.first().received()
	} else if l.unexpanded() && l.oldestUnpaged != 0 {
		oldest = min(oldest, l.oldestUnpaged)
	}
	if oldest == never {
		return 0
	}
	return oldest
}

// throttle is the share of its slowest limit that an adaptive tenant is held to.
func (l *lane) throttle() float64 {
	share := 0.0
	if l.pacer == nil || l.pacer.Rate == 0 {
		return 1
	}
	for _, limit := range l.policy.Limits {
		used := l.pacer.Rate
		if !limit.Messages {
			used *= float64(max(l.nextCost, 1))
		}
		share = max(share, used*limit.Period.Seconds()/float64(limit.Count))
	}
	if share == 0 {
		return 1
	}
	return min(share, 1)
}
