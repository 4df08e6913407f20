package pace

import "time"

// MaxTime is the start of the year 2200 in Unix nanoseconds. A Clock reads from 0 to MaxTime,
// which leaves room to add a few periods.
const MaxTime = 7_258_118_400 * int64(time.Second)

// reordering is the largest step back that is put down to callers racing, not to a clock being set.
const reordering = int64(time.Second)

// Clock turns the times that callers pass into a time that never runs backwards.
//
// A small step back stops it until the caller's time has caught up. After a larger one it runs on,
// ahead by Skew. A later gap of half the Skew or more is taken for the caller's clock being set
// forward again, and pays off the Skew before it counts as time, so that no interval counts twice.
type Clock struct {
	Now  int64 // Unix nanoseconds
	Skew int64 // how far Now is ahead of the caller's time
}

// Advance moves the clock to the caller's time now. The result is how far now lags behind the
// clock, for Wait.
func (c *Clock) Advance(now time.Time) (lag time.Duration) {
	gap := unixNano(now) - (c.Now - c.Skew)
	switch {
	case gap < -reordering:
		c.Skew -= gap
		return 0
	case gap < 0:
		return time.Duration(-gap)
	case c.paysOff(gap):
		paid := min(gap, c.Skew)
		c.Skew -= paid
		gap -= paid
	}
	c.Now += min(gap, MaxTime-c.Now)
	return 0
}

// Wait returns how long a caller that lags by lag must wait for the clock to advance by d.
func (c *Clock) Wait(d, lag time.Duration) time.Duration {
	if d == 0 {
		return 0
	}
	if c.paysOff(int64(d)) {
		d = Add(d, time.Duration(c.Skew))
	}
	return Add(d, lag)
}

func (c *Clock) paysOff(gap int64) bool { return gap >= c.Skew/2 }

func unixNano(t time.Time) int64 {
	switch seconds := t.Unix(); {
	case seconds < 0:
		return 0
	case seconds >= MaxTime/int64(time.Second):
		return MaxTime
	}
	return t.UnixNano()
}
