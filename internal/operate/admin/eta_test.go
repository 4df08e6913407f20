package admin

import (
	"math"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

func limits(t testing.TB, text string) throttle.Limits {
	t.Helper()
	parsed, err := throttle.Parse(text)
	check(t, err)
	return parsed
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestETA(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	spent := func(text string, cost int64) []byte {
		limiter, err := throttle.New(limits(t, text))
		check(t, err)
		limiter.Take(now, cost)
		data, err := limiter.MarshalBinary()
		check(t, err)
		return data
	}
	const unknown = -1
	type lane struct {
		*store.Tenant
		*policy.Settings
		view *store.View
	}
	// Each starts from 110 messages at 10/s, with a full bucket and a live owner.
	for _, c := range []struct {
		name   string
		change func(lane)
		want   float64
		bound  Bound
	}{
		{"a burst goes at once", func(lane) {}, 10, Exact},
		{"held messages count", func(l lane) { l.Status.Backlog, l.Status.Held = 100, 10 }, 10, Exact},
		{"cost counts", func(l lane) { l.Status.Cost = 220 }, 21, Exact},
		{"what was spent stays spent", func(l lane) { l.Limiter = spent("10/s", 10) }, 11, Exact},
		{"a new limit applies", func(l lane) { l.Limiter = spent("1/s", 1) }, 11, Exact},
		{"a spent quota", func(l lane) { l.Limiter, l.Limit = spent("500/day fixed", 500), new(limits(t, "500/day fixed")) }, 12 * 3600, Exact},
		{"the sink has yet to keep up with the limit", func(l lane) { l.Status.Rate = 1 }, 10, AtLeast},
		{"a slow sink", func(l lane) { l.Status.WaitingOn, l.Status.Rate, l.Concurrency = store.WaitingOnConcurrency, 2, new(2) }, 54, Exact},
		{"a rate above the limit", func(l lane) { l.Status.WaitingOn, l.Status.Rate = store.WaitingOnSlots, 50 }, 10, Exact},
		{"adapted", func(l lane) { l.Status.Throttle, l.Status.Rate = 0.5, 5 }, 10, AtLeast},
		{"Retry-After", func(l lane) { l.Status.WaitingOn, l.Status.NotBefore = store.WaitingOnSink, now.Add(time.Minute) }, 70, AtLeast},
		{"nothing moves", func(l lane) { l.Status.WaitingOn, l.Status.Rate = store.WaitingOnSink, 0 }, unknown, ""},
		{"the rate is stale", func(l lane) {
			l.Status.WaitingOn, l.Status.Rate, l.UpdatedAt = store.WaitingOnConcurrency, 5, now.Add(-time.Minute)
		}, 8.4, AtLeast},
		{"shadow", func(l lane) { l.Shadow, l.Status.Rate = new(true), 1000 }, 0, Exact},
		{"they expire first", func(l lane) { l.TTLSeconds = new(int64(5)) }, unknown, ""},
		{"a silent owner", func(l lane) { l.view.Workers[0].SeenAt = now.Add(-time.Hour) }, unknown, ""},
		{"no limit yet", func(l lane) { l.Limit = nil }, unknown, ""},
		{"an unreadable limiter", func(l lane) { l.Limiter = []byte{0xff} }, unknown, ""},
	} {
		row := store.Tenant{UpdatedAt: now, TenantState: store.TenantState{
			Tenant: "acme", Status: store.TenantStatus{Backlog: 110, Cost: 110, WaitingOn: store.WaitingOnLimit, Throttle: 1, Rate: 10, Oldest: now.Add(-time.Minute)},
		}}
		settings := policy.Settings{Limit: new(limits(t, "10/s"))}
		view := store.View{
			Now: now, Shards: []store.ShardRow{{Owner: 1}},
			Workers: []store.WorkerRow{{ID: 1, SeenAt: now, WorkerInfo: store.WorkerInfo{TTL: time.Minute}}},
		}
		c.change(lane{&row, &settings, &view})
		rules := new(policy.Set)
		rules.Apply([]policy.Rule{{Key: policy.Key{Kind: policy.Default}, Settings: settings}})
		shown := newTenant(row, rules.Resolve("acme", now), view, newOutlook(rules, now, nil))
		got := float64(unknown)
		if eta := shown.ETASeconds; eta != nil {
			got = *eta
		}
		if math.Abs(got-c.want) > 0.01 || shown.ETABound != c.bound {
			t.Errorf("%s: ETA is %s %v, want %s %v", c.name, shown.ETABound, got, c.bound, c.want)
		}
	}
}
