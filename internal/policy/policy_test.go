package policy

import (
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

var t0 = time.Unix(1_800_000_000, 0)

const secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"

func perSecond(n int64) Settings {
	return Settings{Limit: &throttle.Limits{{Count: n, Period: time.Second}}}
}

func onPlan(name string) Settings { return Settings{Plan: &name} }

func rule(kind Kind, name string, s Settings) Rule {
	return Rule{Key: Key{Kind: kind, Name: name}, Settings: s}
}

func (r Rule) until(seconds time.Duration) Rule {
	r.Temporary, r.ExpiresAt = true, t0.Add(seconds*time.Second)
	return r
}

func setOf(rules ...Rule) *Set {
	var s Set
	s.Apply(rules)
	return &s
}

func TestEmptySet(t *testing.T) {
	var s Set
	if got := s.Resolve("a", t0); !reflect.DeepEqual(got, &Policy{Concurrency: 16, Weight: 1, Overflow: OverflowDead}) {
		t.Errorf("policy = %+v", got)
	}
	if _, ok := s.Get(Key{Kind: Default}); ok || s.Cap(t0) != nil || !s.NextExpiry(t0).IsZero() || s.HasDefaultLimit() || len(s.Rules()) > 0 {
		t.Error("an empty set holds something")
	}
}

func TestLayers(t *testing.T) {
	s := setOf(
		rule(Environment, "", perSecond(1).Merge(Settings{Concurrency: new(3)})),
		rule(Default, "", onPlan("free")),
		rule(Default, "", perSecond(9)).until(10),
		rule(Plan, "free", perSecond(2)),
		rule(Plan, "gold", perSecond(50)),
		rule(Pattern, "*:sms", perSecond(3)),
		rule(Pattern, "acme:*", perSecond(4)),
		rule(Pattern, "beta:s*", perSecond(5)).until(20),
		rule(Pattern, "abc:*", perSecond(6)),
		rule(Tenant, "vip:sms", onPlan("gold")),
		rule(Tenant, "own", onPlan("gold").Merge(perSecond(7))),
		rule(Tenant, "lost", onPlan("missing")),
		rule(Tenant, "boost", perSecond(8)),
		rule(Tenant, "boost", onPlan("gold")).until(30),
	)
	for _, c := range []struct {
		tenant string
		at     time.Duration
		want   string
	}{
		{"x", 9, "9/s default free"}, {"x", 10, "2/s plan free"}, {"x", 9, "9/s default free"},
		{"x:sms", 10, "3/s pattern free"}, {"acme:sms", 10, "4/s pattern free"}, {"abc:sms", 10, "3/s pattern free"},
		{"beta:sms", 19, "5/s pattern free"}, {"beta:sms", 20, "3/s pattern free"},
		{"vip:sms", 0, "50/s plan gold"}, {"own", 0, "7/s tenant gold"}, {"lost", 10, "2/s plan free"},
		{"boost", 29, "50/s plan gold"}, {"boost", 30, "8/s tenant free"},
	} {
		p := s.Resolve(c.tenant, t0.Add(c.at*time.Second))
		if got := fmt.Sprint(p.Limits, " ", p.LimitFrom.Kind, " ", p.Plan); got != c.want || p.Concurrency != 3 {
			t.Errorf("%s at %d s: %s, concurrency %d; want %s", c.tenant, c.at, got, p.Concurrency, c.want)
		}
	}
	if got := s.NextExpiry(t0.Add(10 * time.Second)); !got.Equal(t0.Add(20*time.Second)) || !s.NextExpiry(t0.Add(30*time.Second)).IsZero() {
		t.Errorf("next expiry = %v", got)
	}
}

func TestPauseAndCap(t *testing.T) {
	s := setOf(rule(Pause, "a", Settings{}), rule(Pause, "", Settings{}).until(1), rule(Cap, "", perSecond(5)), rule(Cap, "", perSecond(6)).until(1))
	later := t0.Add(time.Second)
	if !s.Resolve("b", t0).Paused || !s.Resolve("a", later).Paused || s.Resolve("b", later).Paused {
		t.Error("the wrong tenants are paused")
	}
	if got := fmt.Sprint(s.Cap(t0), s.Cap(later)); got != "6/s 5/s" {
		t.Errorf("caps = %s", got)
	}
}

func TestEveryMatchingPatternPauses(t *testing.T) {
	s := setOf(
		rule(PausePattern, "*:ads", Settings{}), rule(PausePattern, "acme:*", Settings{}).until(10),
		rule(Pause, "x*", Settings{}), rule(Pattern, "beta:ad*", perSecond(1)), rule(Tenant, "own:ads", perSecond(2)),
	)
	for _, c := range []struct {
		tenant string
		at     time.Duration
		pauses int
	}{
		{"beta:ads", 0, 1}, {"beta:adz", 0, 0}, {"own:ads", 0, 1}, {"acme:ads", 9, 2}, {"acme:ads", 10, 1},
		{"acme:otp", 9, 1}, {"acme:otp", 10, 0}, {"x*", 0, 1}, {"xy", 0, 0},
	} {
		at := t0.Add(c.at * time.Second)
		if got := s.Pauses(c.tenant, at); len(got) != c.pauses || s.Resolve(c.tenant, at).Paused != (c.pauses > 0) {
			t.Errorf("%s at %d s is held by %v", c.tenant, c.at, got)
		}
	}
	if s.Apply([]Rule{{Key: Key{Kind: PausePattern, Name: "*:ads"}, Deleted: true}}); s.Resolve("beta:ads", t0).Paused {
		t.Error("a deleted pause holds")
	}
}

func TestHasDefaultLimit(t *testing.T) {
	if !setOf(rule(Environment, "", Settings{Limit: new(throttle.Limits)})).HasDefaultLimit() ||
		!setOf(rule(Default, "", onPlan("p")), rule(Plan, "p", perSecond(1))).HasDefaultLimit() ||
		setOf(rule(Default, "", perSecond(1)).until(5), rule(Default, "", onPlan("p")), rule(Pattern, "*", perSecond(1))).HasDefaultLimit() {
		t.Error("wrong answer")
	}
}

func TestTenantsSharePolicyUntilAChange(t *testing.T) {
	s := setOf(rule(Default, "", perSecond(1)), rule(Pattern, "*:sms", perSecond(2)), rule(Tenant, "own", perSecond(3)))
	before := s.Resolve("a", t0)
	if n := testing.AllocsPerRun(10, func() { s.Resolve("b:sms", t0) }); n > 0 || s.Resolve("b", t0.Add(time.Hour)) != before {
		t.Errorf("not shared; %v allocations", n)
	}
	s.Apply([]Rule{rule(Default, "", perSecond(4))})
	if got := fmt.Sprint(before.Limits, s.Resolve("a", t0).Limits); got != "1/s 4/s" {
		t.Errorf("before and after: %s", got)
	}
}

func TestRulesComeBackSortedAndLeaveNothingBehind(t *testing.T) {
	want := []Rule{
		rule(Default, "", perSecond(1)), rule(Pattern, "*", perSecond(1)),
		rule(Tenant, "a", perSecond(1)), rule(Tenant, "a", perSecond(2)).until(1), rule(Tenant, "b", perSecond(1)),
	}
	s := setOf(want[4], want[3], rule(Tenant, "a", perSecond(9)), want[2], want[1], want[0])
	if got := s.Rules(); !reflect.DeepEqual(got, want) || len(s.distinct) != 2 {
		t.Fatalf("%d distinct settings in %+v", len(s.distinct), got)
	}
	for _, r := range want {
		s.Apply([]Rule{{Key: r.Key, Deleted: true}, {Key: r.Key, Deleted: true}})
	}
	if len(s.Rules())+len(s.distinct)+len(s.patterns)+len(s.expiries) > 0 {
		t.Errorf("left: %+v", s)
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("a*a", "a")
	f.Add("*a**b*", "xaab")
	f.Add(strings.Repeat("*a", 100)+"*b*", strings.Repeat("a", 256))
	f.Fuzz(func(t *testing.T, name, tenant string) {
		if !utf8.ValidString(name) || !utf8.ValidString(tenant) {
			return
		}
		parts := strings.Split(name, "*")
		for i := range parts {
			parts[i] = regexp.QuoteMeta(parts[i])
		}
		if want := regexp.MustCompile(`(?s)^` + strings.Join(parts, ".*") + `$`).MatchString(tenant); compile(name).matches(tenant) != want {
			t.Fatalf("%q on %q: want %v", name, tenant, want)
		}
	})
}

func full(n int) Settings {
	text := fmt.Sprint(n)
	return Settings{
		Limit: perSecond(int64(n)).Limit, Plan: &text, Concurrency: &n, Weight: &n, MaxBacklog: new(int64(n)), MaxAgeSeconds: new(int64(n)),
		Overflow: new([]Overflow{OverflowDead, OverflowDrop}[n%2]), Adaptive: new(n == 1), Shadow: new(n == 1),
		URL: new("https://u:hunter2@h/" + text + "?k=hunter2"), Secrets: []string{secret + strings.Repeat("AAAA", n)},
		Headers:     map[string]string{"X-Api-Key": "hunter2" + text},
		MaxAttempts: new(Attempts(n)), MaxBackoffSeconds: new(int64(2 * n)), PauseAfterSeconds: new(int64(3 * n)), TTLSeconds: new(int64(4 * n)),
		Timezone: new([]calendar.Zone{"Asia/Tokyo", "UTC"}[n%2]), Hours: new([]calendar.Hours{"09:00-17:00", calendar.Always}[n%2]),
	}
}

func TestEveryFieldMergesAndCompares(t *testing.T) {
	for i := range reflect.TypeFor[Settings]().NumField() {
		var over Settings
		want, field := full(1), reflect.ValueOf(full(2).Merge(Settings{Priority: new(2)})).Field(i)
		reflect.ValueOf(&over).Elem().Field(i).Set(field)
		reflect.ValueOf(&want).Elem().Field(i).Set(field)
		if got := full(1).Merge(over); !reflect.DeepEqual(got, want) || !got.Equal(want) || got.Equal(full(1)) || over.Equal(Settings{}) {
			t.Errorf("field %d", i)
		}
	}
	want := &Policy{
		Limits: *full(1).Limit, Concurrency: 1, Weight: 1, MaxBacklog: 1, MaxAge: time.Second, Overflow: OverflowDrop, Adaptive: true, Shadow: true,
		URL: *full(1).URL, Secrets: full(1).Secrets, Headers: full(1).Headers, LimitFrom: Key{Kind: Default},
		MaxAttempts: 1, MaxBackoff: 2 * time.Second, PauseAfter: 3 * time.Second, TTL: 4 * time.Second, Timezone: "UTC",
	}
	if got := setOf(rule(Default, "", full(1))).Resolve("a", t0); !reflect.DeepEqual(got, want) {
		t.Errorf("policy = %+v", got)
	}
}

func TestARuleCanLiftWhatTheOneBelowSets(t *testing.T) {
	lifted := Settings{MaxAttempts: new(UnlimitedAttempts), PauseAfterSeconds: new(int64(0)), TTLSeconds: new(int64(0))}
	got := setOf(rule(Default, "", full(1)), rule(Tenant, "a", lifted)).Resolve("a", t0)
	if got.MaxAttempts != Unlimited || got.PauseAfter != 0 || got.TTL != 0 || got.MaxBackoff != 2*time.Second {
		t.Errorf("policy = %+v", got)
	}
}

func TestRedaction(t *testing.T) {
	stored := full(1)
	shown := stored.Redacted()
	if got := fmt.Sprint(*shown.URL, shown.Secrets); got != "https://REDACTED@h/1?REDACTED[REDACTED]" || !stored.Equal(full(1)) {
		t.Errorf("shown as %s", got)
	}
	if !shown.WithSecretsOf(stored).Equal(stored) || !full(2).WithSecretsOf(stored).Equal(full(2)) {
		t.Error("secrets were not restored, or replaced new ones")
	}
}

func TestCheck(t *testing.T) {
	for _, r := range []Rule{rule(Tenant, "*", full(1)).until(1), rule(Pause, "", Settings{}), {Key: Key{Kind: Cap, Temporary: true}, Deleted: true}} {
		if err := r.Check(); err != nil {
			t.Errorf("%v: %v", r.Key, err)
		}
	}
	tenant := func(s Settings) Rule { return rule(Tenant, "a", s) }
	for cause, r := range map[string]Rule{
		"NUL": rule(Tenant, "a\x00", Settings{}), "has no name": rule(Default, "a", Settings{}), "unknown kind": rule("x", "a", Settings{}),
		"needs a *": rule(Pattern, "a", Settings{}), "cannot name a plan": rule(Plan, "a", onPlan("b")), "name is empty": tenant(onPlan("")),
		"nothing else": rule(Cap, "", full(1)), "takes a limit": rule(Cap, "", Settings{}), "no settings": rule(Pause, "", full(1)),
		"time to expire": {Key: Key{Kind: Tenant, Name: "a", Temporary: true}}, "only a temporary": {Key: Key{Kind: Tenant, Name: "a"}, ExpiresAt: t0},
		"concurrency is 0": tenant(Settings{Concurrency: new(0)}), "10000; weight": tenant(Settings{Concurrency: new(10_001), Weight: new(1001)}),
		"backlog": tenant(Settings{MaxBacklog: new(int64(-1))}), "age": tenant(Settings{MaxAgeSeconds: new(int64(1e10))}),
		"overflow": tenant(Settings{Overflow: new(Overflow("x"))}), "http://": tenant(Settings{URL: new("ftp://u:hunter2@h")}),
		"malformed": tenant(Settings{URL: new("http://u:hunter2%@h")}), "no host": tenant(Settings{URL: new("http:///hunter2")}),
		"secret 2": tenant(Settings{Secrets: []string{secret, "hunter2"}}), "limit": tenant(perSecond(0)),
		"attempts is 0": tenant(Settings{MaxAttempts: new(Attempts(0))}), "attempts is -2": tenant(Settings{MaxAttempts: new(Attempts(-2))}),
		"backoff": tenant(Settings{MaxBackoffSeconds: new(int64(0))}), "pause after": tenant(Settings{PauseAfterSeconds: new(int64(-1))}),
		"not a time zone": tenant(Settings{Timezone: new(calendar.Zone("EST"))}), "not hours": tenant(Settings{Hours: new(calendar.Hours(""))}),
		"time to live": tenant(Settings{TTLSeconds: new(int64(1e10))}),
		"whole URL":    tenant(full(1).Redacted()), "is the placeholder": tenant(full(1).Redacted()),
	} {
		if err := r.Check(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestACapMustBeUsableInFull(t *testing.T) {
	for text, fix := range map[string]string{
		"unlimited": "", "300/s": "", "300/s burst=150": "", "2/s burst=1": "", "3/300ms burst=5": "", "10000/day": "", "5/2s": "",
		"150/500ms log": "", "1/s fixed": "", "1000000000000000/s": "",
		"300/s burst=149": "burst=150 or more", "3/s burst=1": "burst=2 or more", "1/day + 600/min burst=1": "600/min burst=1 could not",
		"300/s leaky": "leave out leaky", "1/s leaky": "leave out leaky",
		"30/100ms fixed": "500ms or more", "1/499ms log": "500ms or more", "30/100ms sliding": "500ms or more",
	} {
		limits, err := throttle.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		err = rule(Cap, "", Settings{Limit: &limits}).Check()
		if (err == nil) != (fix == "") || err != nil && !strings.Contains(err.Error(), fix) {
			t.Errorf("a cap of %s: want %q, got %v", text, fix, err)
		}
		if err := rule(Tenant, "a", Settings{Limit: &limits}).Check(); err != nil {
			t.Errorf("a tenant's limit of %s: %v", text, err)
		}
	}
}

func BenchmarkResolveAmong100000Overrides(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	s := setOf(rule(Default, "", perSecond(1)), rule(Pattern, "*:sms", perSecond(2)))
	for i := range 100_000 {
		s.Apply([]Rule{rule(Tenant, fmt.Sprint("tenant-", i), perSecond(int64(1+i%100)))})
	}
	held := heap() - before
	for b.Loop() {
		s.Resolve("somebody", t0)
	}
	b.ReportMetric(held/1e6, "MB")
}
