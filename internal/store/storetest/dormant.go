package storetest

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
)

func dormantRows(f *fixture) {
	ctx, soon, later := f.Context(), noon.Add(time.Microsecond), noon.Add(time.Hour)
	keep := func(tenant, class string, until time.Time) store.TenantCommit {
		return store.TenantCommit{TenantState: store.TenantState{Tenant: tenant, Class: class, KeepUntil: until, Limiter: []byte(foreign)}}
	}
	busy, waits, idle := keep("busy", "", store.Forever), keep("waits", "", later), keep("idle", "", soon)
	waits.Status.NotBefore = soon
	busyClass, idleClass, onlyClass := keep("idle", "a", store.Forever), keep("idle", "b", soon), keep("ended", "a", later)
	f.join(1, 2).Store(noon,
		withTenants(2, busy, waits, idle, busyClass, idleClass, onlyClass, keep("ended", "", noon), keep("never", "", time.Time{})),
		withTenants(1, keep("elsewhere", "", later), keep("elsewhere", "a", noon)))

	stored := got(f.s.LoadShard(ctx, 2, noon)).must(f)
	same(f, stored.Tenants, []store.TenantState{busy.TenantState, busyClass.TenantState, waits.TenantState})
	same(f, stored.HasClasses, true)
	same(f, got(f.s.LoadShard(ctx, 1, noon)).must(f).HasClasses, false)

	listed := map[string]time.Duration{}
	f.ok(f.s.ListDormant(ctx, 2, noon, func(tenant string, until time.Time) { listed[tenant] += until.Sub(noon) }))
	same(f, listed, map[string]time.Duration{"waits": time.Hour, "idle": 2 * time.Microsecond, "ended": time.Hour})

	got(f.s.LoadDormant(ctx, []string{"idle", "busy", "unknown", "never", "no\x00text", "ended"}, noon)).
		is(f, []store.TenantState{onlyClass.TenantState, idle.TenantState, idleClass.TenantState})
	same(f, len(got(f.s.LoadDormant(ctx, []string{"idle"}, soon)).must(f)), 0)
}

func pruneTenants(f *fixture) {
	const idle = 6000 // more than one batch
	ctx, one := f.Context(), store.Counters{Received: 1, Delivered: 1}
	w := f.join(0, 1)
	now := f.view().Now
	then := now.Add(-2 * time.Hour)
	quota, waiting := counted("quota", one), counted("waiting", one)
	quota.KeepUntil, waiting.Status.Backlog = now.Add(time.Hour), 1
	old := []store.TenantCommit{quota, waiting, counted("classed", one), ofClass("otp", counted("classed", one))}
	for i := range idle {
		old = append(old, counted(fmt.Sprint("idle", i), one))
	}
	w.Store(then, withTenants(1, old...))
	w.Store(now, withTenants(0, counted("recent", one)))
	f.ok(f.s.Prune(ctx, store.Retention{}))
	_, total, err := f.s.Tenants(ctx, store.TenantQuery{Page: firstPage})
	got(total, err).is(f, idle+4)

	f.ok(f.s.Prune(ctx, store.Retention{Tenants: time.Hour}))
	left, _, err := f.s.Tenants(ctx, store.TenantQuery{Page: firstPage})
	f.ok(err)
	same(f, each(left, func(t store.Tenant) string { return t.Tenant }), []string{"classed", "quota", "recent", "waiting"})
	_, err = f.s.Tenant(ctx, "idle0")
	f.fails(err, store.ErrNotFound)

	// One that comes back counts afresh, and has lost none of its usage.
	w.Store(now, withTenants(1, counted("idle0", one)))
	same(f, got(f.s.Tenant(ctx, "idle0")).must(f).Counters, one)
	got(f.s.Minutes(ctx, "idle0", noon, forever)).is(f,
		[]store.Minute{{At: then.Truncate(time.Minute), Counters: one}, {At: now.Truncate(time.Minute), Counters: one}})
}
