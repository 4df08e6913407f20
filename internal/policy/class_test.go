package policy

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func (r Rule) of(class string) Rule {
	r.Class = class
	return r
}

func TestClassLayers(t *testing.T) {
	s := setOf(
		rule(Default, "", perSecond(100).Merge(Settings{Concurrency: new(3)})),
		rule(Default, "", Settings{Priority: new(9)}).of("otp"),
		rule(Default, "", perSecond(1)).of("ad-*"),
		rule(Default, "", perSecond(2)).of("ad-big*"),
		rule(Default, "", Settings{Concurrency: new(1)}).of("ad-1"),
		rule(Plan, "gold", perSecond(500)),
		rule(Plan, "gold", perSecond(3)).of("ad-*"),
		rule(Pattern, "eu:*", perSecond(4)).of("*"),
		rule(Tenant, "vip", onPlan("gold")),
		rule(Tenant, "vip", perSecond(5)).of("ad-2"),
		rule(Tenant, "boost", perSecond(6)).of("ad-*").until(10),
	)
	for _, c := range []struct {
		tenant, class string
		at            time.Duration
		want          string // limit, its rule's kind, priority and concurrency
	}{
		{"x", "", 0, "unlimited  0 3"}, {"x", "news", 0, "unlimited  0 3"}, {"x", "otp", 0, "unlimited  9 3"},
		{"x", "ad-2", 0, "1/s default 0 3"}, {"x", "ad-1", 0, "1/s default 0 1"}, {"x", "ad-big1", 0, "2/s default 0 3"},
		{"vip", "ad-big1", 0, "3/s plan 0 3"}, {"vip", "ad-2", 0, "5/s tenant 0 3"},
		{"eu:a", "otp", 0, "4/s pattern 9 3"}, {"eu:a", "*", 0, "4/s pattern 0 3"}, {"eu:a", "", 0, "unlimited  0 3"},
		{"boost", "ad-2", 9, "6/s tenant 0 3"}, {"boost", "ad-2", 10, "1/s default 0 3"},
	} {
		p := s.ResolveClass(c.tenant, c.class, t0.Add(c.at*time.Second))
		if got := fmt.Sprintf("%v %s %d %d", p.Limits, p.LimitFrom.Kind, p.Priority, p.Concurrency); got != c.want {
			t.Errorf("class %q of %s at %d s: %s, want %s", c.class, c.tenant, c.at, got, c.want)
		}
	}
	if got := s.Resolve("boost", t0); got.Limits.String() != "100/s" || got != s.Resolve("x", t0) {
		t.Errorf("a class rule changed its tenant: %+v", got)
	}
	if got := s.ResolveClass("boost", "ad-2", t0).Covered; got.String() != "1/s" {
		t.Errorf("a temporary class rule covers %v", got)
	}
	if s.ResolveClass("a", "ad-7", t0) != s.ResolveClass("b", "ad-8", t0) {
		t.Error("classes under the same rules do not share a policy")
	}
	for _, r := range s.Rules() {
		s.Apply([]Rule{{Key: r.Key, Deleted: true}})
	}
	if len(s.classes)+len(s.distinct)+len(s.classedPatterns)+len(s.expiries) > 0 {
		t.Errorf("left: %+v", s)
	}
}

func TestAClassTakesEveryFieldFromItsTenantAndFromItsRule(t *testing.T) {
	s := setOf(rule(Default, "", full(1)), rule(Default, "", full(2)).of("own"))
	for class, n := range map[string]int{"other": 1, "own": 2} {
		want := *setOf(rule(Default, "", full(n))).Resolve("a", t0)
		if want.LimitFrom.Class = class; class == "other" {
			want.Limits, want.LimitFrom = nil, Key{}
		}
		if got := s.ResolveClass("a", class, t0); !reflect.DeepEqual(*got, want) {
			t.Errorf("class %s: %+v, want %+v", class, got, want)
		}
	}
}

func TestClassPauses(t *testing.T) {
	s := setOf(
		rule(Pause, "", Settings{}).of("news").until(1), rule(Pause, "a", Settings{}).of("ad-*"),
		rule(PausePattern, "eu:*", Settings{}).of("otp"), rule(Pause, "all", Settings{}),
	)
	for lane, want := range map[string]bool{
		"a/": false, "a/ad-1": true, "b/ad-1": false, "b/news": true, "eu:a/otp": true, "a/otp": false, "all/": true, "all/x": true,
	} {
		tenant, class, _ := strings.Cut(lane, "/")
		if s.ResolveClass(tenant, class, t0).Paused != want || s.Resolve(tenant, t0).Paused != (tenant == "all") {
			t.Errorf("%s: want paused %v", lane, want)
		}
	}
	if s.ResolveClass("b", "news", t0.Add(time.Second)).Paused {
		t.Error("an expired pause holds")
	}
}

func TestCapsByClass(t *testing.T) {
	s := setOf(
		rule(Cap, "", Settings{Concurrency: new(50), Adaptive: new(true)}).of("opus*"),
		rule(Cap, "", perSecond(7)).of("opus*").until(1), rule(Cap, "", perSecond(9)),
	)
	caps := s.Caps(t0)
	if got := fmt.Sprint(caps[0].Limits, caps[1].Limits, caps[1].Concurrency, caps[1].Adaptive, s.Caps(t0.Add(time.Second))[1].Limits); got != "9/s 7/s 50 true unlimited" {
		t.Errorf("caps = %s", got)
	}
	if !caps[0].Covers("") || !caps[1].Covers("opus-4") || caps[1].Covers("haiku") || (SharedCap{Class: "*"}).Covers("") {
		t.Error("the wrong classes are covered")
	}
}

func TestCheckOfClassRules(t *testing.T) {
	for cause, r := range map[string]Rule{
		"NUL": rule(Default, "", Settings{}).of("a\x00"), "has no class": rule(Environment, "", Settings{}).of("a"),
		"only a class": rule(Tenant, "a", Settings{Priority: new(1)}), "priority is 10": rule(Default, "", Settings{Priority: new(10)}).of("a"),
		"whole tenant's": rule(Tenant, "a", Settings{Weight: new(2)}).of("a"), "no settings": rule(Pause, "a", Settings{Priority: new(1)}).of("a"),
	} {
		if err := r.Check(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	if !rule(Default, "", perSecond(1)).of("a").BeyondFirstRelease() || !rule(Cap, "", Settings{Concurrency: new(1)}).BeyondFirstRelease() {
		t.Error("the first release would be given a rule that it cannot obey")
	}
}
