package storetest

import (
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
