package engine

import (
	"math"
	"time"

	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// ahead adds up the tenant's messages that go no later than the lane's last, if none waits for a cause of its own.
func (l *lane) ahead() (sum quota.Amount) {
	own := l.queue.Waiting().Count
	for other := range l.kin.lanes {
		waiting := other.queue.Waiting()
		if other != l && !other.kin.place.InLine() || other.policy.Priority < l.policy.Priority {
			continue
		}
		if other.policy.Priority == l.policy.Priority && waiting.Count > own {
			waiting.Count, waiting.Cost = own, waiting.Cost/waiting.Count*own
		}
		sum = quota.Amount{Messages: sum.Messages + waiting.Count, Cost: saturated(sum.Cost, waiting.Cost)}
	}
	return sum
}

func saturated(a, b int64) int64 { return min(a, math.MaxInt64-b) + b }

// delay puts off a drain until the tenant's limits have let that much pass.
func (f *family) delay(st *store.TenantStatus, by quota.Amount) {
	if now := f.root.s.now; !st.DrainAt.IsZero() {
		st.DrainAt = max(when.Of(st.DrainAt), now.Add(f.root.account.Estimate(now.Time(), by.Messages, by.Cost))).Time()
	}
}

// status adds up the lanes. The tenant waits on what most of its messages do, and fails since its first lane has.
func (f *family) status() store.TenantStatus {
	sum := f.root.ownStatus()
	var all quota.Amount
	var most int64
	endless := false
	for l := range f.lanes {
		st, waiting := l.ownStatus(), l.queue.Waiting()
		if l != f.root {
			sum.Backlog, sum.Held, sum.Cost = sum.Backlog+st.Backlog, sum.Held+st.Held, saturated(sum.Cost, st.Cost)
		}
		if earlier(st.Oldest, sum.Oldest) {
			sum.Oldest = st.Oldest
		}
		if earlier(st.FailingSince, sum.FailingSince) {
			sum.FailingSince, sum.LastStatus, sum.Blocker = st.FailingSince, st.LastStatus, st.Blocker
		}
		if waiting.Count > most {
			most, sum.WaitingOn, sum.NotBefore = waiting.Count, st.WaitingOn, st.NotBefore
		}
		if st.DrainAt.After(sum.DrainAt) {
			sum.DrainAt = st.DrainAt
		}
		all = quota.Amount{Messages: all.Messages + waiting.Count, Cost: saturated(all.Cost, waiting.Cost)}
		endless = endless || waiting.Count > 0 && st.DrainAt.IsZero()
	}
	if f.delay(&sum, all); endless {
		sum.DrainAt = time.Time{}
	}
	return sum
}

// earlier takes a zero time for none.
func earlier(a, b time.Time) bool { return !a.IsZero() && (b.IsZero() || a.Before(b)) }
