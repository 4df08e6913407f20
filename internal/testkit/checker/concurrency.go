package checker

import (
	"maps"
	"slices"
	"time"
)

// CheckConcurrency finds the tenants that had more than atMost requests in flight, each at its first offence.
// One may start in the instant that another ends, or up to the scope's jitter before.
func (h History) CheckConcurrency(atMost int, s Scope) error {
	var f findings
	groups := h.selectBy(s)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		var ends []time.Time // of those in flight, rising
		for _, r := range groups[name] {
			for len(ends) > 0 && ends[0].Sub(r.At) <= s.Jitter {
				ends = ends[1:]
			}
			i, _ := slices.BinarySearchFunc(ends, r.end(), time.Time.Compare)
			if ends = slices.Insert(ends, i, r.end()); len(ends) > atMost {
				f.addf("tenant %q: %d requests in flight at %s, of at most %d", name, len(ends), stamp(r.At), atMost)
				break
			}
		}
	}
	return f.err("concurrency")
}
