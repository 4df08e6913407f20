// Package pace is the exact integer arithmetic of package throttle:
// a level that drains at a constant rate, and a clock that never runs backwards.
package pace

import (
	"errors"
	"math"
	"math/bits"
	"time"
)

// The range within which the arithmetic cannot overflow.
const (
	MaxCount  = 1_000_000_000_000_000
	MinPeriod = time.Millisecond
	MaxPeriod = 3660 * 24 * time.Hour
	// MaxUnits is where amounts saturate. Two of them can be added.
	MaxUnits = math.MaxInt64 / 4
	// Longest is where times and quotients saturate, one short of the value that means "never".
	Longest = math.MaxInt64 - 1
)

// Tolerance is how late a leaky bucket's timer may fire without the rate falling behind.
const Tolerance = 5 * time.Millisecond

// Rate is Count units per Period.
type Rate struct {
	Count  int64
	Period time.Duration
}

// Level is Units plus Frac/Period of a unit, where Period is that of its Rate and
// 0 <= Frac < Period. A nanosecond drains exactly Count of those fractions, so nothing is rounded.
type Level struct{ Units, Frac int64 }

// Validate reports whether r is within the supported range.
func (r Rate) Validate() error {
	switch {
	case r.Count < 1:
		return errors.New("the count must be at least 1")
	case r.Count > MaxCount:
		return errors.New("the count must be at most 10^15")
	case r.Period < MinPeriod || r.Period > MaxPeriod:
		return errors.New("the period must be from 1ms to 3660 days")
	}
	return nil
}

// Over returns how much drains in d, which must not be negative.
func (r Rate) Over(d time.Duration) Level {
	units, frac := MulDiv(int64(d), r.Count, int64(r.Period))
	return Level{units, frac}
}

// Sub returns a - b, whose Units may be negative.
func (r Rate) Sub(a, b Level) Level {
	d := Level{a.Units - b.Units, a.Frac - b.Frac}
	if d.Frac < 0 {
		d.Units--
		d.Frac += int64(r.Period)
	}
	return d
}

// Drain returns what is left of l after d.
func (r Rate) Drain(l Level, d time.Duration) Level {
	if d == 0 || l == (Level{}) {
		return l
	}
	return r.Sub(l, r.Over(d)).OrEmpty()
}

// Until returns the shortest time after which l has drained to mark or below.
func (r Rate) Until(l, mark Level) time.Duration {
	excess := r.Sub(l, mark)
	if excess.Units < 0 {
		return 0
	}
	d, _ := mulAddDiv(excess.Units, int64(r.Period), excess.Frac+r.Count-1, r.Count)
	return time.Duration(d)
}

// LeakyWait returns how long until a leaky bucket at level l lets out its next message.
func (r Rate) LeakyWait(l Level) time.Duration {
	return r.Until(l, r.Over(Tolerance))
}

// Plus returns l with more units, saturating at MaxUnits.
func (l Level) Plus(units int64) Level {
	l.Units = AddUnits(l.Units, units)
	return l
}

// OrEmpty returns l, or the empty level if l is negative.
func (l Level) OrEmpty() Level {
	if l.Units < 0 {
		return Level{}
	}
	return l
}

// AddUnits returns a + b, saturating at MaxUnits. Neither may be negative.
func AddUnits(a, b int64) int64 { return min(Add(a, b), MaxUnits) }

// Add returns a + b, saturating at Longest. Neither may be negative.
func Add[T ~int64](a, b T) T {
	if a > Longest-b {
		return Longest
	}
	return a + b
}

// MulDiv divides a × b by c, saturating at Longest. None may be negative, nor c zero.
func MulDiv(a, b, c int64) (quotient, remainder int64) { return mulAddDiv(a, b, 0, c) }

// MulDivDown is a × b / c rounded down, on the terms of MulDiv.
func MulDivDown(a, b, c int64) int64 {
	q, _ := mulAddDiv(a, b, 0, c)
	return q
}

// MulDivUp is a × b / c rounded up, on the terms of MulDiv.
func MulDivUp(a, b, c int64) int64 {
	q, _ := mulAddDiv(a, b, c-1, c)
	return q
}

func mulAddDiv(a, b, add, c int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(add), 0)
	if hi += carry; hi >= uint64(c) {
		return Longest, 0
	}
	q, rem := bits.Div64(hi, lo, uint64(c))
	if q > Longest {
		return Longest, 0
	}
	return int64(q), int64(rem)
}
