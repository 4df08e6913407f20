// Package quota makes limits hold beyond one process: through a crash of a tenant's owner, and
// across the workers that share a cap. It does no I/O, and time is an argument.
package quota

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/throttle"
)

// Horizon is how far ahead of a send its units are prepaid.
const Horizon = time.Second

// meter is a tenant's limiter, safe across a crash.
//
// A limit that forgets everything within the gap between an owner's last send and a takeover
// needs no care. From a slower one the owner spends only what it has prepaid: units that a commit
// has declared as perhaps spent, and that whoever takes over will charge.
type meter struct {
	limiter *throttle.Limiter
	gap     time.Duration
	// covered is how many of the last limits only count. They are not prepaid: what a crash
	// forgets of them is sent, and counted, again.
	covered int
	// prepaid may be spent now, and pending once the commit in flight is confirmed. Each is nil
	// or has one element per limit.
	prepaid, pending []int64
	// checkpointAt is when the last Checkpoint was taken, in Unix nanoseconds.
	checkpointAt int64
	// open counts the messages that are taken and not settled.
	open int64
	// ratio is the recent settled cost of deliveries over their estimates; 0 while none has differed.
	ratio float64
}

// newMeter returns a meter that has spent nothing.
func newMeter(limits throttle.Limits, gap time.Duration) (meter, error) {
	limiter, err := throttle.New(limits)
	return meter{limiter: limiter, gap: gap}, err
}

// restoreMeter continues from another owner's Checkpoint, and charges what that owner prepaid.
func restoreMeter(now time.Time, state []byte, prepaid []int64, gap time.Duration) (meter, error) {
	limiter := new(throttle.Limiter)
	if err := limiter.UnmarshalBinary(state); err != nil {
		return meter{}, err
	}
	if len(prepaid) > len(limiter.Limits()) {
		return meter{}, fmt.Errorf("%d prepaid amounts for %d limits", len(prepaid), len(limiter.Limits()))
	}
	for i, units := range prepaid {
		if units > 0 {
			limiter.Charge(now, i, units)
		}
	}
	return meter{limiter: limiter, gap: gap}, nil
}

// SetLimits changes the limits and keeps what was spent.
func (m *meter) SetLimits(now time.Time, limits throttle.Limits) error {
	if slices.Equal(limits, m.limiter.Limits()) {
		return nil
	}
	m.prepaid, m.pending = nil, nil
	return m.limiter.SetLimits(now, limits)
}

// Wait returns how long the limits make a message of that cost wait.
func (m *meter) Wait(now time.Time, cost int64) time.Duration { return m.limiter.Wait(now, cost) }

// Covers reports whether a message of that cost needs no further Checkpoint.
func (m *meter) Covers(cost int64) bool {
	for i, limit := range m.limiter.Limits() {
		if m.slow(i, cost) && (m.prepaid == nil || m.prepaid[i] < units(limit, cost)) {
			return false
		}
	}
	return true
}

// Prepaid reports whether a crash now could forfeit anything.
func (m *meter) Prepaid() bool { return m.prepaid != nil || m.pending != nil }

// Forgettable reports whether a crash now would need no Checkpoint, nor the next message one.
func (m *meter) Forgettable(now time.Time, nextCost int64) bool {
	return !m.Prepaid() && m.Covers(nextCost) && m.limiter.RecoveredAt().Sub(now) <= m.gap
}

// Take spends a message's cost, if it fits now and is covered.
func (m *meter) Take(now time.Time, cost int64) bool {
	take := m.limiter.Take
	if m.open > 0 {
		take = m.limiter.Reserve
	}
	if !m.Covers(cost) || take(now, cost) != 0 {
		return false
	}
	m.open++
	for i, limit := range m.limiter.Limits() {
		if m.slow(i, cost) {
			m.prepaid[i] -= units(limit, cost)
		}
	}
	return true
}

// Checkpoint returns what to store. It prepays for sends from the next message's cost on; a cost
// of 0 gives back what was prepaid. Call Confirm once it is stored, and before the next Checkpoint.
func (m *meter) Checkpoint(now time.Time, nextCost int64) (state []byte, prepaid []int64, err error) {
	limits := m.limiter.Limits()
	m.checkpointAt = now.UnixNano()
	for i, limit := range limits {
		if amount := m.amount(now, i, limit, nextCost); amount > 0 {
			if prepaid == nil {
				prepaid = make([]int64, len(limits))
			}
			prepaid[i] = amount
		}
	}
	// Sends go on during the commit. What they spend is missing from the state, so it has to
	// come out of the new amount as well as the old.
	m.pending = slices.Clone(prepaid)
	if prepaid == nil {
		m.prepaid = nil
	} else if m.prepaid == nil {
		m.prepaid = make([]int64, len(limits))
	}
	for i := range prepaid {
		m.prepaid[i] = min(m.prepaid[i], prepaid[i])
		m.pending[i] -= m.prepaid[i]
	}
	state, err = m.limiter.MarshalBinary()
	return state, prepaid, err
}

// Confirm makes the last Checkpoint's amounts spendable.
func (m *meter) Confirm() {
	for i, amount := range m.pending {
		m.prepaid[i] += amount
	}
	m.pending = nil
}

// amount is what to prepay of one limit: enough to last between commits, little enough to forfeit.
func (m *meter) amount(now time.Time, i int, limit throttle.Limit, nextCost int64) int64 {
	if nextCost == 0 || !m.slow(i, nextCost) {
		return 0
	}
	worth := time.Second
	if limit.Algorithm == throttle.TokenBucket {
		worth = 5 * time.Second // a bucket has refilled that much by the time of a takeover
	}
	byRate := int64(min(float64(limit.Count)*worth.Seconds()/limit.Period.Seconds(), float64(limit.Capacity())))
	amount := min(max(limit.Capacity()/25, byRate, 1), m.limiter.Remaining(now.Add(Horizon), i))
	if m.limiter.Wait(now, nextCost) <= Horizon || m.expectsRefund() {
		amount = max(amount, units(limit, nextCost))
	}
	return amount
}

func (m *meter) slow(i int, cost int64) bool {
	limits := m.limiter.Limits()
	return i < len(limits)-m.covered && limits[i].Recovery(units(limits[i], cost)) > m.gap
}

func units(limit throttle.Limit, cost int64) int64 {
	if limit.Messages {
		return 1
	}
	return cost
}
