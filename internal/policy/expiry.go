package policy

import "time"

// ChangesAt returns when the first of the temporary rules and pauses that now apply to a tenant,
// or to that class of it, ends, or zero if none does.
func (s *Set) ChangesAt(tenant, class string, now time.Time) (first time.Time) {
	layers := s.stack(s.pauses(nil, tenant, now), Default, "", now)
	layers = s.stack(layers, Plan, s.Resolve(tenant, now).Plan, now)
	layers = s.stack(layers, Pattern, s.patternFor(tenant, now), now)
	if class != "" {
		layers = s.classLayers(s.classPauses(layers, tenant, class, now), tenant, class, s.Resolve(tenant, now), now)
	}
	for _, l := range s.stack(layers, Tenant, tenant, now) {
		if r, _ := s.Get(l.Key); l.Temporary && (first.IsZero() || r.ExpiresAt.Before(first)) {
			first = r.ExpiresAt
		}
	}
	return first
}

// HasClassRules reports whether any rule or pause tells classes apart.
func (s *Set) HasClassRules() bool { return len(s.classes) > 0 }
