package storetest

import (
	"time"

	"github.com/weir/weir/internal/store"
)

func reason(d store.DeadLetter) string { return d.Reason }

func (f *fixture) wantDead(filter store.DeadFilter, reasons ...string) []store.DeadLetter {
	f.Helper()
	dead, total, err := f.s.DeadLetters(f.Context(), filter, firstPage)
	got(each(dead, reason), err).is(f, reasons)
	same(f, total, int64(len(reasons)))
	return dead
}

// bury stores dead letters a minute apart from noon, of tenants a and b in turn. Each one's message is its reason.
func (f *fixture) bury(reasons ...string) {
	var c store.ShardCommit
	for i, r := range reasons {
		c.Dead = append(c.Dead, store.DeadLetter{
			ID: 7, Replaying: true, // both ignored
			Tenant: string(rune('a' + i%2)), At: noon.Add(time.Duration(i) * time.Minute), Reason: r, Attempts: i + 1, Message: []byte(r),
		})
	}
	f.join(0).Commit(store.Commit{Shards: []store.ShardCommit{c}, Leave: true})
}

func deadLetters(f *fixture) {
	ctx := f.Context()
	f.bury("HTTP 400", foreign, "Ошибка 100%", "")
	all := f.wantDead(store.DeadFilter{}, "", "Ошибка 100%", foreign, "HTTP 400")
	want := store.DeadLetter{ID: all[2].ID, Tenant: "b", At: noon.Add(time.Minute), Reason: foreign, Attempts: 2}
	same(f, all[2], want)
	want.Message = []byte(foreign)
	got(f.s.DeadLetter(ctx, want.ID)).is(f, want)

	f.wantDead(store.DeadFilter{Tenant: "a"}, "Ошибка 100%", "HTTP 400")
	f.wantDead(store.DeadFilter{Tenant: "a", Reason: "http"}, "HTTP 400")
	f.wantDead(store.DeadFilter{Reason: "оШИБ"}, "Ошибка 100%")
	f.wantDead(store.DeadFilter{Reason: "%"}, "Ошибка 100%")
	f.wantDead(store.DeadFilter{Reason: "\x00"}, foreign)
	f.wantDead(store.DeadFilter{From: all[2].At, To: all[1].At}, foreign)
	f.wantDead(store.DeadFilter{IDs: []int64{all[3].ID, want.ID, -1}}, foreign, "HTTP 400")
	f.wantDead(store.DeadFilter{IDs: []int64{}})
	f.wantDead(store.DeadFilter{Replaying: true})
	page, total, err := f.s.DeadLetters(ctx, store.DeadFilter{}, store.Page{Offset: 1, Limit: 2})
	got(page, err).is(f, all[1:3])
	same(f, total, 4)

	got(f.s.DeleteDeadLetters(ctx, store.DeadFilter{Tenant: "b"})).is(f, 2)
	f.wantDead(store.DeadFilter{}, "Ошибка 100%", "HTTP 400")
	f.fails(got(f.s.DeadLetter(ctx, want.ID)).err, store.ErrNotFound)
}

func replays(f *fixture) {
	ctx := f.Context()
	wantQueued := func(maxBytes int, want ...string) []store.Replay {
		f.Helper()
		queued := got(f.s.Replays(ctx, maxBytes)).must(f)
		same(f, each(queued, func(r store.Replay) string { return string(r.Message) }), want)
		return queued
	}
	f.bury("a1", "b1", "a2", "b2")
	wantQueued(100)
	before := f.view()
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{Tenant: "b"})).is(f, 2)
	same(f, f.view().Version > before.Version, true)
	same(f, f.wantDead(store.DeadFilter{Replaying: true}, "b2", "b1")[0].Replaying, true)
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{})).is(f, 2)
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{})).is(f, 0)
	got(f.s.DeleteDeadLetters(ctx, store.DeadFilter{})).is(f, 0)

	wantQueued(0, "b1")
	wantQueued(4, "b1", "b2")
	queued := wantQueued(100, "b1", "b2", "a1", "a2")
	same(f, queued[0].At.Before(before.Now), false)
	f.ok(f.s.FinishReplays(ctx, queued[2].Serial))
	same(f, wantQueued(100, "a2"), queued[3:])
	f.ok(f.s.FinishReplays(ctx, queued[3].Serial))
	f.wantDead(store.DeadFilter{})

	f.bury("later")
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{})).is(f, 1)
	same(f, wantQueued(100, "later")[0].Serial > queued[3].Serial, true)
}

func pruneDeadLetters(f *fixture) {
	ctx := f.Context()
	f.bury("old", "queued")
	w := f.join(0)
	w.Store(noon, store.ShardCommit{Dead: []store.DeadLetter{{Tenant: "a", At: f.view().Now, Reason: "new"}}})
	got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{Reason: "queued"})).is(f, 1)
	f.ok(f.s.Prune(ctx, store.Retention{Minutes: time.Hour}))
	f.wantDead(store.DeadFilter{}, "new", "queued", "old")
	f.ok(f.s.Prune(ctx, store.Retention{DeadLetters: time.Hour}))
	f.wantDead(store.DeadFilter{}, "new", "queued")
}
