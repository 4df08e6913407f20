package storetest

import (
	"math"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

func key(tenant string, first int64) store.RunKey { return store.RunKey{Tenant: tenant, First: first} }

func run(tenant string, first, low int64, count int) store.Run {
	return store.Run{RunKey: key(tenant, first), Low: low, Count: count, Entries: []byte{0, byte(first), byte(low)}}
}

func (f *fixture) load(shard int) (store.ShardState, []store.TenantState) {
	f.Helper()
	stored := got(f.s.LoadShard(f.Context(), shard, noon)).must(f)
	return stored.ShardState, stored.Tenants
}

func (f *fixture) wantRuns(tenant string, want ...store.Run) {
	f.Helper()
	got(f.s.Runs(f.Context(), []store.RunKey{key(tenant, 0)}, math.MaxInt)).is(f, [][]store.Run{want})
}

func shardState(f *fixture) {
	keep := func(name string, until time.Time) store.TenantCommit {
		return store.TenantCommit{TenantState: store.TenantState{Tenant: name, KeepUntil: until}}
	}
	state := store.ShardState{State: []byte(foreign), ShardSummary: store.ShardSummary{
		InboxLog: math.MaxInt64, InboxOffset: 2, Backlog: 3, Held: 4, Bytes: 5, Ready: 6, Stalled: true,
	}}
	always, soon := keep("always", forever), keep("soon", noon.Add(time.Microsecond))
	c := withTenants(2, keep("never", time.Time{}), keep("ended", noon), soon, always)
	c.ShardState = state
	v := f.join(1, 2).Store(noon, c, withTenants(1, keep("elsewhere", forever)))
	same(f, v.Shards[2].ShardSummary, state.ShardSummary)

	loaded, tenants := f.load(2)
	same(f, loaded, state)
	same(f, tenants, []store.TenantState{always.TenantState})
	same(f, tenants[0].Limiter == nil && tenants[0].State == nil, true)
	loaded, _ = f.load(1)
	same(f, loaded.State == nil, true)
	_, err := f.s.LoadShard(f.Context(), 4, noon)
	f.fails(err, store.ErrNotFound)
}

func journal(f *fixture) {
	ctx := f.Context()
	page := func(n int64) store.JournalPage {
		return store.JournalPage{Number: n, Entries: append([]byte(foreign), byte(n))}
	}
	want := func(shard int, pages ...store.JournalPage) {
		f.Helper()
		same(f, got(f.s.LoadShard(ctx, shard, noon)).must(f).Journal, pages)
	}
	w := f.join(1, 2)
	for n := range int64(3) {
		put := store.JournalCommit{Put: page(n), Add: store.Counters{Received: 1}}
		w.Store(noon, store.ShardCommit{Shard: 1, Journal: put}, store.ShardCommit{Shard: 2, Journal: put})
	}
	// What a row takes over from the journal is not counted for the pool again.
	c := withTenants(1, counted("acme", store.Counters{Received: 3}))
	c.Journal = store.JournalCommit{DeleteBefore: 2, Put: page(3), Add: store.Counters{Received: -2}}
	w.Store(noon, c)
	want(1, page(2), page(3))
	want(2, page(0), page(1), page(2))
	got(f.s.Totals(ctx)).is(f, store.Counters{Received: 7})
	same(f, got(f.s.Tenant(ctx, "acme")).must(f).Counters, store.Counters{Received: 3})

	w.Commit(store.Commit{Leave: true, Shards: []store.ShardCommit{{Shard: 1, Journal: store.JournalCommit{DeleteBefore: 4}}}})
	want(1)
	f.fails(f.s.Redefine(ctx, Definition), store.ErrBacklog)
}

func noSharedMemory(f *fixture) {
	buf, problems := []byte("kept"), []string{"kept"}
	c := everything()
	c.State, c.Dead[0].Message, c.PutRuns[0].Entries = buf, buf, buf
	c.Tenants[0].TenantState = store.TenantState{Tenant: "acme", Limiter: buf, State: buf, KeepUntil: forever}
	f.join(0).Commit(store.Commit{Status: store.WorkerStatus{Problems: problems}, Shards: []store.ShardCommit{c}})
	f.ok(f.s.PutBlob(f.Context(), message.ID{}, buf))
	same(f, c.Dead[0].ID, 0)
	clear(buf)
	for range 2 {
		clear(problems)
		problems = f.view().Workers[0].Status.Problems
		same(f, problems, []string{"kept"})
		state, tenants := f.load(0)
		for _, read := range [][]byte{
			state.State, tenants[0].Limiter, tenants[0].State,
			got(f.s.Tenant(f.Context(), "acme")).must(f).Limiter,
			got(f.s.Runs(f.Context(), []store.RunKey{key("acme", 0)}, 1)).must(f)[0][0].Entries,
			got(f.s.LowestRuns(f.Context(), 0, 1)).must(f)[0].Entries,
			got(f.s.DeadLetter(f.Context(), f.wantDead(store.DeadFilter{}, "refused")[0].ID)).must(f).Message,
			got(f.s.Blob(f.Context(), message.ID{})).must(f),
		} {
			same(f, string(read), "kept")
			clear(read)
		}
	}
}

func runs(f *fixture) {
	ctx := f.Context()
	a1, a2, a3, b1, c1 := run("a", 1, 50, 3), run("a", 10, 20, 2), run("a", 20, 60, 4), run("b", 5, 30, 1), run("c", 1, 0, 1)
	f.join(0, 1).Store(noon,
		store.ShardCommit{Shard: 0, PutRuns: []store.Run{a3, b1, a1, a2}},
		store.ShardCommit{Shard: 1, PutRuns: []store.Run{c1}})

	after := []store.RunKey{key("b", 0), key("a", 0), key("none", 0), key("a", 1), key("a", 10), key("a", 20)}
	got(f.s.Runs(ctx, after, 3)).is(f, [][]store.Run{{b1}, {a1}, nil, {a2, a3}, {a3}, nil})
	got(f.s.Runs(ctx, after[1:2], 4)).is(f, [][]store.Run{{a1, a2}})
	got(f.s.Floors(ctx, after)).is(f, []int64{30, 20, math.MaxInt64, 20, 60, math.MaxInt64})
	got(f.s.LowestRuns(ctx, 0, 3)).is(f, []store.Run{a2, b1, a1})
	got(f.s.LowestRuns(ctx, 1, 3)).is(f, []store.Run{c1})
	got(f.s.Runs(ctx, nil, 1)).is(f, nil)
	got(f.s.Floors(ctx, nil)).is(f, nil)
}

func runEdits(f *fixture) {
	w := f.join(0)
	w.Store(noon, store.ShardCommit{PutRuns: []store.Run{
		run("a", 1, 1, 1), run("a", 2, 2, 1), run("a", 3, 3, 1), run("a", 4, 4, 1), run("a", 5, 5, 1), run("a", 6, 6, 1), run("b", 1, 7, 1),
	}})
	w.Store(noon, store.ShardCommit{
		PutRuns:    []store.Run{run("a", 2, 20, 2), run("a", 4, 40, 2), run("a", 7, 70, 1)},
		DeleteRuns: []store.RunKey{key("a", 1), key("a", 3), key("none", 1), key("a", 5), key("a", 5), key("a", 7), key("b", 2)},
	})
	f.wantRuns("a", run("a", 2, 20, 2), run("a", 4, 40, 2), run("a", 6, 6, 1))
	f.wantRuns("b", run("b", 1, 7, 1))
}

func blobs(f *fixture) {
	ctx := f.Context()
	id, unknown := message.ID{1}, message.ID{2}
	same(f, got(f.s.Blob(ctx, id)).must(f) == nil, true)
	f.ok(f.s.PutBlob(ctx, id, []byte(foreign)))
	f.ok(f.s.PutBlob(ctx, id, []byte("second")))
	f.ok(f.s.Prune(ctx, store.Retention{}))
	got(f.s.Blob(ctx, id)).is(f, []byte(foreign))

	f.join(0).Store(noon, store.ShardCommit{FreeBlobs: []message.ID{id, id, unknown}})
	f.ok(f.s.Prune(ctx, store.Retention{}))
	f.ok(f.s.PutBlob(ctx, id, []byte("read again")))
	same(f, got(f.s.Blob(ctx, id)).must(f) == nil, true)
	f.ok(f.s.PutBlob(ctx, unknown, []byte("new")))
	got(f.s.Blob(ctx, unknown)).is(f, []byte("new"))
}
