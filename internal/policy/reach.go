package policy

import (
	"slices"
	"time"
)

// Reach is the tenants whose policies, or whose classes', can change with some rules. The zero
// value reaches none.
type Reach struct {
	all      bool
	named    map[string]bool
	patterns []pattern
}

// Add extends the reach by a rule that was stored or deleted, or has expired.
func (r *Reach) Add(k Key) {
	switch {
	case k.Kind == Cap:
	case k.Kind == Tenant, k.Kind == Pause && k.Name != "":
		if r.named == nil {
			r.named = make(map[string]bool)
		}
		r.named[k.Name] = true
	case (k.Kind == Pattern || k.Kind == PausePattern) && len(r.patterns) < mostPatterns:
		r.patterns = append(r.patterns, compile(k.Name))
	default:
		r.all = true
	}
}

// mostPatterns take about as long to match as a policy takes to resolve.
const mostPatterns = 16

// Named returns the tenants, if the rules name each one. Otherwise only Has can tell.
func (r *Reach) Named() (tenants map[string]bool, ok bool) {
	return r.named, !r.all && len(r.patterns) == 0
}

// Has reports whether the tenant is within reach.
func (r *Reach) Has(tenant string) bool {
	return r.all || r.named[tenant] || slices.ContainsFunc(r.patterns, func(p pattern) bool { return p.matches(tenant) })
}

// Expired returns the reach of the rules that expire from one time to another, both included.
func (s *Set) Expired(from, to time.Time) (r Reach) {
	within := func(e expiring) bool { return !e.at.Before(from) && !e.at.After(to) }
	for kind, t := range s.tables {
		for name, e := range t.temporary {
			if within(e) {
				r.Add(Key{Kind: kind, Name: name})
			}
		}
	}
	for o, t := range s.classes {
		for _, e := range t.temporary {
			if within(e) {
				r.Add(Key{Kind: o.kind, Name: o.name})
			}
		}
	}
	return r
}
