package storetest

import (
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func ofClass(class string, t store.TenantCommit) store.TenantCommit {
	t.Class = class
	return t
}

func classRows(f *fixture) {
	ctx, one := f.Context(), store.Counters{Received: 1}
	whole, otp := counted("acme", one), ofClass("otp", counted("acme", one))
	whole.KeepUntil, otp.KeepUntil, otp.Limiter, otp.State = forever, forever, []byte(foreign), []byte("state")
	otp.LastError, otp.LastErrorAt = foreign, noon
	otp.Status = store.TenantStatus{
		Backlog: 1, Held: 2, Cost: 3, Oldest: noon, WaitingOn: store.WaitingOnSink, NotBefore: noon.Add(1e9),
		FailingSince: noon.Add(2e9), LastStatus: 503, Blocker: foreign, Rate: 4, Throttle: 0.5, DrainAt: noon.Add(3e9),
	}
	over, waiting := ofClass("ads", counted("acme", one)), ofClass("news", counted("acme", one))
	waiting.Status.Backlog = 1
	w := f.join(0)
	w.Store(noon, withTenants(0, otp, over, whole, waiting))
	_, loaded := f.load(0)
	same(f, loaded, []store.TenantState{whole.TenantState, otp.TenantState})
	got(f.s.Totals(ctx)).is(f, one)
	same(f, got(f.s.Tenant(ctx, "acme")).must(f).Counters, one)
	_, total, err := f.s.Tenants(ctx, store.TenantQuery{Page: firstPage})
	got(total, err).is(f, 1)
	f.fails(w.try(store.Commit{Shards: []store.ShardCommit{withTenants(0, otp, otp)}}), store.ErrRefused)

	otp.LastError, otp.Status = "", store.TenantStatus{}
	w.Store(noon, withTenants(0, otp))
	same(f, got(f.s.Classes(ctx, "acme")).must(f)[2], store.Tenant{
		TenantState: otp.TenantState, Counters: store.Counters{Received: 2}, LastError: foreign, LastErrorAt: noon, UpdatedAt: noon,
	})
	got(f.s.Classes(ctx, foreign)).is(f, nil)

	wantClasses := func(want ...string) {
		f.Helper()
		same(f, each(got(f.s.Classes(ctx, "acme")).must(f), func(t store.Tenant) string { return t.Class }), want)
	}
	w.Store(time.Now(), withTenants(0, ofClass("recent", counted("acme", one))))
	f.ok(f.s.Prune(ctx, store.Retention{}))
	wantClasses("news", "otp", "recent")

	w.leave()
	d := Definition
	d.Shards = 1000
	f.ok(f.s.Redefine(ctx, d))
	_, loaded = f.load(message.ShardOf("acme", d.Shards))
	same(f, loaded, []store.TenantState{whole.TenantState, otp.TenantState})
	f.ok(f.s.DeletePool(ctx))
	wantClasses()
}

func manyClasses(f *fixture) {
	many := make([]store.TenantCommit, store.MaxClasses+1)
	for i := range many {
		many[i] = ofClass(fmt.Sprintf("c%05d", i), counted("acme", store.Counters{Received: 1}))
	}
	many[store.MaxClasses].Status.Held = 1
	w := f.join(0)
	w.Store(noon, withTenants(0, many...))
	w.Store(noon.Add(time.Second), withTenants(0, many[store.MaxClasses-1]))
	rows := got(f.s.Classes(f.Context(), "acme")).must(f)
	same(f, len(rows), store.MaxClasses)
	same(f, each(rows[len(rows)-3:], func(t store.Tenant) string { return t.Class }), []string{"c01997", "c01999", "c02000"})

	// The one that was left out is pruned long before the others, so it counts afresh.
	w.Store(time.Now().Add(-time.Hour), withTenants(0, many...))
	f.ok(f.s.Prune(f.Context(), store.Retention{}))
	w.Store(time.Now(), withTenants(0, many[store.MaxClasses-2:store.MaxClasses]...))
	rows = got(f.s.Classes(f.Context(), "acme")).must(f)
	same(f, each(rows[len(rows)-3:], func(t store.Tenant) int64 { return t.Counters.Received }), []int64{3, 1, 2})
}

func classRuns(f *fixture) {
	ctx := f.Context()
	plain, a1, b1, a2 := run("t", 1, 40, 1), run("t", 2, 30, 1), run("t", 3, 10, 1), run("t", 4, 20, 1)
	a1.Class, b1.Class, a2.Class = "a", "a:b", "a"
	w := f.join(0)
	w.Store(noon, store.ShardCommit{PutRuns: []store.Run{plain, a1, b1, a2}})
	after := []store.RunKey{key("t", 0), {Tenant: "t", Class: "a"}, a1.RunKey, {Tenant: "t", Class: "a:b"}, b1.RunKey}
	got(f.s.Runs(ctx, after, 9)).is(f, [][]store.Run{{plain}, {a1, a2}, {a2}, {b1}, nil})
	got(f.s.Floors(ctx, after)).is(f, []int64{40, 20, 20, 10, math.MaxInt64})
	w.Store(noon, store.ShardCommit{DeleteRuns: []store.RunKey{a1.RunKey}})
	got(f.s.LowestRuns(ctx, 0, 9)).is(f, []store.Run{b1, a2, plain})

	// However names are joined, no tenant and class may be taken for another.
	var alike []store.Run
	for i, k := range []store.RunKey{{Tenant: "ab", Class: "c"}, {Tenant: "a", Class: "bc"}, {Tenant: "2:abc"}, {Tenant: "ab\x1fc"}} {
		r := run(k.Tenant, 1, int64(i+1), 1)
		r.Class = k.Class
		alike = append(alike, r)
	}
	w.Store(noon, store.ShardCommit{PutRuns: alike})
	got(f.s.LowestRuns(ctx, 0, len(alike))).is(f, alike)
	for _, r := range alike {
		from := []store.RunKey{{Tenant: r.Tenant, Class: r.Class}, r.RunKey}
		got(f.s.Runs(ctx, from, 9)).is(f, [][]store.Run{{r}, nil})
		got(f.s.Floors(ctx, from)).is(f, []int64{r.Low, math.MaxInt64})
	}
}

func classRules(f *fixture) {
	ctx := f.Context()
	whole := policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: "acme"}, Settings: policy.Settings{Concurrency: new(1)}}
	class := policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: "acme", Class: "sms:*"}, Settings: policy.Settings{Concurrency: new(2)}}
	f.ok(f.s.EditRules(ctx, "", []policy.Rule{whole, class}))
	stored, version, err := f.s.Rules(ctx, 0)
	got(stored, err).is(f, []policy.Rule{whole, class})
	same(f, f.view().Format, store.SecondFormat)
	same(f, got(f.s.History(ctx, "acme", 1)).must(f)[0].Key, class.Key)

	gone := policy.Rule{Key: class.Key, Deleted: true}
	f.ok(f.s.EditRules(ctx, "", []policy.Rule{gone}))
	stored, _, err = f.s.Rules(ctx, version)
	got(stored, err).is(f, []policy.Rule{gone})
	class.ReadAt, whole.ReadAt = &version, &version
	f.refuses("an outdated edit of a class rule", f.s.EditRules(ctx, "", []policy.Rule{class}))
	f.ok(f.s.EditRules(ctx, "", []policy.Rule{whole}))
}

func classRequests(f *fixture) {
	ctx := f.Context()
	o := store.Order{Kind: store.Purge, Tenant: "acme", Class: "ads"}
	o.ID = got(f.s.PlaceOrder(ctx, o)).must(f)
	got(f.s.Orders(ctx)).is(f, []store.Order{o})
	f.join(0).Store(noon, store.ShardCommit{Answers: []store.Answer{{Order: o.ID, Count: 7}}, Dead: []store.DeadLetter{
		{Tenant: "acme", At: noon}, {Tenant: "acme", Class: "ads", At: noon}, {Tenant: "acme", Class: "otp", At: noon},
	}})
	same(f, got(f.s.Answer(ctx, o.ID)).must(f).Count, 7)

	want := func(filter store.DeadFilter, classes ...string) {
		f.Helper()
		dead, total, err := f.s.DeadLetters(ctx, filter, firstPage)
		got(total, err).is(f, int64(len(classes)))
		for i, d := range dead {
			same(f, []string{d.Class, got(f.s.DeadLetter(ctx, d.ID)).must(f).Class}, []string{classes[i], classes[i]})
		}
	}
	want(store.DeadFilter{Tenant: "acme"}, "otp", "ads", "")
	want(store.DeadFilter{Class: foreign})
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{Class: "otp"})).is(f, 1)
	want(store.DeadFilter{Replaying: true}, "otp")
	got(f.s.DeleteDeadLetters(ctx, store.DeadFilter{Class: "ads"})).is(f, 1)
	want(store.DeadFilter{}, "otp", "")
}
