package throttle

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/pace"
)

// SetLimits replaces the limits from now on, and keeps them as New does. What was spent stays spent:
//
//   - A limit succeeds an old one with the same Algorithm, Period and Messages. A window keeps what
//     that one counted. A bucket keeps its available units, up to its new burst, or its debt.
//   - After a change of Zone, a window lasts until the first turn in the new zone that is no earlier
//     than it was to end.
//   - Any other bucket starts with no more available than the old limiter had.
//   - Any other window starts with what the old limits are known to have spent.
//   - A limiter that has fully recovered becomes a new one.
//
// Setting the same limits changes nothing, and neither does a call that fails.
func (l *Limiter) SetLimits(now time.Time, limits Limits) error {
	if slices.Equal(limits, l.limits) {
		return nil
	}
	if err := limits.validate(); err != nil {
		return err
	}
	l.advance(now)
	meters := make([]meter, len(limits))
	if l.recovered <= l.clock.Now {
		for i := range meters {
			meters[i].since = l.clock.Now
		}
		l.limits, l.meters = limits, meters
		return nil
	}
	for i, limit := range limits {
		meters[i] = l.inherit(limit)
	}
	l.limits, l.meters = limits, meters
	l.resetRecovery()
	return nil
}

func (l Limit) succeeds(old Limit) bool {
	return old.Algorithm == l.Algorithm && old.Period == l.Period && old.Monthly == l.Monthly && old.Messages == l.Messages
}

// inherit returns the meter with which the limit next starts.
func (l *Limiter) inherit(next Limit) meter {
	i := slices.Index(l.limits, next)
	if i < 0 {
		i = slices.IndexFunc(l.limits, func(old Limit) bool { return next.succeeds(old) && old.Delivered == next.Delivered })
	}
	if i < 0 {
		i = slices.IndexFunc(l.limits, next.succeeds)
	}
	m := meter{since: l.clock.Now}
	switch {
	case i >= 0 && next.Algorithm.isBucket():
		m.level = l.levelLeaving(i, next)
	case i >= 0:
		m = meter{window: l.meters[i].window, log: l.meters[i].log.clone(), since: l.meters[i].since}
		if old := l.limits[i]; old.Zone != next.Zone {
			m.window, m.since = m.window.rezoned(old, next, l.clock.Now), l.clock.Now
		}
	case next.Algorithm.isBucket():
		for i := range l.limits {
			if level := l.levelLeaving(i, next); next.rate().Sub(m.level, level).Units < 0 {
				m.level = level
			}
		}
	default:
		if spent := l.knownSpent(next); spent > 0 {
			m.spend(next, l.clock.Now, spent)
		}
	}
	return m
}

// levelLeaving returns the lowest level at which the bucket next has no more available than limit i.
func (l *Limiter) levelLeaving(i int, next Limit) pace.Level {
	old := l.limits[i]
	available := l.meters[i].available(old, l.clock.Now)
	if old.Messages != next.Messages {
		available = available.OrEmpty() // a debt of cost is not one of messages
	}
	available.Frac = pace.MulDivDown(available.Frac, int64(next.Period), int64(old.Period))
	level := next.rate().Sub(next.depth(), available).OrEmpty()
	level.Units = min(level.Units, pace.MaxUnits)
	return level
}

// knownSpent returns what to count against a window that succeeds no old limit. It cannot start as
// a bucket does, with only what was available: a daily quota added to a busy 20/s would be used up.
func (l *Limiter) knownSpent(next Limit) int64 {
	var most int64
	for i, old := range l.limits {
		if old.Messages != next.Messages {
			continue
		}
		spent := l.meters[i].spent(old, l.clock.Now)
		switch {
		case old.Algorithm.isBucket():
			spent = min(spent, next.Count)
		case old.Period > next.Period:
			spent = min(pace.MulDivUp(spent, int64(next.Period), int64(old.Period)), next.Count)
		}
		most = max(most, spent)
	}
	return most
}
