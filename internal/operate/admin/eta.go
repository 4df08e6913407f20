package admin

import (
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// eta returns the seconds until the last waiting message can start. It is worked out when it is
// read, so that a new limit shows at once and a slow lane's figure does not go stale between commits.
func eta(t Tenant, state store.TenantState, p *policy.Policy, now time.Time) (wait float64, known bool) {
	messages := t.Backlog + t.Held
	switch {
	case p.Paused:
		return 0, false
	case messages == 0:
		return 0, true
	case t.WaitingOn == WaitingOnOwner || t.WaitingOn == store.WaitingOnURL || !hasLimit(p):
		return 0, false
	}
	byLimit, err := estimate(state, p, now)
	if err != nil {
		return 0, false
	}
	bySink := state.Status.NotBefore.Sub(now)
	wait = seconds(max(byLimit, bySink))

	switch slowed := slowedBeyondLimit(t); {
	case slowed && t.Rate > 0:
		sending := time.Duration(min(float64(messages)/t.Rate, 1e9) * float64(time.Second))
		return max(wait, p.Hours.After(now, sending).Sub(now).Seconds()), true
	case t.WaitingOn == store.WaitingOnHours && len(p.Limits) == 0 && messages > int64(p.Concurrency):
		return 0, false // only the sink will set the pace
	case slowed && bySink <= 0: // nothing moves, and nothing says when it will
		return 0, false
	}
	return wait, true
}

func estimate(state store.TenantState, p *policy.Policy, now time.Time) (time.Duration, error) {
	if p.Shadow {
		return p.Hours.Opens(now).Sub(now), nil
	}
	var limiter throttle.Limiter
	if len(state.Limiter) > 0 {
		if err := limiter.UnmarshalBinary(state.Limiter); err != nil {
			return 0, err
		}
	}
	if err := limiter.SetLimits(now, p.Limits); err != nil {
		return 0, err
	}
	return p.Hours.Estimate(&limiter, now, state.Status.Backlog+state.Status.Held, state.Status.Cost), nil
}

func slowedBeyondLimit(t Tenant) bool {
	switch t.WaitingOn {
	case store.WaitingOnSink, store.WaitingOnConcurrency, store.WaitingOnSlots, store.WaitingOnCap:
		return true
	}
	return t.Throttle < 1
}
