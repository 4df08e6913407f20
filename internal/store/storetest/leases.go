package storetest

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/store"
)

func owners(v store.View) []store.WorkerID {
	return each(v.Shards, func(s store.ShardRow) store.WorkerID { return s.Owner })
}

// everything changes each kind of row of shard 0.
func everything() store.ShardCommit {
	return store.ShardCommit{
		ShardState: store.ShardState{State: []byte("cursor")},
		Tenants:    []store.TenantCommit{counted("acme", store.Counters{Received: 1})},
		PutRuns:    []store.Run{run("acme", 1, 1, 1)},
		Dead:       []store.DeadLetter{{Tenant: "acme", At: noon, Reason: "refused"}},
	}
}

func (f *fixture) wantNothingStored() {
	f.Helper()
	state, _ := f.load(0)
	same(f, state, store.ShardState{})
	f.wantTenants(store.TenantQuery{})
	f.wantRuns("acme")
	f.wantDead(store.DeadFilter{})
	got(f.s.Totals(f.Context())).is(f, store.Counters{})
}

func view(f *fixture) {
	first := f.join()
	info := store.WorkerInfo{Name: "b\x00", Version: "v2", TTL: time.Minute}
	id, joined, err := f.s.Join(f.Context(), store.Pool{Definition: Definition}, info)
	f.ok(err)
	same(f, 0 < first.ID && first.ID < id, true)
	same(f, each(joined.Workers, func(w store.WorkerRow) store.WorkerID { return w.ID }), []store.WorkerID{first.ID, id})
	same(f, joined.Workers[1].WorkerInfo, info)
	same(f, joined.Workers[1].Live(joined.Now), true)

	status := store.WorkerStatus{
		Leaving: true, Clock: noon, Problems: []string{"sink said \x00"}, Slots: 4, SlotsUsed: 3, Buffer: 2, BufferUsed: 1,
		Lag: &store.Lag{At: noon, Source: 5, Inbox: []store.InboxLag{{Records: 6, OldestSeconds: 0.5}}},
	}
	v := first.Commit(store.Commit{Status: status})
	row := v.Workers[0]
	same(f, row.Status, status)
	same(f, row.Beat > joined.Workers[0].Beat, true)
	same(f, !row.SeenAt.Before(joined.Now) && !v.Now.Before(row.SeenAt), true)
	same(f, f.view().Workers, v.Workers)
}

func leases(f *fixture) {
	a, b := f.join(0, 1, store.Lead), f.join()
	v := b.Commit(store.Commit{Release: []int{0}, Acquire: []int{store.Lead, 1, 2, 99}})
	same(f, owners(v), []store.WorkerID{a.ID, a.ID, b.ID, 0})
	same(f, v.Lead, a.ID)

	a.Commit(store.Commit{Shards: []store.ShardCommit{{Shard: 1}}, Release: []int{1, store.Lead}, Acquire: []int{0}})
	v = b.Commit(store.Commit{Acquire: []int{store.Lead, 1}})
	same(f, v.Shards, []store.ShardRow{{Owner: a.ID, Epoch: 1}, {Owner: b.ID, Epoch: 2}, {Owner: b.ID, Epoch: 1}, {}})
	same(f, v.Lead, b.ID)

	leave := b.Next(store.Commit{Acquire: []int{3}, Leave: true})
	v = got(f.s.Commit(f.Context(), leave)).must(f)
	same(f, owners(v), []store.WorkerID{a.ID, 0, 0, 0})
	same(f, v.Lead, 0)
	same(f, len(v.Workers), 1)
	f.fails(got(f.s.Commit(f.Context(), leave)).err, store.ErrFenced)
}

func eviction(f *fixture) {
	a, b := f.join(0, store.Lead), f.join()
	take := func(seen store.View) store.View {
		evict := each(seen.Workers, func(w store.WorkerRow) store.Eviction { return store.Eviction{Worker: w.ID, Beat: w.Beat} })
		evict[1].Beat++ // b's own, as it will be: a worker cannot evict itself
		return b.Commit(store.Commit{Evict: evict, Acquire: []int{0, store.Lead}})
	}
	seen := f.view()
	a.Commit(store.Commit{})
	seen = take(seen)
	same(f, seen.Shards[0], store.ShardRow{Owner: a.ID, Epoch: 1})

	seen = take(seen)
	same(f, seen.Shards[0], store.ShardRow{Owner: b.ID, Epoch: 2})
	same(f, seen.Lead, b.ID)
	same(f, len(seen.Workers), 1)
	f.fails(a.try(store.Commit{Shards: []store.ShardCommit{everything()}}), store.ErrFenced)
	f.wantNothingStored()
}

// racingTakers has workers take, write and release the same shards at once.
func racingTakers(f *fixture) {
	var (
		group  errgroup.Group
		writes [4]int64
	)
	all := []int{0, 1, 2, 3}
	for i := range writes {
		w := f.join()
		group.Go(func() error {
			var mine []store.ShardCommit
			for range 30 {
				c := store.Commit{Acquire: all}
				if len(mine) > 0 {
					c = store.Commit{Shards: mine, Release: all}
				}
				v, err := f.s.Commit(f.Context(), w.Next(c))
				if err != nil {
					return err
				}
				writes[i] += int64(len(mine))
				mine = nextWrites(v, w.ID)
			}
			return nil
		})
	}
	f.ok(group.Wait())
	var stored int64
	for _, s := range f.view().Shards {
		stored += s.InboxOffset
	}
	same(f, stored > 0, true)
	same(f, stored, writes[0]+writes[1]+writes[2]+writes[3])
	got(f.s.Totals(f.Context())).is(f, store.Counters{Received: stored})
}

func nextWrites(v store.View, id store.WorkerID) (mine []store.ShardCommit) {
	for n, s := range v.Shards {
		if s.Owner == id {
			c := withTenants(n, counted(string(rune('a'+n)), store.Counters{Received: 1}))
			c.InboxOffset = s.InboxOffset + 1
			mine = append(mine, c)
		}
	}
	return mine
}

func fence(f *fixture) {
	w := f.join(0, store.Lead)
	f.join(1)
	before := f.view()
	for _, notMine := range []int{1, 2, 99, store.Lead} {
		c := store.Commit{Shards: []store.ShardCommit{everything(), {Shard: notMine}}, Acquire: []int{3}}
		f.fails(w.try(c), store.ErrFenced)
	}
	f.wantNothingStored()
	same(f, f.view().Shards, before.Shards)
	same(f, f.view().Workers, before.Workers)
}

func repeatedCommit(f *fixture) {
	w := f.join(0)
	c := w.Next(store.Commit{Status: store.WorkerStatus{Clock: noon}, Shards: []store.ShardCommit{everything()}, Release: []int{0}})
	first := got(f.s.Commit(f.Context(), c)).must(f)
	again := got(f.s.Commit(f.Context(), c)).must(f)
	same(f, again.Workers[0].Beat > first.Workers[0].Beat, true)

	w.Commit(store.Commit{Status: store.WorkerStatus{Slots: 9}, Acquire: []int{0}})
	late := got(f.s.Commit(f.Context(), c)).must(f)
	same(f, late.Shards[0].Owner, w.ID)
	same(f, late.Workers[0].Status.Slots, 9)
	got(f.s.Totals(f.Context())).is(f, store.Counters{Received: 1})
	f.wantDead(store.DeadFilter{}, "refused")
}

func refusedCommit(f *fixture) {
	w := f.join(0)
	for what, spoil := range map[string]func(*store.ShardCommit){
		"a tenant named twice":    func(c *store.ShardCommit) { c.Tenants = slices.Repeat(c.Tenants, 2) },
		"a run put twice":         func(c *store.ShardCommit) { c.PutRuns = slices.Repeat(c.PutRuns, 2) },
		"a run before 1":          func(c *store.ShardCommit) { c.PutRuns[0].First = 0 },
		"a name that is not text": func(c *store.ShardCommit) { c.Tenants[0].Tenant = foreign },
	} {
		c := everything()
		spoil(&c)
		if err := w.try(store.Commit{Shards: []store.ShardCommit{c}}); !errors.Is(err, store.ErrRefused) {
			f.Errorf("%s: got %v, want ErrRefused", what, err)
		}
		f.wantNothingStored()
		w.number--
	}
	w.Store(noon, everything())
	got(f.s.Totals(f.Context())).is(f, new(everything()).Added())
}

func (f *fixture) ledger(w *Session) (ledger []byte) {
	f.Helper()
	f.ok(f.s.UpdateCap(f.Context(), w.ID, func(old []byte, _ []store.WorkerID) []byte {
		ledger = old
		return old
	}))
	return ledger
}

func sharedCap(f *fixture) {
	a, b := f.join(), f.join()
	book, err := f.s.CapBook(f.Context())
	f.ok(err)
	same(f, book == nil && f.ledger(a) == nil, true)
	var group errgroup.Group
	for _, w := range slices.Repeat([]*Session{a, b}, 10) {
		group.Go(func() error {
			return f.s.UpdateCap(f.Context(), w.ID, func(ledger []byte, live []store.WorkerID) []byte {
				if !slices.Equal(live, []store.WorkerID{a.ID, b.ID}) {
					f.Errorf("live sessions are %v", live)
				}
				return append(ledger, 0)
			})
		})
	}
	f.ok(group.Wait())
	b.leave()
	f.fails(f.s.UpdateCap(f.Context(), b.ID, func([]byte, []store.WorkerID) []byte { return nil }), store.ErrFenced)
	same(f, f.ledger(a), make([]byte, 20))
	book, err = f.s.CapBook(f.Context())
	f.ok(err)
	same(f, book, make([]byte, 20))
}
