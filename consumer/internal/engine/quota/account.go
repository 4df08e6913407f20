package quota

import (
	"slices"
	"time"

	"github.com/weir/weir/throttle"
)

// Account is what one lane has spent, and may spend, under its policy.
type Account struct {
	meter  meter
	pacer  *pacer  // set if the policy is adaptive
	shadow *shadow // set in shadow mode
	// next is the cost of the message to prepay for; 0 if none.
	next int64
	// meteredFrom is when shadow mode was last on, or the account was reset, in Unix nanoseconds.
	meteredFrom int64
}

// Saved is what an account's next owner needs beside the limiter.
type Saved struct {
	// Prepaid is nil, or has an amount for each limit.
	Prepaid []int64
	// Pace is the rate that an adaptive lane is held to, or 0.
	Pace float64
}

// NewAccount returns an account with no limits. gap is the least time between an owner's last
// send and a takeover.
func NewAccount(gap time.Duration) Account {
	m, _ := newMeter(nil, gap) // no limits are always valid
	return Account{meter: m}
}

// RestoreAccount continues from another owner's Checkpoint, and charges what that owner prepaid.
func RestoreAccount(now time.Time, limiter []byte, s Saved, gap time.Duration) (a Account, err error) {
	if s.Pace != 0 {
		a.pacer = &pacer{Rate: s.Pace}
	}
	a.meter, err = restoreMeter(now, limiter, s.Prepaid, gap)
	return a, err
}

// Terms are the part of a policy that an account follows.
type Terms struct {
	// Covered are limits that will apply again. Their windows go on counting.
	Limits, Covered  throttle.Limits
	Adaptive, Shadow bool
}

// SetTerms keeps what was spent, and reports whether the limits have changed.
func (a *Account) SetTerms(now time.Time, t Terms) (changed bool, err error) {
	limits := WithCovered(t.Limits, t.Covered)
	changed = !slices.Equal(limits, a.meter.limiter.Limits())
	err = a.meter.SetLimits(now, limits)
	a.meter.covered = len(limits) - len(t.Limits)
	if !t.Adaptive {
		a.pacer = nil
	} else if a.pacer == nil {
		a.pacer = new(pacer)
	}
	if a.shadow != nil {
		a.meteredFrom = now.UnixNano()
	}
	if !t.Shadow {
		a.shadow = nil
	} else if a.shadow == nil || changed {
		a.shadow, _ = newShadow(a.meter.limiter.Limits()) // the meter's limits are valid
	}
	return changed, err
}

// Reset forgets what was spent, and counts the limits that had anything to forget. Calls in flight
// are not settled, since they are no longer charged.
func (a *Account) Reset(now time.Time) (limits int64) {
	all := a.meter.limiter.Limits()
	for i, limit := range all[:len(all)-a.meter.covered] {
		if a.meter.limiter.Remaining(now, i) < limit.Capacity() {
			limits++
		}
	}
	a.meter.limiter, _ = throttle.New(all) // they were valid
	if a.meteredFrom = now.UnixNano(); a.shadow != nil {
		a.shadow, _ = newShadow(all)
	}
	return limits
}

// Shadowed reports whether the limits only count what they would have held.
func (a *Account) Shadowed() bool { return a.shadow != nil }

// Wait returns how long a message of that cost has to wait, or throttle.Never.
func (a *Account) Wait(now time.Time, cost int64) time.Duration {
	if a.shadow != nil {
		return 0
	}
	wait := a.meter.Wait(now, cost)
	if a.pacer != nil {
		wait = max(wait, a.pacer.Wait(now))
	}
	return wait
}

// Estimate returns how long the limits would make the last of those messages wait, if their costs
// settle as recent ones have.
func (a *Account) Estimate(now time.Time, messages, cost int64) time.Duration {
	cost = a.Likely(messages, cost)
	return a.meter.limiter.Estimate(now, messages, cost)
}

// Likely returns the room that messages of that estimated cost need, if they settle as recent ones
// have. The last of them waits for its whole estimate.
func (a *Account) Likely(messages, cost int64) int64 {
	if a.meter.ratio == 0 || messages <= 1 {
		return cost
	}
	last := cost / messages
	return last + int64(min(float64(cost-last)*a.meter.ratio, 1e18))
}

// Covers reports whether a message of that cost needs no further Checkpoint.
func (a *Account) Covers(cost int64) bool { return a.shadow != nil || a.meter.Covers(cost) }

// Spend charges a message that need not wait and is covered. shadowed says that it would have
// waited, but for shadow mode.
func (a *Account) Spend(now time.Time, cost int64) (spent, shadowed bool) {
	if a.shadow != nil {
		return true, a.shadow.WouldWait(now, cost)
	}
	if a.pacer != nil {
		a.pacer.Take(now)
	}
	return a.meter.Take(now, cost), false
}

// Delivered takes the latency of a call, and the lane's recent deliveries per second.
func (a *Account) Delivered(now time.Time, latency time.Duration, rate float64) {
	if a.pacer != nil {
		a.pacer.Delivered(now, latency, rate)
	}
}

// PushedBack slows an adaptive lane down, from its recent deliveries per second.
func (a *Account) PushedBack(now time.Time, rate float64) {
	if a.pacer != nil {
		a.pacer.PushedBack(now, rate)
	}
}

// Expect has the next Checkpoint prepay for sends from a message of that cost on. A cost of 0 has
// it give back what was prepaid.
func (a *Account) Expect(cost int64) { a.next = cost }

// TypicalCost is the cost that is expected, or 1.
func (a *Account) TypicalCost() int64 { return max(a.next, 1) }

// Checkpoint returns what to store. Call Confirm once it is stored, and before the next Checkpoint.
func (a *Account) Checkpoint(now time.Time) (limiter []byte, s Saved, err error) {
	if a.pacer != nil {
		s.Pace = a.pacer.Rate
	}
	limiter, s.Prepaid, err = a.meter.Checkpoint(now, a.next)
	return limiter, s, err
}

// Confirm makes the last Checkpoint's amounts spendable.
func (a *Account) Confirm() { a.meter.Confirm() }

// Prepaid reports whether a crash now could forfeit anything.
func (a *Account) Prepaid() bool { return a.meter.Prepaid() }

// Plain reports whether a crash now would need no Checkpoint, nor the expected message one.
func (a *Account) Plain(now time.Time) bool {
	return a.pacer == nil && a.meter.Forgettable(now, a.next)
}

// RecoveredAt is when an account that was last used at activeAt becomes the same as a new one.
func (a *Account) RecoveredAt(activeAt time.Time) time.Time {
	at := a.meter.limiter.RecoveredAt()
	if paced := activeAt.Add(time.Minute); a.pacer != nil && a.pacer.Rate > 0 && paced.After(at) {
		at = paced
	}
	if a.shadow != nil && a.shadow.RecoveredAt().After(at) {
		at = a.shadow.RecoveredAt()
	}
	return at
}

// Throttle is the share of its slowest limit that an adaptive lane is held to, and else 1.
func (a *Account) Throttle() float64 {
	if a.pacer == nil {
		return 1
	}
	share := 0.0
	for _, limit := range a.meter.limiter.Limits() {
		used := a.pacer.Rate * float64(units(limit, a.TypicalCost()))
		share = max(share, used*limit.Period.Seconds()/float64(limit.Count))
	}
	if share == 0 {
		return 1
	}
	return min(share, 1)
}
