package throttle

import (
	"time"

	"github.com/weir/weir/internal/pace"
)

// meter is what one limit remembers, as of a time that its methods are given as now. Each
// algorithm uses one of the first three fields. The zero value has fully recovered.
type meter struct {
	level  pace.Level // buckets: spent and not yet drained
	window window
	log    *spendLog
	// since is the time before which the meter does not know what became of a spend.
	since int64
	lows  *lows // buckets: what it knows from then on
}

// advance moves m from one time to a later one. It leaves the log alone, which reads rightly with
// expired entries in it, so it can be called on a copy to look ahead.
func (m *meter) advance(l Limit, from, to int64) {
	switch elapsed := time.Duration(to - from); l.Algorithm {
	case TokenBucket, LeakyBucket:
		m.level = l.rate().Drain(m.level, elapsed)
	case FixedWindow, SlidingWindow:
		m.window = m.window.after(l, from, elapsed)
	}
}

// wait returns how long until a message of this many units fits.
func (m *meter) wait(l Limit, now, units int64) time.Duration {
	switch {
	case l.Algorithm == TokenBucket:
		return l.rate().Until(m.level, pace.Level{Units: max(0, l.Capacity()-units)})
	case l.Algorithm == LeakyBucket:
		return l.rate().LeakyWait(m.level)
	case units > l.Count:
		return Never
	case l.Algorithm == SlidingLog:
		return m.log.wait(now, l.Count-units)
	}
	return m.window.wait(l, m.window.left(l, now), units)
}

func (m *meter) spend(l Limit, now, units int64) {
	switch l.Algorithm {
	case TokenBucket, LeakyBucket:
		m.level = m.level.Plus(units)
	case SlidingLog:
		if m.log == nil {
			m.log = new(spendLog)
		}
		m.log.add(now+int64(l.Period), units)
	default:
		m.window.spend(l, now, units)
	}
}

// spent returns the units that still count against the limit, rounded up.
func (m *meter) spent(l Limit, now int64) int64 {
	switch l.Algorithm {
	case TokenBucket, LeakyBucket:
		return m.level.Units + min(m.level.Frac, 1)
	case SlidingLog:
		return m.log.spent(now)
	}
	return m.window.spent(l, m.window.left(l, now))
}

// available returns what could pass at once. It is negative for a bucket in debt.
func (m *meter) available(l Limit, now int64) pace.Level {
	if l.Algorithm.isBucket() {
		return l.rate().Sub(l.depth(), m.level)
	}
	return pace.Level{Units: max(0, l.Count-m.spent(l, now))}
}

// depth returns the highest level to which messages of cost 1 can fill a bucket.
func (l Limit) depth() pace.Level {
	if l.Algorithm == LeakyBucket {
		return l.rate().Over(pace.Tolerance).Plus(1)
	}
	return pace.Level{Units: l.Capacity()}
}

// recovery returns how long until m has forgotten everything.
func (m *meter) recovery(l Limit, now int64) time.Duration {
	switch l.Algorithm {
	case TokenBucket, LeakyBucket:
		return l.rate().Until(m.level, pace.Level{})
	case SlidingLog:
		return time.Duration(max(0, m.log.lastExpiry()-now))
	}
	return m.window.recovery(l, m.window.left(l, now))
}
