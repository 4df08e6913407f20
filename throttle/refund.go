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
// A sliding log forgets them a period after that time. The others count them from now.
func (l *Limiter) ChargeAt(now time.Time, i int, spentAt time.Time, units int64) {
	if units > 0 {
		l.spendAt(i, l.past(now, spentAt), units)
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
	l.meters[i].refund(l.limits[i], l.clock.Now, at, min(units, pace.MaxUnits))
	l.resetRecovery()
}

// past moves the limiter to now, and returns what its own clock read at an earlier time.
func (l *Limiter) past(now, then time.Time) int64 {
	lag := l.advance(now)
	return max(l.clock.Now-int64(pace.Add(max(now.Sub(then), 0), lag)), 0)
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
