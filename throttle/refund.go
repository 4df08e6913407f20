package throttle

import (
	"time"

	"github.com/weir/weir/internal/pace"
)

// Reserve is Take for a caller that may yet Refund an earlier message. A bucket then notes how
// nearly it had refilled in between, which may allocate.
func (l *Limiter) Reserve(now time.Time, cost int64) time.Duration {
	if wait := l.Wait(now, cost); wait > 0 {
		return wait
	}
	for i, limit := range l.limits {
		l.spendAt(i, l.clock.Now, limit.units(cost))
	}
	return 0
}

// ChargeAt is Charge for units that were spent at an earlier time, which a Refund can then name.
// It moves the limiter's time only as far as spentAt, and the units count from then. If that time
// has already moved further, a sliding log still counts them from spentAt, and the others from the
// limiter's time.
func (l *Limiter) ChargeAt(now time.Time, i int, spentAt time.Time, units int64) {
	if at := l.past(now, spentAt); units > 0 {
		l.spendAt(i, at, units)
	}
}

// Refund gives Limits()[i] back units that were spent at spentAt, as far as they still count.
// What then passes, with what was spent and not refunded, stays within the limit's bound.
//
// So a window that has ended gets nothing, and a bucket only what has kept it from being full ever
// since. A bucket that has seen a Take, SetLimits or MarshalBinary since then cannot tell that, and
// takes back only what it has not had the time to refill. Units below 1 change nothing.
func (l *Limiter) Refund(now time.Time, i int, spentAt time.Time, units int64) {
	if units < 1 || l.recovered == 0 {
		return
	}
	at := l.past(now, spentAt)
	l.advance(now)
	l.meters[i].refund(l.limits[i], l.clock.Now, at, min(units, pace.MaxUnits))
	l.resetRecovery()
}

// past returns what the limiter's own clock read at a time before now, and moves it that far.
func (l *Limiter) past(now, then time.Time) int64 {
	clock := l.clock
	lag := clock.Advance(now)
	at := max(clock.Now-int64(pace.Add(max(now.Sub(then), 0), lag)), 0)
	if clock.Skew > 0 || l.clock.Skew > 0 {
		l.advance(now) // only now tells how the clock was set
	} else if at > l.clock.Now {
		l.advance(time.Unix(0, at))
	}
	return at
}

func (l *Limiter) spendAt(i int, at, units int64) {
	m, limit, now := &l.meters[i], l.limits[i], l.clock.Now
	switch {
	case limit.Algorithm.isBucket():
		m.noteSpend(limit, at, units)
	case limit.Algorithm == SlidingLog && at < now:
		if expires := at + int64(limit.Period); expires > now {
			if m.log == nil {
				m.log = new(spendLog)
			}
			m.log.insert(expires, units)
			l.noteRecovery(i)
		}
		return
	}
	l.spend(i, units)
}

func (m *meter) refund(l Limit, now, at, units int64) {
	switch {
	case l.Algorithm.isBucket():
		m.refundBucket(l, now, at, units)
	case at < m.since:
	case l.Algorithm != SlidingLog:
		m.window.refund(l, now, at, units)
	case at+int64(l.Period) > now:
		m.log.remove(at+int64(l.Period), units)
	}
}

func (w *window) refund(l Limit, now, at, units int64) {
	switch ended := now - at - int64(l.windowLeft(at)); {
	case ended < 0:
		w.current = max(w.current-units, 0)
	case ended < int64(l.Period):
		w.previous = max(w.previous-units, 0)
	}
}
