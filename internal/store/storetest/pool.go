package storetest

import (
	"strings"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// wantEmpty reads everything that an operator can.
func (f *fixture) wantEmpty() {
	f.Helper()
	ctx := f.Context()
	f.fails(got(f.s.Pool(ctx)).err, store.ErrNotFound)
	v := f.view()
	same(f, v, store.View{Now: v.Now, Format: store.FirstFormat})
	same(f, v.Now.After(noon), true)
	f.wantRules(0)
	got(f.s.History(ctx, "", 10)).is(f, nil)
	f.wantTenants(store.TenantQuery{})
	got(f.s.Totals(ctx)).is(f, store.Counters{})
	got(f.s.Minutes(ctx, "", noon, forever)).is(f, nil)
	got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, Page: firstPage})).is(f, nil)
	got(f.s.Orders(ctx)).is(f, nil)
	f.wantDead(store.DeadFilter{})
}

func undefinedPool(f *fixture) {
	ctx := f.Context()
	f.wantEmpty()
	f.fails(f.s.Redefine(ctx, Definition), store.ErrNotFound)
	f.fails(f.s.NextGeneration(ctx), store.ErrNotFound)
	_, _, err := f.s.Join(ctx, store.Pool{Definition: Definition}, store.WorkerInfo{})
	f.refuses("a worker of an undefined pool", err)
	f.ok(f.s.Prune(ctx, store.Retention{Minutes: 1, DeadLetters: 1}))
	f.ok(f.s.DeletePool(ctx))
	f.wantEmpty()
}

func define(f *fixture) {
	other := Definition
	other.Shards = 9
	for i, d := range []store.Definition{Definition, other} {
		stored, created, err := f.s.Define(f.Context(), d)
		got(stored, err).is(f, store.Pool{Definition: Definition})
		same(f, created, i == 0)
	}
	got(f.s.Pool(f.Context())).is(f, store.Pool{Definition: Definition})
	same(f, f.view().Shards, make([]store.ShardRow, 4))
	_, _, err := f.s.Join(f.Context(), store.Pool{Definition: other}, store.WorkerInfo{})
	f.refuses("a worker with another definition", err)
}

func redefine(f *fixture) {
	ctx := f.Context()
	d := Definition
	d.Shards = 2
	acme := counted("acme", store.Counters{Received: 3})
	acme.Limiter, acme.KeepUntil = []byte("spent"), forever
	kept := store.ShardState{ShardSummary: store.ShardSummary{InboxOffset: 7}, State: []byte("cursor")}
	w := f.join(1, 3)
	w.Store(noon, store.ShardCommit{Shard: 1, ShardState: kept}, withTenants(3, acme))
	f.fails(f.s.Redefine(ctx, d), store.ErrRunning)
	w.leave()

	for _, waiting := range []store.ShardCommit{
		{ShardState: store.ShardState{ShardSummary: store.ShardSummary{Held: 1}}},
		{ShardState: store.ShardState{ShardSummary: store.ShardSummary{Backlog: 1}}},
		{PutRuns: []store.Run{run("acme", 1, 1, 1)}},
	} {
		f.join(0).Commit(store.Commit{Shards: []store.ShardCommit{waiting}, Leave: true})
		f.fails(f.s.Redefine(ctx, d), store.ErrBacklog)
		got(f.s.Pool(ctx)).is(f, store.Pool{Definition: Definition})
	}
	drained := store.ShardCommit{Shard: 0, DeleteRuns: []store.RunKey{key("acme", 1)}}
	f.join(0).Commit(store.Commit{Shards: []store.ShardCommit{drained}, Leave: true})

	frozen := f.lapsed()
	for _, d.Shards = range []int{2, 7} {
		f.ok(f.s.Redefine(ctx, d))
		got(f.s.Pool(ctx)).is(f, store.Pool{Definition: d})
		same(f, len(f.view().Shards), d.Shards)
		state, _ := f.load(1)
		same(f, state, kept)
		_, tenants := f.load(message.ShardOf("acme", d.Shards))
		same(f, tenants, []store.TenantState{acme.TenantState})
		got(f.s.Totals(ctx)).is(f, acme.Add)
	}
	f.fails(frozen.try(store.Commit{}), store.ErrFenced)
}

func nextGeneration(f *fixture) {
	ctx := f.Context()
	frozen, w := f.lapsed(), f.join()
	f.fails(f.s.NextGeneration(ctx), store.ErrRunning)
	same(f, len(f.view().Workers), 2)
	w.leave()
	f.ok(f.s.NextGeneration(ctx))
	got(f.s.Pool(ctx)).is(f, store.Pool{Definition: Definition, Generation: 1})
	f.fails(frozen.try(store.Commit{}), store.ErrFenced)
	_, _, err := f.s.Join(ctx, store.Pool{Definition: Definition}, store.WorkerInfo{})
	f.refuses("a worker of the last generation", err)
}

func deletePool(f *fixture) {
	ctx := f.Context()
	frozen, w := f.lapsed(), f.join(0)
	w.Store(noon, everything())
	w.Store(noon.AddDate(0, 0, 1), everything())
	f.edit(tenantRule("acme", 1))
	f.ok(f.s.PutBlob(ctx, message.ID{1}, []byte("large")))
	f.ok(f.s.UpdateCap(ctx, w.ID, func([]byte, []store.WorkerID) []byte { return []byte("ledger") }))
	got(f.s.PlaceOrder(ctx, store.Order{Kind: store.Purge, Tenant: "acme"})).must(f)
	f.fails(f.s.DeletePool(ctx), store.ErrRunning)
	w.leave()
	f.ok(f.s.DeletePool(ctx))
	f.wantEmpty()

	w = f.join()
	f.fails(frozen.try(store.Commit{}), store.ErrFenced)
	f.wantRuns("acme")
	got(f.s.Minutes(ctx, "acme", noon, forever)).is(f, nil)
	got(f.s.Blob(ctx, message.ID{1})).is(f, nil)
	same(f, f.ledger(w), nil)
}

func badInput(f *fixture) {
	ctx := f.Context()
	f.join(0).Store(noon, everything())
	for _, name := range []string{"acme\x00", "\xff", strings.Repeat("long", 2000)} {
		f.fails(got(f.s.Tenant(ctx, name)).err, store.ErrNotFound)
		f.wantTenants(store.TenantQuery{Search: name})
		got(f.s.Minutes(ctx, name, noon, forever)).is(f, nil)
		got(f.s.History(ctx, name, 1)).is(f, nil)
		got(f.s.DeleteDeadLetters(ctx, store.DeadFilter{Tenant: name})).is(f, 0)
		f.refuses("an order for a bad name", got(f.s.PlaceOrder(ctx, store.Order{Kind: store.Purge, Tenant: name})).err)
		f.refuses("a rule for a bad name", f.s.EditRules(ctx, "", []policy.Rule{tenantRule("good", 1), tenantRule(name, 1)}))
	}
	f.wantRules(0)
	for _, page := range []store.Page{{}, {Offset: -1, Limit: 1}} {
		_, _, err := f.s.Tenants(ctx, store.TenantQuery{Page: page})
		f.refuses("a bad page of tenants", err)
		_, _, err = f.s.DeadLetters(ctx, store.DeadFilter{}, page)
		f.refuses("a bad page of dead letters", err)
		f.refuses("a bad page of usage", got(f.s.Usage(ctx, store.UsageQuery{From: noon, To: forever, Page: page})).err)
	}
	_, _, err := f.s.Tenants(ctx, store.TenantQuery{Sort: "size", Page: firstPage})
	f.refuses("an unknown sort", err)
	f.refuses("an unknown order", got(f.s.PlaceOrder(ctx, store.Order{Kind: "poke", Tenant: "acme"})).err)
	_, _, err = f.s.Define(ctx, store.Definition{})
	f.refuses("a pool without shards", err)
}
