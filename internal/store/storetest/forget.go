package storetest

import (
	"errors"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func forgetTenant(f *fixture) {
	ctx, w := f.Context(), f.join(0)
	for _, name := range []string{"gone", "kept"} {
		class := counted(name, store.Counters{Received: 1})
		class.Class = "otp"
		for _, at := range []time.Time{noon, time.Now().Add(-time.Minute), time.Now()} {
			w.Store(at, store.ShardCommit{
				Tenants: []store.TenantCommit{counted(name, store.Counters{Received: 1}), class},
				Dead:    []store.DeadLetter{{Tenant: name, At: at}},
			})
		}
		got(f.s.PlaceOrder(ctx, store.Order{Kind: store.Forget, Tenant: name})).must(f)
	}
	f.ok(f.s.Prune(ctx, store.Retention{Minutes: time.Hour}))
	own, ofClass, pause, plan := tenantRule("gone", 1), tenantRule("gone", 1), tenantRule("gone", 1), tenantRule("gone", 1)
	ofClass.Class, pause.Kind, plan.Kind = "otp", policy.Pause, policy.Plan
	f.edit(own, ofClass, pause, plan)
	f.fails(got(f.s.ForgetTenant(ctx, "gone")).err, store.ErrInUse)
	f.edit(deletion(own), deletion(ofClass), deletion(pause))
	waiting := counted("gone", store.Counters{})
	waiting.Status.Backlog = 1
	w.Store(time.Now(), withTenants(0, waiting))
	f.fails(got(f.s.ForgetTenant(ctx, "gone")).err, store.ErrInUse)
	same(f, len(got(f.s.History(ctx, "gone", 10)).must(f)), 7)
	w.Store(time.Now(), withTenants(0, counted("gone", store.Counters{})))

	got(f.s.ForgetTenant(ctx, "gone")).is(f, true)
	got(f.s.ForgetTenant(ctx, "gone")).is(f, false)
	f.refuses("no name", got(f.s.ForgetTenant(ctx, "")).err)
	same(f, f.view().Format, store.SecondFormat)
	f.fails(got(f.s.Tenant(ctx, "gone")).err, store.ErrNotFound)
	got(f.s.Classes(ctx, "gone")).is(f, nil)
	same(f, len(got(f.s.Classes(ctx, "kept")).must(f)), 1)
	got(f.s.Usage(ctx, store.UsageQuery{From: noon.Add(-store.Day), To: forever, Page: firstPage})).
		is(f, []store.Usage{{Tenant: "kept", Counters: store.Counters{Received: 3}}})
	dead, _, err := f.s.DeadLetters(ctx, store.DeadFilter{}, firstPage)
	got(each(dead, func(d store.DeadLetter) string { return d.Tenant }), err).is(f, []string{"kept", "kept", "kept"})
	same(f, each(got(f.s.Orders(ctx)).must(f), func(o store.Order) string { return o.Tenant }), []string{"kept"})
	same(f, each(got(f.s.History(ctx, "", 10)).must(f), func(e store.Edit) policy.Key { return e.Key }), []policy.Key{plan.Key})
	got(f.s.Totals(ctx)).is(f, store.Counters{Received: 6})
}

// forgottenDeletions is about those who last read the rules before a tenant was forgotten.
func forgottenDeletions(f *fixture) {
	gone, kept := tenantRule("a", 1), tenantRule("kept", 1)
	f.edit(gone, kept)
	before := f.view().Version
	f.edit(deletion(gone))
	after := f.view().Version
	got(f.s.ForgetTenant(f.Context(), "a")).is(f, true)

	f.wantRules(0, kept)
	f.wantRules(after)
	f.wantRules(before, policy.Rule{Key: policy.Key{Kind: policy.Everything}, Deleted: true}, kept)
	_, outdated := errors.AsType[*store.ChangedError](f.tryEdit(readAt(before, gone)))
	same(f, outdated, true)
	f.edit(readAt(before, tenantRule("kept", 2)))
	f.edit(readAt(after, gone))
}
