// Package throttle decides when a message may pass under one or several rate limits.
//
// [Parse] reads limits such as "20/s + 10000/day fixed". A [Limiter] enforces them for one caller
// and can be stored, a [Keyed] enforces them per key for many goroutines and as HTTP middleware,
// and a [Bucket] is a single token bucket without a lock.
//
// Nothing here starts a goroutine, and only the middleware reads the clock: time is an argument,
// between the years 1970 and 2200. The arithmetic is on integers and does not drift. Being over
// the limit is a result, the time to wait, and not an error. A cost below 1 counts as 1.
package throttle

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/pace"
)

// Never is the wait for a cost that can never pass, being more than a window's Count.
// Every other wait is shorter.
const Never time.Duration = math.MaxInt64

const (
	maxLimits   = 8
	maxLogCount = 100_000
	day         = 24 * time.Hour
	week        = 7 * day
	month       = 30 * day
)

// Algorithm is the way in which a Limit spreads its Count over time.
type Algorithm uint8

// The algorithms, each with the most that it lets pass. Their numbers are stored.
const (
	TokenBucket   Algorithm = iota // burst + rate × T in any span T
	LeakyBucket                    // one message + rate × (T + 5 ms) in any span T
	FixedWindow                    // Count per window, aligned to UTC or to Zone
	SlidingLog                     // Count in any Period
	SlidingWindow                  // Count by the weighted estimate over two windows
)

var algorithmNames = [...]struct{ long, short string }{
	TokenBucket:   {"token-bucket", "token"},
	LeakyBucket:   {"leaky-bucket", "leaky"},
	FixedWindow:   {"fixed-window", "fixed"},
	SlidingLog:    {"sliding-log", "log"},
	SlidingWindow: {"sliding-window", "sliding"},
}

// String returns the full name, such as "token-bucket".
func (a Algorithm) String() string {
	if a > SlidingWindow {
		return fmt.Sprintf("algorithm(%d)", uint8(a))
	}
	return algorithmNames[a].long
}

func (a Algorithm) isBucket() bool { return a == TokenBucket || a == LeakyBucket }

// Limit is a count of units per period, and the algorithm that enforces it.
type Limit struct {
	Count     int64         // from 1 to 10^15; for SlidingLog, to 100,000
	Period    time.Duration // from 1 ms to 3660 days
	Algorithm Algorithm
	Burst     int64 // for TokenBucket only; 0 means one second's worth, at least 1
	Messages  bool  // count 1 per message, not its cost
	// Delivered makes the limit a budget: whoever sends gives back what was not delivered, with
	// Limiter.Refund. A Limiter treats it like any other.
	Delivered bool
	// Monthly makes the windows of a FixedWindow calendar months. Period must then be 30 days.
	Monthly bool
	// Zone names the time zone in which a FixedWindow of a day or more turns, as for
	// time.LoadLocation. Empty is UTC. It is not part of a limit's text: see Limits.In.
	Zone string
}

// Limits are up to 8 limits that a message must all fit. Empty means unlimited.
type Limits []Limit

// Capacity returns the units that can pass at once when the limit has fully recovered:
// the burst of a token bucket, the Count of a window, and 1 for a leaky bucket.
func (l Limit) Capacity() int64 {
	switch {
	case l.Algorithm == LeakyBucket:
		return 1
	case l.Algorithm != TokenBucket:
		return l.Count
	case l.Burst > 0:
		return l.Burst
	case l.Period == time.Second:
		return l.Count
	}
	return max(1, l.rate().Over(time.Second).Units)
}

// Recovery returns the longest time, after a last Take of at most cost, until the limit has
// forgotten everything.
func (l Limit) Recovery(cost int64) time.Duration {
	switch l.Algorithm {
	case TokenBucket:
		return l.rate().Until(pace.Level{Units: max(l.Capacity(), l.units(cost))}, pace.Level{})
	case LeakyBucket:
		return pace.Add(l.rate().Until(pace.Level{Units: l.units(cost)}, pace.Level{}), pace.Tolerance)
	case SlidingWindow:
		return 2 * l.Period
	}
	if l.onCalendar() {
		return l.Period + day + 2*time.Hour // a long month, and the end of summer time
	}
	return l.Period
}

func (l Limit) rate() pace.Rate { return pace.Rate{Count: l.Count, Period: l.Period} }

// units returns what a message of this cost counts for.
func (l Limit) units(cost int64) int64 {
	if l.Messages {
		return 1
	}
	return min(max(cost, 1), pace.MaxUnits)
}

func (l Limit) validate() error {
	switch {
	case l.Algorithm > SlidingWindow:
		return fmt.Errorf("unknown %s", l.Algorithm)
	case l.Burst != 0 && l.Algorithm != TokenBucket:
		return fmt.Errorf("only a token-bucket has a burst, not a %s", l.Algorithm)
	case l.Burst < 0 || l.Burst > pace.MaxCount:
		return errBurst
	case l.Algorithm == SlidingLog && l.Count > maxLogCount:
		return fmt.Errorf("a sliding-log counts up to %d: use sliding-window for more", maxLogCount)
	case l.Monthly && (l.Algorithm != FixedWindow || l.Period != month):
		return errMonth
	case l.Zone != "":
		if err := l.validateZone(); err != nil {
			return err
		}
	}
	return l.rate().Validate()
}

var (
	errBurst   = errors.New("the burst must be a whole number from 1 to 10^15")
	errMonth   = errors.New("months vary in length, so only a whole count in a fixed window of one month can follow them: give another period in days, such as 30days")
	errTooMany = fmt.Errorf("at most %d limits can be joined", maxLimits)
)

func (ls Limits) validate() error {
	if len(ls) > maxLimits {
		return errTooMany
	}
	for _, l := range ls {
		if err := l.validate(); err != nil {
			return fmt.Errorf("limit %q: %w", l, err)
		}
	}
	return nil
}
