package storetest

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

func tenantRule(name string, weight int) policy.Rule {
	return policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: name}, Settings: policy.Settings{Weight: &weight}}
}

func deletion(r policy.Rule) policy.Rule { return policy.Rule{Key: r.Key, Deleted: true} }

func (f *fixture) edit(rules ...policy.Rule) {
	f.Helper()
	f.ok(f.s.EditRules(f.Context(), foreign, rules))
}

func (f *fixture) wantRules(after int64, want ...policy.Rule) (version int64) {
	f.Helper()
	rules, version, err := f.s.Rules(f.Context(), after)
	got(rules, err).is(f, want)
	same(f, version, f.view().Version)
	return version
}

func rules(f *fixture) {
	limits := got(throttle.Parse("20/s + 10000/day fixed")).must(f)
	base := policy.Rule{Key: policy.Key{Kind: policy.Default}, Settings: policy.Settings{Limit: &limits, Secrets: []string{"s\x00"}}}
	pause := policy.Rule{Key: policy.Key{Kind: policy.Pause}}
	acme, boost := tenantRule("acme", 1), tenantRule("acme", 9)
	boost.Temporary, boost.ExpiresAt, boost.Settings.Limit = true, forever, new(throttle.Limits)
	f.edit(tenantRule("acme", 5), boost, base, pause, acme)
	v1 := f.wantRules(0, base, pause, acme, boost)
	same(f, v1 > 0, true)

	f.edit()
	f.edit(base, pause, acme, boost, deletion(tenantRule("unknown", 1)))
	same(f, f.wantRules(v1), v1)

	boost.ExpiresAt = forever.Add(-time.Hour)
	f.edit(base, deletion(acme), boost)
	v2 := f.wantRules(v1, deletion(acme), boost)
	f.wantRules(0, base, pause, boost)
	f.edit(deletion(acme))
	same(f, f.wantRules(v2), v2)
	f.edit(acme)
	f.wantRules(v2, acme)
}

func history(f *fixture) {
	start := f.view().Now
	secret, other := tenantRule("acme", 1), tenantRule("other", 2)
	other.Temporary, other.ExpiresAt = true, forever
	secret.Settings.Secrets = []string{"one", "two"}
	f.edit(secret, other)
	secret.Settings.Secrets[0] = "rotated"
	f.edit(secret, other)
	f.edit(deletion(secret))

	read := func(name string, limit int) []store.Edit {
		return each(got(f.s.History(f.Context(), name, limit)).must(f), func(e store.Edit) store.Edit {
			same(f, e.At.Before(start), false)
			e.ID, e.At = 0, time.Time{}
			return e
		})
	}
	blanked := &policy.Settings{Weight: secret.Settings.Weight, Secrets: []string{"", ""}}
	want := []store.Edit{
		{By: foreign, Key: secret.Key, Before: blanked},
		{By: foreign, Key: secret.Key, Before: blanked, After: blanked},
		{By: foreign, Key: other.Key, After: &other.Settings, ExpiresAt: forever},
		{By: foreign, Key: secret.Key, After: blanked},
	}
	same(f, read("", 10), want)
	same(f, read("", 2), want[:2])
	same(f, read("other", 10), want[2:3])
}

func undoable(f *fixture) {
	a, b := tenantRule("a", 1), tenantRule("b", 1)
	a.Settings.Secrets = []string{"one"}
	b.Settings.Secrets, b.Temporary, b.ExpiresAt = []string{"two"}, true, forever
	f.edit(a, b)
	losing := deletion(a)
	losing.LosesSecrets = true
	f.edit(losing, deletion(b))

	id := f.view().Version
	history := got(f.s.History(f.Context(), "", 3)).must(f)
	same(f, each(history, func(e store.Edit) int64 { return e.ID }), []int64{id, id, id - 1})
	got(f.s.Undoable(f.Context(), id)).is(f, []store.Undoable{
		{Edit: history[1], BeforeWhole: &a.Settings}, {Edit: history[0], BeforeExpiresAt: forever},
	})
	got(f.s.Undoable(f.Context(), id+1)).is(f, nil)
}

// racingEdits shows that a reader who follows the versions misses no edit.
func racingEdits(f *fixture) {
	const edits = 40
	var group errgroup.Group
	for i := range edits {
		group.Go(func() error { return f.s.EditRules(f.Context(), "", []policy.Rule{tenantRule(fmt.Sprint(i), 1)}) })
	}
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()
	var seen, version int64
	for last := false; !last; {
		last = len(done) > 0
		changed, next, err := f.s.Rules(f.Context(), version)
		f.ok(err)
		seen, version = seen+int64(len(changed)), next
	}
	f.ok(<-done)
	same(f, seen, edits)
}

func readAt(version int64, r policy.Rule) policy.Rule {
	r.ReadAt = &version
	return r
}

func outdatedEdits(f *fixture) {
	refused := func(rules ...policy.Rule) {
		f.Helper()
		changed, ok := errors.AsType[*store.ChangedError](f.tryEdit(rules...))
		same(f, ok && changed.Name == "a", true)
	}
	f.edit(readAt(0, tenantRule("a", 1)))
	v1 := f.view().Version
	refused(readAt(0, tenantRule("b", 1)), readAt(0, tenantRule("a", 2)))
	same(f, f.wantRules(0, tenantRule("a", 1)), v1)

	f.edit(readAt(0, tenantRule("b", 1)))
	f.edit(readAt(v1, deletion(tenantRule("a", 1))))
	refused(readAt(v1, tenantRule("a", 3)))

	// Of those who read the same version, one wins.
	var group sync.WaitGroup
	var won atomic.Int64
	read := f.view().Version
	for i := range 8 {
		group.Go(func() {
			if f.tryEdit(readAt(read, tenantRule("a", i+1))) == nil {
				won.Add(1)
			}
		})
	}
	group.Wait()
	same(f, won.Load(), 1)
}

func orders(f *fixture) {
	ctx := f.Context()
	placed := []store.Order{{Kind: store.Peek, Tenant: "a", Count: 5}, {Kind: store.Purge, Tenant: "b"}, {Kind: store.Purge, Tenant: "c"}}
	for i, o := range placed {
		before := f.view().Version
		placed[i].ID = got(f.s.PlaceOrder(ctx, o)).must(f)
		same(f, f.view().Version > before, true)
	}
	f.ok(f.s.Prune(ctx, store.Retention{}))
	got(f.s.Orders(ctx)).is(f, placed)
	f.fails(got(f.s.Answer(ctx, placed[0].ID)).err, store.ErrNotFound)

	f.ok(f.s.WithdrawOrder(ctx, placed[1].ID))
	answer := store.Answer{Order: placed[0].ID, Count: 2, Messages: []byte(foreign)}
	f.join(0).Store(noon, store.ShardCommit{Answers: []store.Answer{answer, {Order: placed[0].ID}, {Order: placed[1].ID}}})
	got(f.s.Answer(ctx, placed[0].ID)).is(f, answer)
	got(f.s.Orders(ctx)).is(f, placed[2:])
	for _, o := range placed[:2] {
		f.ok(f.s.WithdrawOrder(ctx, o.ID))
		f.fails(got(f.s.Answer(ctx, o.ID)).err, store.ErrNotFound)
	}
}
