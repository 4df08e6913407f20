package policy

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// layer is a rule that applies.
type layer struct {
	Key
	*Settings
}

// cohort is all that tells apart the policies of tenants with no rule of their own.
type cohort struct {
	pattern string
	// lasting is the pattern that applies once all temporary rules have ended.
	lasting string
	paused  bool
}

// Resolve returns the tenant's policy, which the caller must not change. Tenants with no rule of
// their own share one, until rules change or expire. With no limit anywhere, Limits is zero.
func (s *Set) Resolve(tenant string, now time.Time) *Policy {
	c := cohort{pattern: s.patternFor(tenant, now), paused: len(s.pauses(make([]layer, 0, 4), tenant, now)) > 0}
	if c.lasting = c.pattern; s.afterAll().After(now) {
		c.lasting = s.patternFor(tenant, s.afterAll())
	}
	if s.applies(Tenant, tenant, now) {
		return s.build(c, tenant, now)
	}
	if expired := s.expiredBy(now); expired != s.expired || s.common == nil {
		s.common, s.commonClasses, s.expired = map[cohort]*Policy{}, map[classCohort]*Policy{}, expired
	}
	p := s.common[c]
	if p == nil {
		p = s.build(c, tenant, now)
		s.common[c] = p
	}
	return p
}

// Pauses returns the rules that hold the tenant: the pool's, its own, and those of patterns.
func (s *Set) Pauses(tenant string, now time.Time) []Rule {
	return s.rulesOf(s.pauses(nil, tenant, now))
}

func (s *Set) rulesOf(layers []layer) (rules []Rule) {
	for _, l := range layers {
		r, _ := s.Get(l.Key)
		rules = append(rules, r)
	}
	return rules
}

func (s *Set) pauses(layers []layer, tenant string, now time.Time) []layer {
	if layers = s.stack(layers, Pause, "", now); tenant == "" {
		return layers
	}
	layers = s.stack(layers, Pause, tenant, now)
	for _, p := range s.pausePatterns {
		if p.matches(tenant) {
			layers = s.stack(layers, PausePattern, p.name, now)
		}
	}
	return layers
}

// Cap returns the limit that all tenants share, which is zero if there is none.
func (s *Set) Cap(now time.Time) throttle.Limits {
	var merged Settings
	for _, l := range s.stack(make([]layer, 0, 2), Cap, "", now) {
		merged = merged.Merge(*l.Settings)
	}
	return valueOr(merged.Limit, nil).In(string(valueOr(merged.Timezone, "")))
}

// HasDefaultLimit reports whether lasting rules give every tenant a limit, be it unlimited: the
// environment's, the default, or a plan that one of them names.
func (s *Set) HasDefaultLimit() bool {
	return s.build(cohort{}, "", s.afterAll()).LimitFrom != Key{}
}

// afterAll is a time at which only lasting rules apply.
func (s *Set) afterAll() time.Time {
	if n := len(s.expiries); n > 0 {
		return s.expiries[n-1]
	}
	return time.Time{}
}

func (s *Set) applies(kind Kind, name string, now time.Time) bool {
	return len(s.stack(make([]layer, 0, 2), kind, name, now)) > 0
}

// stack appends the lasting and then the temporary rule of that kind and name, as far as they apply.
func (s *Set) stack(layers []layer, kind Kind, name string, now time.Time) []layer {
	t := s.tables[kind]
	if t == nil {
		return layers
	}
	return t.stack(layers, name, Key{Kind: kind, Name: name}, now)
}

func (t *table) stack(layers []layer, name string, key Key, now time.Time) []layer {
	if one := t.lasting[name]; one != nil {
		layers = append(layers, layer{key, &one.Settings})
	}
	if one, ok := t.temporary[name]; ok && one.at.After(now) {
		key.Temporary = true
		layers = append(layers, layer{key, &one.Settings})
	}
	return layers
}

func (s *Set) patternFor(tenant string, now time.Time) string {
	for _, p := range s.patterns {
		if p.matches(tenant) && s.applies(Pattern, p.name, now) {
			return p.name
		}
	}
	return ""
}

func (s *Set) build(c cohort, tenant string, now time.Time) *Policy {
	p := &Policy{Paused: c.paused}
	layers := s.tenantLayers(p, c.pattern, tenant, now)
	s.overlay(p, Settings{}, layers)
	if slices.ContainsFunc(layers, isTemporary) {
		p.cover(s.build(cohort{pattern: c.lasting}, tenant, s.afterAll()).Limits, layers)
	}
	return p
}

// tenantLayers returns the tenant's rules from the lowest, and notes its plan in p.
func (s *Set) tenantLayers(p *Policy, pattern, tenant string, now time.Time) []layer {
	layers := s.stack(make([]layer, 0, 10), Environment, "", now)
	layers = s.stack(layers, Default, "", now)
	layers = s.stack(layers, Pattern, pattern, now)
	layers = s.stack(layers, Tenant, tenant, now)
	for i := len(layers) - 1; i >= 0 && p.Plan == ""; i-- {
		if name := layers[i].Plan; name != nil && s.applies(Plan, *name, now) {
			p.Plan, p.PlanFrom = *name, layers[i].Kind
			layers = slices.Insert(layers, i, s.stack(make([]layer, 0, 2), Plan, *name, now)...)
		}
	}
	return layers
}

// overlay fills p from the layers on top of merged, and returns what they add up to.
func (s *Set) overlay(p *Policy, merged Settings, layers []layer) Settings {
	for _, l := range layers {
		merged = merged.under(*l.Settings)
		if l.Limit != nil {
			p.Limits, p.LimitFrom = *l.Limit, l.Key
		}
	}
	p.fill(merged)
	p.Timezone = valueOr(merged.Timezone, "")
	p.Limits = p.Limits.In(string(p.Timezone))
	if merged.Hours != nil {
		p.Hours = s.schedule(localHours{*merged.Hours, p.Timezone})
	}
	return merged
}

func isTemporary(l layer) bool { return l.Temporary }

// cover notes the limits that p's hide: the lasting ones, and those of other temporary rules.
func (p *Policy) cover(lasting throttle.Limits, layers []layer) {
	p.Covered = slices.Clone(lasting)
	for _, l := range layers {
		if l.Temporary && l.Limit != nil && l.Key != p.LimitFrom {
			p.Covered = append(p.Covered, l.Limit.In(string(p.Timezone))...)
		}
	}
}

type localHours struct {
	hours calendar.Hours
	zone  calendar.Zone
}

func (s *Set) schedule(key localHours) *calendar.Schedule {
	schedule, ok := s.schedules[key]
	if !ok {
		schedule, _ = calendar.NewSchedule(key.hours, key.zone) // Check has passed both
		s.schedules[key] = schedule
	}
	return schedule
}

func (p *Policy) fill(s Settings) {
	p.Concurrency = max(valueOr(s.Concurrency, DefaultConcurrency), 1)
	p.Weight = max(valueOr(s.Weight, 1), 1)
	p.Priority = valueOr(s.Priority, 0)
	p.MaxBacklog = valueOr(s.MaxBacklog, 0)
	p.MaxAge = duration(s.MaxAgeSeconds)
	p.Overflow = valueOr(s.Overflow, OverflowDead)
	p.Adaptive = valueOr(s.Adaptive, false)
	p.Shadow = valueOr(s.Shadow, false)
	p.URL = valueOr(s.URL, "")
	p.Secrets, p.Headers = s.Secrets, s.Headers
	p.MaxBackoff, p.PauseAfter, p.TTL = duration(s.MaxBackoffSeconds), duration(s.PauseAfterSeconds), duration(s.TTLSeconds)
	if p.MaxAttempts = int(valueOr(s.MaxAttempts, 0)); p.MaxAttempts == int(UnlimitedAttempts) {
		p.MaxAttempts = Unlimited
	}
}

func duration(seconds *int64) time.Duration { return time.Duration(valueOr(seconds, 0)) * time.Second }

func valueOr[T any](v *T, otherwise T) T {
	if v == nil {
		return otherwise
	}
	return *v
}
