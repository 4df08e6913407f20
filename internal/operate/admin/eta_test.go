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
		*policy.Policy
		view *store.View
	}
	// Each starts from 110 messages at 10/s, with a full bucket and a live owner.
	for _, c := range []struct {
		name   string
		change func(lane)
		want   float64
	}{
		{"a burst goes at once", func(lane) {}, 10},
		{"held messages count", func(l lane) { l.Status.Backlog, l.Status.Held = 100, 10 }, 10},
		{"cost counts", func(l lane) { l.Status.Cost = 220 }, 21},
		{"what was spent stays spent", func(l lane) { l.Limiter = spent("10/s", 10) }, 11},
		{"a new limit applies", func(l lane) { l.Limiter = spent("1/s", 1) }, 11},
		{"a spent quota", func(l lane) { l.Limiter, l.Limits = spent("500/day fixed", 500), limits(t, "500/day fixed") }, 12 * 3600},
		{"a low rate is no matter under the limit", func(l lane) { l.Status.Rate = 1 }, 10},
		{"a slow sink", func(l lane) { l.Status.WaitingOn, l.Status.Rate = store.WaitingOnConcurrency, 2 }, 55},
		{"the shared cap", func(l lane) { l.Status.WaitingOn, l.Status.Rate = store.WaitingOnCap, 5 }, 22},
		{"a rate above the limit", func(l lane) { l.Status.WaitingOn, l.Status.Rate = store.WaitingOnSlots, 50 }, 10},
		{"adapted", func(l lane) { l.Status.Throttle, l.Status.Rate = 0.5, 5 }, 22},
		{"Retry-After", func(l lane) { l.Status.WaitingOn, l.Status.NotBefore = store.WaitingOnSink, now.Add(time.Minute) }, 60},
		{"nothing moves", func(l lane) { l.Status.WaitingOn = store.WaitingOnSink }, unknown},
		{"the rate is stale", func(l lane) {
			l.Status.WaitingOn, l.Status.Rate, l.UpdatedAt = store.WaitingOnSlots, 5, now.Add(-store.RateLifetime-time.Second)
		}, unknown},
		{"shadow", func(l lane) { l.Shadow = true }, 0},
		{"paused", func(l lane) { l.Paused = true }, unknown},
		{"a silent owner", func(l lane) { l.view.Workers[0].SeenAt = now.Add(-time.Hour) }, unknown},
		{"no limit yet", func(l lane) { l.LimitFrom = policy.Key{} }, unknown},
		{"an unreadable limiter", func(l lane) { l.Limiter = []byte{0xff} }, unknown},
	} {
		row := store.Tenant{UpdatedAt: now, TenantState: store.TenantState{
			Tenant: "acme", Status: store.TenantStatus{Backlog: 110, Cost: 110, WaitingOn: store.WaitingOnLimit, Throttle: 1},
		}}
		p := policy.Policy{Limits: limits(t, "10/s"), LimitFrom: policy.Key{Kind: policy.Default}}
		view := store.View{
			Now: now, Shards: []store.ShardRow{{Owner: 1}},
			Workers: []store.WorkerRow{{ID: 1, SeenAt: now, WorkerInfo: store.WorkerInfo{TTL: time.Minute}}},
		}
		c.change(lane{&row, &p, &view})
		got := float64(unknown)
		if eta := newTenant(row, &p, view).ETASeconds; eta != nil {
			got = *eta
		}
		if math.Abs(got-c.want) > 0.01 {
			t.Errorf("%s: ETA is %v, want %v", c.name, got, c.want)
		}
	}
}
