package storetest

import (
	"math"
	"time"

	"github.com/weir/weir/internal/store"
)

// times has a different value in each counter.
func times(n int64) store.Counters {
	return store.Counters{
		Received: n, Delivered: 2 * n, Deferred: 3 * n, Dead: 4 * n, Dropped: 5 * n,
		Lost: 6 * n, Retried: 7 * n, Repeats: 8 * n, Shadowed: 9 * n, Cost: 10 * n,
	}
}

func tenantName(t store.Tenant) string { return t.Tenant }

func (f *fixture) wantTenants(q store.TenantQuery, want ...string) {
	f.Helper()
	q.Page = firstPage
	page, total, err := f.s.Tenants(f.Context(), q)
	got(each(page, tenantName), err).is(f, want)
	same(f, total, int64(len(want)))
}

func tenantRow(f *fixture) {
	ctx := f.Context()
	at := func(seconds time.Duration) time.Time { return noon.Add(seconds * time.Second) }
	full := store.TenantState{
		Tenant: "Жук", Limiter: []byte(foreign), State: []byte("state"), KeepUntil: forever,
		Status: store.TenantStatus{
			Backlog: 1, Held: 2, Cost: 3, Oldest: at(4), WaitingOn: store.WaitingOnSink,
			NotBefore: at(5), Rate: 6.5, Throttle: 0.7, DrainAt: at(8),
		},
	}
	f.fails(got(f.s.Tenant(ctx, "Жук")).err, store.ErrNotFound)
	w := f.join(2)
	var want store.Tenant
	for i := range int64(2) { // a new row, then a replaced one
		full.Status.Backlog += i
		w.Store(at(10), withTenants(2, store.TenantCommit{TenantState: full, Add: times(1), LastError: foreign, LastErrorAt: at(9)}))
		want = store.Tenant{TenantState: full, Shard: 2, Counters: times(i + 1), LastError: foreign, LastErrorAt: at(9), UpdatedAt: at(10)}
		got(f.s.Tenant(ctx, "Жук")).is(f, want)
	}

	w.Store(at(11), withTenants(2, counted("Жук", times(1))))
	want.TenantState, want.Counters, want.UpdatedAt = store.TenantState{Tenant: "Жук"}, times(3), at(11)
	got(f.s.Tenant(ctx, "Жук")).is(f, want)
	page, _, err := f.s.Tenants(ctx, store.TenantQuery{Page: firstPage})
	got(page, err).is(f, []store.Tenant{want})
}

func failures(f *fixture) {
	ctx, w := f.Context(), f.join(0)
	long, short := counted("long", times(1)), counted("short", times(1))
	long.KeepUntil, long.Status = forever, store.TenantStatus{Held: 2, FailingSince: noon.Add(-time.Hour), LastStatus: 503, Blocker: foreign}
	short.Status = store.TenantStatus{Backlog: 1, FailingSince: noon}
	w.Store(noon, withTenants(0, long, counted("well", times(1)), short))
	same(f, got(f.s.Tenant(ctx, "long")).must(f).Status, long.Status)
	same(f, got(f.s.LoadShard(ctx, 0, noon)).must(f).Tenants, []store.TenantState{long.TenantState})
	f.wantTenants(store.TenantQuery{FailingBy: noon}, "long", "short")
	f.wantTenants(store.TenantQuery{FailingBy: noon.Add(-time.Second)}, "long")
	f.wantTenants(store.TenantQuery{FailingBy: noon, Waiting: true}, "short")

	w.Store(noon.Add(time.Second), withTenants(0, counted("long", times(1))))
	same(f, got(f.s.Tenant(ctx, "long")).must(f).Status, store.TenantStatus{})
	f.wantTenants(store.TenantQuery{FailingBy: forever}, "short")
}

func tenantOrders(f *fixture) {
	a := counted("a", store.Counters{Received: 1, Delivered: 3, Dead: 2})
	a.Status = store.TenantStatus{Backlog: 2, Oldest: noon, DrainAt: noon, Rate: 1}
	b := counted("b", store.Counters{Received: 3, Delivered: 1, Dead: 1})
	b.Status = store.TenantStatus{Held: 3, Oldest: noon.Add(time.Second), DrainAt: noon.Add(time.Hour), Rate: 2}
	stale := counted("c", store.Counters{Received: 2, Delivered: 2, Dead: 3})
	stale.Status.Rate = 100
	w := f.join(0)
	now := f.view().Now
	w.Store(now.Add(time.Hour), withTenants(0, a, b, counted("Z", store.Counters{})))
	w.Store(now.Add(-store.RateLifetime), withTenants(0, stale))

	for by, want := range map[store.TenantSort][]string{
		store.ByName:      {"Z", "a", "b", "c"},
		store.ByBacklog:   {"b", "a", "Z", "c"},
		store.ByOldest:    {"a", "b", "Z", "c"},
		store.ByETA:       {"b", "a", "Z", "c"},
		store.ByRate:      {"b", "a", "Z", "c"},
		store.ByReceived:  {"b", "c", "a", "Z"},
		store.ByDelivered: {"a", "c", "b", "Z"},
		store.ByDead:      {"c", "a", "b", "Z"},
	} {
		f.Log("by", by)
		f.wantTenants(store.TenantQuery{Sort: by}, want...)
	}
	f.wantTenants(store.TenantQuery{Sort: store.ByName, Reverse: true}, "c", "b", "a", "Z")
	f.wantTenants(store.TenantQuery{Sort: store.ByOldest, Reverse: true}, "Z", "c", "b", "a")
	f.wantTenants(store.TenantQuery{Waiting: true}, "a")
	for offset, want := range map[int][]string{1: {"a", "b"}, 3: {"c"}, 9: nil} {
		page, total, err := f.s.Tenants(f.Context(), store.TenantQuery{Page: store.Page{Offset: offset, Limit: 2}})
		got(each(page, tenantName), err).is(f, want)
		same(f, total, 4)
	}

	paused := counted("paused", times(0))
	paused.Status = store.TenantStatus{Backlog: 1, Oldest: noon.Add(time.Minute), WaitingOn: store.WaitingOnPause}
	f.join(1).Store(noon, withTenants(1, paused))
	f.wantTenants(store.TenantQuery{Sort: store.ByETA}, "paused", "b", "a", "Z", "c")
	f.wantTenants(store.TenantQuery{WaitingOn: []store.WaitingOn{store.WaitingOnSink, store.WaitingOnPause}}, "paused")
	f.wantTenants(store.TenantQuery{Shards: []int{1}}, "paused")
	f.wantTenants(store.TenantQuery{Shards: []int{}})
	f.wantTenants(store.TenantQuery{OldestBy: noon.Add(time.Second)}, "a", "b")
}

func tenantSearch(f *fixture) {
	names := []string{"100%", "ACME", "a_b", `a\b`, "axb", "o'hara", "Жук"}
	f.join(0).Store(noon, withTenants(0, each(names, func(n string) store.TenantCommit { return counted(n, times(1)) })...))
	for search, want := range map[string]string{"%": "100%", "cM": "ACME", "a_": "a_b", `\`: `a\b`, "'": "o'hara", "жУ": "Жук"} {
		f.wantTenants(store.TenantQuery{Search: search}, want)
	}
}

func counters(f *fixture) {
	ctx := f.Context()
	minute := func(n time.Duration) time.Time { return noon.Add(n * time.Minute) }
	w := f.join(0, 1)
	w.Store(noon.Add(time.Second), withTenants(0, counted("a", times(1)), counted("c", times(5))), withTenants(1, counted("b", times(20))))
	w.Store(noon.Add(59*time.Second), withTenants(0, counted("a", times(2))))
	w.Store(minute(1), withTenants(0, counted("a", times(4))))
	w.Store(minute(2), withTenants(0, counted("a", times(0)), counted("idle", times(0))))
	w.Store(minute(3), withTenants(0, counted("a", times(8))))
	w.Store(minute(1), withTenants(0, counted("a", times(16)))) // the next owner's clock may be behind

	want := []store.Minute{{At: noon, Counters: times(3)}, {At: minute(1), Counters: times(20)}, {At: minute(3), Counters: times(8)}}
	got(f.s.Minutes(ctx, "a", noon, forever)).is(f, want)
	w.Store(minute(4), withTenants(0, counted("a", times(0))))
	got(f.s.Minutes(ctx, "a", noon, forever)).is(f, want)
	got(f.s.Minutes(ctx, "a", minute(1), minute(3))).is(f, want[1:2])
	got(f.s.Minutes(ctx, "b", minute(1), forever)).is(f, nil)
	want[0].Counters = times(28)
	got(f.s.Minutes(ctx, "", time.Time{}, forever)).is(f, want)
	got(f.s.Minutes(ctx, "", minute(1), minute(3))).is(f, want[1:2])
	got(f.s.Totals(ctx)).is(f, times(56))

	usage := []store.Usage{{Tenant: "a", Counters: times(31)}, {Tenant: "b", Counters: times(20)}, {Tenant: "c", Counters: times(5)}}
	got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, Page: firstPage})).is(f, usage)
	got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: minute(1), Page: store.Page{Offset: 1, Limit: 2}})).is(f, []store.Usage{usage[2], {Tenant: "a", Counters: times(3)}})
	w.Store(minute(4), withTenants(0, counted("d", times(99))))
	byName := got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, ByName: true, Page: store.Page{Offset: 2, Limit: 2}}))
	byName.is(f, []store.Usage{usage[2], {Tenant: "d", Counters: times(99)}})
}

// sumsSaturate passes the largest number in each place that adds up: a commit, a row, a minute and a reader.
func sumsSaturate(f *fixture) {
	ctx, w := f.Context(), f.join(0, 1)
	var half, most store.Counters
	for i := range half.Fields() {
		*half.Fields()[i], *most.Fields()[i] = math.MaxInt64/2+1, math.MaxInt64
	}
	later := noon.Add(time.Minute)
	for _, clock := range []time.Time{noon, later, noon, later, later} {
		w.Store(clock, withTenants(0, counted("b", half), counted("c", half)), withTenants(1, counted("a", half)))
	}
	w.Store(later, withTenants(0, counted("c", half)))

	got(f.s.Totals(ctx)).is(f, most)
	same(f, got(f.s.Tenant(ctx, "a")).must(f).Counters, most)
	for _, tenant := range []string{"", "a"} {
		got(f.s.Minutes(ctx, tenant, noon, forever)).is(f, []store.Minute{{At: noon, Counters: most}, {At: later, Counters: most}})
	}
	got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, Page: firstPage})).is(f,
		[]store.Usage{{Tenant: "a", Counters: most}, {Tenant: "b", Counters: most}, {Tenant: "c", Counters: most}})
}

func pruneMinutes(f *fixture) {
	ctx := f.Context()
	w := f.join(0)
	recent := f.view().Now.Truncate(time.Minute)
	w.Store(noon, withTenants(0, counted("busy", times(1)), counted("gone", times(1))))
	w.Store(recent, withTenants(0, counted("busy", times(2))))
	f.ok(f.s.Prune(ctx, store.Retention{}))
	same(f, len(got(f.s.Minutes(ctx, "busy", noon, forever)).must(f)), 2)

	f.ok(f.s.Prune(ctx, store.Retention{Minutes: time.Hour, Days: time.Hour}))
	for _, tenant := range []string{"busy", ""} {
		got(f.s.Minutes(ctx, tenant, noon, forever)).is(f, []store.Minute{{At: recent, Counters: times(2)}})
	}
	got(f.s.Minutes(ctx, "gone", noon, forever)).is(f, nil)
	got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, Page: firstPage})).is(f, []store.Usage{{Tenant: "busy", Counters: times(2)}})
	got(f.s.Totals(ctx)).is(f, times(4))
}

func oldMinutesBecomeDays(f *fixture) {
	ctx, w := f.Context(), f.join(0)
	now := f.view().Now
	day := func(ago int) time.Time { return now.Truncate(store.Day).Add(-time.Duration(ago) * store.Day) }
	usage := func(from, to time.Time) result[[]store.Usage] {
		return got(f.s.Usage(ctx, store.UsageQuery{From: from, To: to, Page: firstPage}))
	}
	w.Store(day(500), withTenants(0, counted("busy", times(100))))
	w.Store(day(25), withTenants(0, counted("busy", times(1))))
	w.Store(day(24).Add(-time.Minute), withTenants(0, counted("busy", times(2)), counted("idle", times(1))))
	w.Store(day(24), withTenants(0, counted("busy", times(4))))
	w.Store(now, withTenants(0, counted("busy", times(8))))
	got(f.s.UsageKept(ctx)).is(f, store.Kept{})

	keep := store.Retention{Minutes: 7 * store.Day, Days: 400 * store.Day}
	all := []store.Usage{{Tenant: "busy", Counters: times(15)}, {Tenant: "idle", Counters: times(1)}}
	for range 2 {
		f.ok(f.s.Prune(ctx, keep))
		usage(day(600), forever).is(f, all)
		usage(day(25), day(24)).is(f, []store.Usage{{Tenant: "busy", Counters: times(3)}, all[1]})
		same(f, len(got(f.s.Minutes(ctx, "busy", noon, forever)).must(f)), 1)
		w.Store(now, withTenants(0, counted("idle", times(0)))) // its last minute leaves its row only now
	}
	kept := got(f.s.UsageKept(ctx)).must(f)
	same(f, kept.From, kept.MinutesFrom.Add(keep.Minutes-keep.Days).Truncate(store.Day))
	same(f, kept.MinutesFrom.Add(keep.Minutes).Sub(now).Truncate(time.Hour), 0)

	f.ok(f.s.Prune(ctx, store.Retention{Minutes: 100 * store.Day, Days: 1000 * store.Day}))
	got(f.s.UsageKept(ctx)).is(f, kept)
	f.ok(f.s.Prune(ctx, store.Retention{Minutes: time.Hour, Days: 10 * store.Day}))
	usage(day(600), forever).is(f, []store.Usage{{Tenant: "busy", Counters: times(8)}})
}
