// Package when is time as the engine's parts are handed it. It reads no clock.
package when

import (
	"math"
	"time"
)

// Instant is a time on the pool's clock, in Unix nanoseconds. Zero is long ago.
type Instant int64

// Never is after every other Instant.
const Never Instant = math.MaxInt64

// Of converts t. The zero time is the zero Instant.
func Of(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(t.UnixNano())
}

// Add stops at Never.
func (t Instant) Add(d time.Duration) Instant {
	if d > time.Duration(Never-t) {
		return Never
	}
	return t + Instant(d)
}

func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

func (t Instant) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t))
}
