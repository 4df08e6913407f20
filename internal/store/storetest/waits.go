package storetest

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
)

func waits(f *fixture) {
	ctx, w := f.Context(), f.join(0)
	commit := func(waits, want store.Waits) {
		f.Helper()
		a := counted("a", times(1))
		a.Waits = waits
		w.Store(noon, withTenants(0, a, counted("b", times(1))))
		same(f, got(f.s.Tenant(ctx, "a")).must(f).Waits, want)
		same(f, got(f.s.Tenant(ctx, "b")).must(f).Waits, nil)
	}
	many := slices.Repeat(store.Waits{9}, store.MaxWaits-1)
	commit(nil, nil)
	commit(store.Waits{0, 1}, store.Waits{0, 1})
	commit(nil, store.Waits{0, 1})
	commit(store.Waits{255}, store.Waits{0, 1, 255})
	commit(many, slices.Concat(store.Waits{255}, many))
	same(f, got(f.s.Tenant(ctx, "a")).must(f).Counters, times(5))
}

func lagSamples(f *fixture) {
	ctx := f.Context()
	at := func(seconds int, source, inbox, ready int64) store.LagSample {
		return store.LagSample{At: noon.Add(time.Duration(seconds) * time.Second), Source: source, InboxRecords: inbox, ReadyTenants: ready}
	}
	f.refuses("lag of no pool", f.s.PutLag(ctx, at(0, 1, 1, 1)))
	f.join().leave()
	for _, sample := range []store.LagSample{at(0, 9, 1, 1), at(60, 4, 5, 6), at(10, 2, 8, 3), at(10, 99, 99, 99)} {
		f.ok(f.s.PutLag(ctx, sample))
	}
	got(f.s.LagSamples(ctx, noon.Add(time.Second), time.Second)).is(f, []store.LagSample{at(10, 2, 8, 3), at(60, 4, 5, 6)})
	got(f.s.LagSamples(ctx, noon, time.Minute)).is(f, []store.LagSample{at(10, 9, 8, 3), at(60, 4, 5, 6)})

	late := at(60+int(store.LagLifetime.Seconds()), 0, 0, 0)
	f.ok(f.s.PutLag(ctx, late))
	got(f.s.LagSamples(ctx, noon, time.Second)).is(f, []store.LagSample{at(60, 4, 5, 6), late})
	f.ok(f.s.DeletePool(ctx))
	got(f.s.LagSamples(ctx, noon, time.Second)).is(f, nil)
}
