package throttle

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/pace"
)

const unlimited = "unlimited"

type timeUnit struct {
	length       time.Duration
	symbol, word string
}

// splitPeriod returns the period as a multiple of the largest unit that divides it.
func (l Limit) splitPeriod() (int64, timeUnit) {
	if l.Monthly {
		return 1, timeUnit{month, "month", "calendar month"}
	}
	period := l.Period
	for _, u := range [...]timeUnit{
		{day, "day", "day"},
		{time.Hour, "h", "hour"},
		{time.Minute, "min", "minute"},
		{time.Second, "s", "second"},
		{time.Millisecond, "ms", "millisecond"},
		{time.Microsecond, "us", "microsecond"},
	} {
		if period%u.length == 0 {
			return int64(period / u.length), u
		}
	}
	return int64(period), timeUnit{time.Nanosecond, "ns", "nanosecond"}
}

// String returns the canonical form, such as "2/s burst=10" or "10000/day fixed".
func (l Limit) String() string {
	s := strconv.FormatInt(l.Count, 10) + "/"
	n, unit := l.splitPeriod()
	if n != 1 {
		s += strconv.FormatInt(n, 10)
	}
	s += unit.symbol
	if l.Algorithm > SlidingWindow {
		s += " " + l.Algorithm.String()
	} else if l.Algorithm != TokenBucket && !l.Monthly || l.Algorithm != FixedWindow && l.Monthly {
		s += " " + algorithmNames[l.Algorithm].short
	}
	if l.Burst != 0 {
		s += " burst=" + strconv.FormatInt(l.Burst, 10)
	}
	if l.Messages {
		s += " messages"
	}
	if l.Delivered {
		s += " delivered"
	}
	return s
}

// String returns the canonical form, which Parse reads back as the same limits, but for their Zone.
func (ls Limits) String() string {
	if len(ls) == 0 {
		return unlimited
	}
	return ls.join(Limit.String, " + ")
}

// MarshalText returns the canonical form. It fails on limits that would not parse back.
func (ls Limits) MarshalText() ([]byte, error) {
	if err := ls.validate(); err != nil {
		return nil, err
	}
	return []byte(ls.String()), nil
}

// UnmarshalText reads what Parse reads. On error it leaves ls as it was.
func (ls *Limits) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err != nil {
		return err
	}
	*ls = parsed
	return nil
}

// Describe says in plain words the most that can pass, on one line.
func (ls Limits) Describe() string {
	if err := ls.validate(); err != nil {
		return "Not valid: " + err.Error() + "."
	}
	if len(ls) == 0 {
		return "No limit: every message may pass at once."
	}
	return "At most " + ls.join(Limit.describe, ". Also at most ") + "."
}

func (ls Limits) join(text func(Limit) string, separator string) string {
	parts := make([]string, len(ls))
	for i, l := range ls {
		parts[i] = text(l)
	}
	return strings.Join(parts, separator)
}

func (l Limit) describe() string {
	noun := "unit"
	if l.Messages {
		noun = "message"
	}
	if l.Delivered {
		noun = "delivered " + noun
	}
	count := plural(l.Count, noun)
	n, unit := l.splitPeriod()
	period := unit.word
	if n != 1 {
		period = plural(n, unit.word)
	}
	switch l.Algorithm {
	case TokenBucket:
		return fmt.Sprintf("%s at once, then %d per %s: up to %d in any %s",
			plural(l.Capacity(), noun), l.Count, period, l.Capacity()+l.Count, period)
	case LeakyBucket:
		return fmt.Sprintf("%s per %s, evenly spaced: up to %d in any %s",
			count, period, 1+l.rate().Over(l.Period+pace.Tolerance).Units, period)
	case FixedWindow:
		return fmt.Sprintf("%s per %s, in windows aligned to %s: up to %d across a boundary", count, period, cmp.Or(l.Zone, "UTC"), 2*l.Count)
	case SlidingLog:
		return fmt.Sprintf("%s in any %s, possibly all at once", count, period)
	}
	return fmt.Sprintf("%s per %s by an estimate over two windows: up to %d in any %s after a burst at a window's end",
		count, period, 2*l.Count-1, period)
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(n, 10) + " " + noun
}
