package throttle

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/pace"
)

const (
	// Lows that differ by less than a bucket's capacity over lowSteps are kept as the lower one.
	lowSteps = 64
	maxLows  = 2 * lowSteps
)

// low says that from any time before until, the bucket's level has never been below level.
//
// A refund cannot be more than that. Without the refunded units the bucket would have been full at
// that point, and would have earned nothing. To give them all back would allow a second burst.
type low struct {
	until int64
	level pace.Level
}

// lows rise in both time and level. Each holds from the one before, and the first from meter.since.
// A nil *lows reads as empty.
type lows []low

func (ls *lows) all() lows {
	if ls == nil {
		return nil
	}
	return *ls
}

func lower(a, b pace.Level) bool { return a.Units < b.Units || a.Units == b.Units && a.Frac < b.Frac }

func (m *meter) forgetLows(now int64) {
	if m.since = now; m.lows != nil {
		*m.lows = (*m.lows)[:0]
	}
}

// addLow appends a low, or stretches a lower one over its time.
func (m *meter) addLow(l Limit, k low) {
	list := m.lows.all()
	for len(list) > 0 && !lower(list[len(list)-1].level, k.level) {
		k.until, list = max(k.until, list[len(list)-1].until), list[:len(list)-1]
	}
	until, base := &m.since, pace.Level{}
	if last := len(list) - 1; last >= 0 {
		until, base = &list[last].until, list[last].level
	}
	switch {
	case k.until <= *until:
	case k.level == base || k.level.Units-base.Units < l.Capacity()/lowSteps || len(list) == maxLows:
		*until = k.until
	default:
		if list = append(list, k); m.lows == nil {
			m.lows = new(lows)
		}
	}
	if m.lows != nil {
		*m.lows = list
	}
}

// cutLows removes the lows that end after at, and returns them with the lowest level since then.
func (m *meter) cutLows(at int64) (later lows, lowest pace.Level) {
	list := m.lows.all()
	i := len(list)
	for i > 0 && list[i-1].until > at {
		i--
	}
	if i < len(list) {
		later, *m.lows = slices.Clone(list[i:]), list[:i]
	}
	switch {
	case at < m.since:
		return later, pace.Level{}
	case len(later) > 0 && lower(later[0].level, m.level):
		return later, later[0].level
	}
	return later, m.level
}

// noteSpend comes before units that were spent at that time are added to the level.
func (m *meter) noteSpend(l Limit, at, units int64) {
	later, lowest := m.cutLows(at)
	if at < m.since {
		later, m.since = slices.Insert(later, 0, low{until: m.since}), at
	}
	m.addLow(l, low{at, lowest})
	for _, k := range later {
		m.addLow(l, low{k.until, k.level.Plus(units)})
	}
}

func (m *meter) refundBucket(l Limit, now, at, units int64) {
	rate, back := l.rate(), pace.Level{Units: units}
	later, lowest := m.cutLows(at)
	if undrained := rate.Drain(back, time.Duration(now-at)); lower(lowest, undrained) {
		lowest = undrained
	}
	if lower(lowest, back) {
		back = lowest
	}
	m.level = rate.Sub(m.level, back).OrEmpty()
	for _, k := range later {
		m.addLow(l, low{k.until, rate.Sub(k.level, back).OrEmpty()})
	}
}
