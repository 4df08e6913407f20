package checker

import (
	"cmp"
	"slices"
	"time"
)

// Work is the time in which the sink was busy with one request: [From, To).
type Work struct{ From, To time.Time }

// InFlight returns the most requests that were ever worked on at once, and the mean between two times.
func InFlight(work []Work, from, to time.Time) (peak int, mean float64) {
	type change struct {
		at time.Time
		by int
	}
	var changes []change
	for _, w := range work {
		changes = append(changes, change{w.From, 1}, change{w.To, -1})
		span := to.Sub(from)
		mean += float64(max(min(w.To.Sub(from), span)-max(w.From.Sub(from), 0), 0)) / float64(span)
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(a.at.Compare(b.at), a.by-b.by) })
	now := 0
	for _, c := range changes {
		now += c.by
		peak = max(peak, now)
	}
	return peak, mean
}
