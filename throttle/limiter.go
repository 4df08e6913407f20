package throttle

import (
	"time"

	"github.com/weir/weir/internal/pace"
)

// Limiter enforces Limits. It is not safe for concurrent use, and must not be copied once used.
// The zero value is unlimited.
//
// Its own time never runs backwards. A time up to a second before the latest it was given counts
// as the latest. After a larger step back pacing goes on, and the step forward again earns nothing.
type Limiter struct {
	limits    Limits
	meters    []meter // one per limit, as of clock.Now
	clock     pace.Clock
	recovered int64 // when the meters are all empty, by clock; 0 if nothing was ever spent
}

// New returns a fully recovered limiter. It keeps limits, which must not be changed afterwards.
func New(limits Limits) (*Limiter, error) {
	if err := limits.validate(); err != nil {
		return nil, err
	}
	return newLimiter(limits), nil
}

func newLimiter(limits Limits) *Limiter {
	return &Limiter{limits: limits, meters: make([]meter, len(limits))}
}

// Limits returns the limits in force. The caller must not change them.
func (l *Limiter) Limits() Limits { return l.limits }

// Wait returns exactly how long after now a message of this cost fits every limit: 0 if it fits
// now, and Never if it cannot. It spends nothing, but moves the limiter's time to now.
//
// A cost above a token bucket's burst waits for a full bucket.
func (l *Limiter) Wait(now time.Time, cost int64) time.Duration {
	lag := l.advance(now)
	var wait time.Duration
	for i, limit := range l.limits {
		wait = max(wait, l.meters[i].wait(limit, l.clock.Now, limit.units(cost)))
	}
	if wait == Never {
		return Never
	}
	return l.clock.Wait(wait, lag)
}

// Take spends cost from every limit and returns 0, or spends nothing and returns what Wait does.
// It allocates only when a sliding log grows.
func (l *Limiter) Take(now time.Time, cost int64) time.Duration {
	if wait := l.Wait(now, cost); wait > 0 {
		return wait
	}
	for i, limit := range l.limits {
		if limit.Algorithm.isBucket() {
			l.meters[i].forgetLows(l.clock.Now)
		}
		l.spend(i, limit.units(cost))
	}
	return 0
}

// Charge spends units from Limits()[i] whether or not they fit. A bucket goes into debt; a window
// is overdrawn until it has forgotten them. Units below 1 change nothing.
func (l *Limiter) Charge(now time.Time, i int, units int64) {
	if units > 0 {
		l.advance(now)
		l.spendAt(i, l.clock.Now, units)
	}
}

// Remaining returns how many messages of cost 1 Limits()[i] would let pass at once at the given
// time, if nothing is spent until then. It changes nothing, so at may be in the future.
func (l *Limiter) Remaining(at time.Time, i int) int64 {
	clock := l.clock
	clock.Advance(at)
	m := l.meters[i]
	m.advance(l.limits[i], l.clock.Now, clock.Now)
	return max(0, m.available(l.limits[i], clock.Now).Units)
}

// ResetsAt returns when Limits()[i] will have forgotten all that it counts at the given time. For a
// fixed window that is its end, even if it has counted nothing. It changes nothing.
func (l *Limiter) ResetsAt(at time.Time, i int) time.Time {
	clock, limit, m := l.clock, l.limits[i], l.meters[i]
	lag := clock.Advance(at)
	m.advance(limit, l.clock.Now, clock.Now)
	if limit.Algorithm == FixedWindow {
		return at.Add(clock.Wait(m.window.left(limit, clock.Now), lag))
	}
	return at.Add(clock.Wait(m.recovery(limit, clock.Now), lag))
}

// RecoveredAt returns the time from which the limiter equals a new one, unless more is spent.
// It is the zero time if nothing was ever spent.
func (l *Limiter) RecoveredAt() time.Time {
	if l.recovered == 0 {
		return time.Time{}
	}
	return time.Unix(0, l.recovered).UTC()
}

// advance moves the clock and the meters to now, and returns how far now lags behind them.
func (l *Limiter) advance(now time.Time) time.Duration {
	from := l.clock.Now
	lag := l.clock.Advance(now)
	if l.clock.Now != from {
		for i, limit := range l.limits {
			l.meters[i].advance(limit, from, l.clock.Now)
			l.meters[i].log.dropExpired(l.clock.Now)
		}
	}
	return lag
}

func (l *Limiter) spend(i int, units int64) {
	l.meters[i].spend(l.limits[i], l.clock.Now, units)
	l.noteRecovery(i)
}

func (l *Limiter) noteRecovery(i int) {
	recovery := l.meters[i].recovery(l.limits[i], l.clock.Now)
	l.recovered = max(l.recovered, pace.Add(l.clock.Now, int64(recovery)))
}

// resetRecovery works out l.recovered afresh, for a limiter that has been used.
func (l *Limiter) resetRecovery() {
	l.recovered = l.clock.Now
	for i := range l.limits {
		l.noteRecovery(i)
	}
}
