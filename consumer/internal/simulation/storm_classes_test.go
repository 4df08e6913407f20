package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/testkit/checker"
)

// The class urgent has the highest priority, and no limit, pause or cap of its own.
const urgent = "otp"

var classNames = []string{"", urgent, "ad-1", "ad-2", "large"}

// lanePlan is the rules of one class of a tenant. The class "" has none.
type lanePlan struct {
	tenant, class string
	// concurrency is its tenant's unless a rule says otherwise.
	concurrency int
	eras        []era
	paused      bool
	// opensAt is when its hours begin.
	opensAt time.Time
	// cured says that the sink takes its poison messages after all.
	cured bool
}

// strict reports whether nothing overtakes a retry of the lane's.
func (s *storm) strict(l *lanePlan) bool { return l.concurrency == 1 || s.batches }

func (l *lanePlan) scope() checker.Scope {
	return checker.Scope{Tenants: []string{l.tenant}, Classes: []string{l.class}}
}

func (l *lanePlan) has(r *request) bool { return r.tenant == l.tenant && r.class == l.class }

func (s *storm) laneOf(tenant, class string) *lanePlan {
	lanes := s.planOf(tenant).lanes
	return lanes[slices.IndexFunc(lanes, func(l *lanePlan) bool { return l.class == class })]
}

// planClasses gives the tenants their lanes. A pattern's rule gives each class that it matches an allowance of its own.
func (s *storm) planClasses() {
	var ads lanePlan
	if s.classes {
		s.setClass(urgent, policy.Settings{Priority: new(9)})
		if ads.concurrency = pick(s.dice, 0, 1, 3); !s.floods && ads.concurrency > 0 {
			ads.eras = []era{{time.Now(), []checker.Limit{s.randomLimit(s.fast)}}}
			s.note("ad-* gets %s, concurrency %d", spell(ads.eras[0].limits...), ads.concurrency)
			s.setClass("ad-*", policy.Settings{Limit: limits(s.t, spell(ads.eras[0].limits...)), Concurrency: &ads.concurrency})
		}
	}
	for _, tenant := range s.tenants {
		for _, class := range classNames {
			if class != "" && (!s.classes || s.dice.IntN(3) == 0) {
				continue
			}
			l := &lanePlan{tenant: tenant.name, class: class, concurrency: tenant.concurrency}
			if policy.Matches("ad-*", class) && ads.eras != nil {
				l.concurrency, l.eras = ads.concurrency, slices.Clone(ads.eras)
			}
			if tenant.lanes = append(tenant.lanes, l); class == "large" {
				if l.concurrency = pick(s.dice, 1, 2, 32); s.dice.IntN(6) == 0 {
					l.opensAt = s.start.Add(time.Minute)
				}
				s.editClass(l, s.fast)
			}
		}
	}
}

// editClass gives a lane a rule of its own, with a new limit and priority.
func (s *storm) editClass(l *lanePlan, fast bool) {
	limit := s.randomLimit(fast)
	settings := policy.Settings{Limit: limits(s.t, spell(limit)), Concurrency: &l.concurrency, Priority: new(pick(s.dice, 0, 0, 5))}
	if !l.opensAt.IsZero() {
		settings.Hours = new(calendar.Hours(l.opensAt.UTC().Format("15:04") + "-23:00"))
	}
	s.note("%s %s gets %s, concurrency %d, priority %d, hours: %t", l.tenant, l.class, spell(limit), l.concurrency, *settings.Priority, settings.Hours != nil)
	l.eras = append(l.eras, era{time.Now(), []checker.Limit{limit}})
	s.edit(policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: l.tenant, Class: l.class}, Settings: settings})
}

func (s *storm) pauseClass(l *lanePlan, paused bool) {
	if l.paused != paused {
		l.paused = paused
		s.note("%s %s paused: %t", l.tenant, l.class, paused)
		s.edit(policy.Rule{Key: policy.Key{Kind: policy.Pause, Name: l.tenant, Class: l.class}, Deleted: !paused})
	}
}

func (s *storm) actOnClass(l *lanePlan) {
	switch {
	case l.class == "" || l.class == urgent:
	case s.dice.IntN(2) == 0:
		s.editClass(l, s.fast)
	default:
		s.pauseClass(l, !l.paused)
	}
}

// capPlan is an allowance of all tenants, for a class, a pattern of classes or the whole pool.
type capPlan struct {
	class       string
	limits      []checker.Limit
	concurrency int
}

func (c capPlan) scope() checker.Scope {
	scope := checker.Scope{Together: true}
	if c.class != "" {
		scope.Classes = slices.DeleteFunc(slices.Clone(classNames), func(class string) bool { return !policy.Matches(c.class, class) })
	}
	return scope
}

func (s *storm) planCaps() {
	for _, class := range []string{"", "ad-*", "ad-1", "large"} {
		if class != "" && !s.classes || s.dice.IntN(7) > 1 {
			continue
		}
		c, settings := capPlan{class: class, concurrency: pick(s.dice, 0, 0, 2, 2, 12)}, policy.Settings{}
		if c.concurrency > 0 {
			settings.Concurrency = &c.concurrency
		}
		if c.concurrency == 0 || s.dice.IntN(3) != 0 {
			c.limits = []checker.Limit{s.randomCap()}
			settings.Limit = limits(s.t, spell(c.limits...))
		}
		s.note("the cap of %q is %s, concurrency %d", class, cmp.Or(spell(c.limits...), "unlimited"), c.concurrency)
		s.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: class}, Settings: settings})
		s.caps = append(s.caps, c)
	}
}

func (s *storm) randomCap() checker.Limit {
	l := pick(s.dice,
		checker.Limit{Count: 30, Period: time.Second, Burst: 30},
		checker.Limit{Algorithm: checker.FixedWindow, Count: 200, Period: 10 * time.Second},
		checker.Limit{Algorithm: checker.SlidingLog, Count: 40, Period: 2 * time.Second, Messages: true},
	)
	if l.Delivered = s.dice.IntN(4) == 0; s.floods || s.fast {
		l.Count, l.Burst = l.Count*100, l.Burst*100
	}
	return l
}

func (c capPlan) String() string { return fmt.Sprintf("the cap of %q", c.class) }
