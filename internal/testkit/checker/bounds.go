package checker

import (
	"fmt"
	"math/big"
	"time"
)

// leakySlack is the lateness that a leaky bucket may make up for.
const leakySlack = 5 * time.Millisecond

// bound returns the first offence against the limit. A request seen at t started between t-jitter and t, and an
// offence is reported only if no choice of those starts avoids it.
func (l Limit) bound(spends []spend, jitter time.Duration) error {
	switch l.Algorithm {
	case LeakyBucket:
		return l.bucketBound(spends, 0, leakySlack+jitter, jitter)
	case FixedWindow:
		return l.fixedBound(spends, jitter)
	case SlidingLog:
		return l.logBound(spends, jitter)
	case SlidingWindow:
		return l.estimateBound(spends, jitter)
	default:
		return l.bucketBound(spends, l.Burst, jitter, jitter)
	}
}

// bucketBound holds every span to burst + rate × (span + slack), plus the debt that its last message may leave.
// Of the spans that end at a request, the worst starts where the spending last was no faster than the rate.
func (l Limit) bucketBound(spends []spend, burst int64, slack, jitter time.Duration) error {
	var (
		start   time.Time
		units   int64
		largest []spend // those that may have started last, by falling cost
	)
	for i, s := range spends {
		if i == 0 || !l.exceedsRate(units, s.at.Sub(start)) {
			start, units = s.at, 0
		}
		units += s.units
		for len(largest) > 0 && largest[len(largest)-1].units <= s.units {
			largest = largest[:len(largest)-1]
		}
		largest = append(largest, s)
		for len(largest) > 1 && s.at.Sub(largest[0].at) >= jitter {
			largest = largest[1:]
		}
		free, span := max(burst, largest[0].units), s.at.Sub(start)
		if l.exceedsRate(units-s.unknown-free, span+slack) {
			allowed := float64(free) + float64(l.Count)*float64(span+slack)/float64(l.Period)
			return fmt.Errorf("%d units in the %v from %s, of at most %.3f", units, span, stamp(start), allowed)
		}
	}
	return nil
}

// fixedBound charges each request to the earliest windows that it can have started in and that have room.
func (l Limit) fixedBound(spends []spend, jitter time.Duration) error {
	var window, units int64
	for i, s := range spends {
		if earliest := l.window(s.at.Add(-jitter)); i == 0 || earliest > window {
			window, units = earliest, 0
		}
		for units += s.units; units-s.unknown > l.Count; window, units = window+1, min(units-s.unknown-l.Count, s.units) {
			if window == l.window(s.at) {
				return fmt.Errorf("%d units by %s in the window from %s, of at most %d",
					units, stamp(s.at), stamp(l.start(window)), l.Count)
			}
		}
	}
	return nil
}

func (l Limit) logBound(spends []spend, jitter time.Duration) error {
	var first, units int64
	for _, s := range spends {
		for ; s.at.Sub(spends[first].at) >= l.Period-jitter; first++ {
			units -= spends[first].units
		}
		if units += s.units; units-s.unknown > l.Count {
			return fmt.Errorf("%d units in the %v from %s, of at most %d in %v",
				units, s.at.Sub(spends[first].at), stamp(spends[first].at), l.Count, l.Period)
		}
	}
	return nil
}

// estimateBound counts a request that may belong to either of two windows in the earlier, where it weighs less.
func (l Limit) estimateBound(spends []spend, jitter time.Duration) error {
	units := map[int64]int64{}
	for _, s := range spends {
		units[l.window(s.at.Add(-jitter))] += s.units
		window := l.window(s.at)
		last, this, overlap := units[window-1], units[window], l.start(window+1).Sub(s.at)
		if greater(last, int64(overlap), l.Count+s.unknown-this, int64(l.Period)) {
			return fmt.Errorf("an estimate of %.3f at %s (%d in the last window, %d in this), of at most %d",
				float64(this)+float64(last)*float64(overlap)/float64(l.Period), stamp(s.at), last, this, l.Count)
		}
	}
	return nil
}

// window numbers the window that holds t, which must be after 1970.
func (l Limit) window(t time.Time) int64     { return (t.UnixNano() - l.phase()) / int64(l.Period) }
func (l Limit) start(window int64) time.Time { return time.Unix(0, window*int64(l.Period)+l.phase()) }

// phase moves windows of whole weeks from the epoch's Thursday to a Monday.
func (l Limit) phase() int64 {
	const day = 24 * time.Hour
	if l.Period%(7*day) == 0 {
		return int64(4 * day)
	}
	return 0
}

func (l Limit) exceedsRate(units int64, span time.Duration) bool {
	return greater(units, int64(l.Period), l.Count, int64(span))
}

// greater reports whether a×b > c×d. A count times a day in nanoseconds does not fit 64 bits.
func greater(a, b, c, d int64) bool {
	var left, right big.Int
	return left.Mul(big.NewInt(a), big.NewInt(b)).Cmp(right.Mul(big.NewInt(c), big.NewInt(d))) > 0
}
