package quota

import (
	"slices"
	"time"

	"github.com/weir/weir/throttle"
)

// The most that package throttle takes.
const (
	maxLimits   = 8
	maxCount    = 1_000_000_000_000_000
	maxLogCount = 100_000
)

// WithCovered returns limits, followed by the windows of covered in a form that counts and never
// binds: with the largest Count. When such a window applies again, it succeeds that form, and keeps
// what it counted. Any release can store and read these.
func WithCovered(limits, covered throttle.Limits) throttle.Limits {
	all := slices.Clip(limits)
	for _, window := range covered {
		counts := func(l throttle.Limit) bool {
			l.Count, l.Zone = window.Count, window.Zone
			return l == window
		}
		if isBucket(window) || len(all) == maxLimits || slices.ContainsFunc(all, counts) {
			continue
		}
		counter := window
		if counter.Count = maxCount; window.Algorithm == throttle.SlidingLog {
			// A log that could fill up would bind, so it gives way to the estimate.
			if counter.Count = maxLogCount; !slices.ContainsFunc(limits, func(l throttle.Limit) bool { return keepsShort(l, window) }) {
				counter.Algorithm, counter.Count = throttle.SlidingWindow, maxCount
			}
		}
		all = append(all, counter)
	}
	return all
}

func isBucket(l throttle.Limit) bool {
	return l.Algorithm == throttle.TokenBucket || l.Algorithm == throttle.LeakyBucket
}

// keepsShort reports whether l passes too little in a log's period to fill it.
func keepsShort(l, log throttle.Limit) bool {
	most := float64(l.Capacity()) + float64(l.Count)*(2+float64(log.Period+time.Second)/float64(l.Period))
	return (!l.Messages || log.Messages) && most+float64(log.Count) <= maxLogCount
}
