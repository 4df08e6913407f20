package storetest

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// Builds opens a pool that was never used. Its result gives that pool as a build with those formats sees it.
type Builds func(*testing.T) func(store.Formats) store.Store

// madeUp are a format 2 that a weight of 2 needs, and a format 3 that no rule does.
var madeUp = store.Formats{
	{Adds: "a weight of 2", NeededBy: func(r policy.Rule) bool { return r.Settings.Weight != nil && *r.Settings.Weight == 2 }},
	{Adds: "packed records"},
}

func weighing(weight int) policy.Rule {
	return policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: "acme"}, Settings: policy.Settings{Weight: &weight}}
}

// mixed is one pool, as the builds that read up to formats 1, 2 and 3 see it.
type mixed struct{ one, two, three *fixture }

func openMixed(t *testing.T, open Builds) mixed {
	as := open(t)
	return mixed{&fixture{t, as(nil)}, &fixture{t, as(madeUp[:1])}, &fixture{t, as(madeUp)}}
}

func runFormats(t *testing.T, open Builds) {
	for name, test := range map[string]func(mixed){
		"NewerWorkersAloneRaiseNothing": newerWorkersAloneRaiseNothing,
		"RuleWaitsForOlderWorkers":      ruleWaitsForOlderWorkers,
		"CommitWaitsForOlderWorkers":    commitWaitsForOlderWorkers,
		"OlderBuildIsRefused":           olderBuildIsRefused,
		"LapsedOlderWorker":             lapsedOlderWorker,
		"RaisingRacesJoining":           raisingRacesJoining,
		"OrdersThatOlderWorkersLack":    ordersThatOlderWorkersLack,
	} {
		t.Run(name, func(t *testing.T) { test(openMixed(t, open)) })
	}
}

func (f *fixture) wantFormats(pool int, workers ...int) {
	f.Helper()
	v := f.view()
	same(f, v.Format, pool)
	same(f, each(v.Workers, func(w store.WorkerRow) int { return w.Format }), workers)
}

func (f *fixture) tryEdit(rules ...policy.Rule) error { return f.s.EditRules(f.Context(), "", rules) }

func (f *fixture) tryJoin() error {
	_, _, err := f.s.Join(f.Context(), store.Pool{Definition: Definition}, store.WorkerInfo{TTL: time.Hour})
	return err
}

func (f *fixture) failsSaying(err, want error, texts ...string) {
	f.Helper()
	f.fails(err, want)
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			f.Errorf("%q does not say %q", err, text)
		}
	}
}

// A rollback stays possible until something needs the newer format.
func newerWorkersAloneRaiseNothing(p mixed) {
	p.two.join(0).Store(noon, everything())
	removal := weighing(2)
	removal.Deleted = true
	p.two.edit(weighing(1))
	p.two.edit(removal)
	p.two.refuses("an outdated edit", p.two.tryEdit(readAt(0, weighing(2))))
	p.one.join()
	p.one.edit(weighing(3))
	p.one.wantFormats(1, 2, 1)
}

func ordersThatOlderWorkersLack(p mixed) {
	f, ctx := p.two, p.two.Context()
	p.one.join()
	w := f.join(0)
	placed := []store.Order{{Kind: store.Skip, Tenant: "a"}, {Kind: store.Purge, Tenant: "a"}, {Kind: store.Wake, Tenant: "b"}, {Kind: store.Reset, Tenant: "b"}}
	for i, o := range placed {
		placed[i].ID = got(f.s.PlaceOrder(ctx, o)).must(f)
	}
	got(f.s.Orders(ctx)).is(f, placed)
	got(p.one.s.Orders(ctx)).is(f, placed[1:2])
	f.fails(got(f.s.Answer(ctx, placed[0].ID)).err, store.ErrNotFound)
	f.wantFormats(1, 1, 2)

	answers := []store.Answer{{Order: placed[0].ID, Count: 1}, {Order: placed[2].ID}, {Order: placed[0].ID}, {Order: placed[3].ID}}
	w.Store(noon, store.ShardCommit{Answers: answers})
	got(f.s.Answer(ctx, placed[0].ID)).is(f, answers[0])
	got(f.s.Answer(ctx, placed[2].ID)).is(f, answers[1])
	got(f.s.Orders(ctx)).is(f, placed[1:2])
}

func ruleWaitsForOlderWorkers(p mixed) {
	older, _ := p.one.join(), p.three.join()
	p.three.failsSaying(p.three.tryEdit(tenantRule("other", 1), weighing(2)), store.ErrOlderWorkers, "format 2 (a weight of 2)", "worker (v1)")
	p.three.wantRules(0)
	p.three.wantFormats(1, 1, 3)
	same(p.three, len(p.three.view().OlderThan(2)), 1)

	older.leave()
	p.three.edit(weighing(2))
	p.three.wantRules(0, weighing(2))
	p.two.join()
	p.two.edit(weighing(1))
	p.one.wantFormats(2, 3, 2)
}

func commitWaitsForOlderWorkers(p mixed) {
	one, two, three := p.one.join(), p.two.join(), p.three.join()
	wantRaised := func(w *Session, asked, want int) {
		p.one.Helper()
		same(p.one, w.Commit(store.Commit{RaiseFormat: asked}).Format, want)
	}
	wantRaised(two, 2, 1)
	same(p.one, two.Commit(store.Commit{Evict: []store.Eviction{{Worker: one.ID}}}).Format, 1)
	wantRaised(two, 2, 2)
	wantRaised(two, 3, 2)
	wantRaised(three, 3, 2)
	two.leave()
	wantRaised(three, 3, 3)
	wantRaised(three, 2, 3)
	p.two.fails(p.two.tryJoin(), store.ErrNewerPool)
	p.two.fails(p.two.tryEdit(weighing(2)), store.ErrNewerPool)
}

func olderBuildIsRefused(p mixed) {
	f, ctx := p.one, p.one.Context()
	p.two.edit(weighing(2)) // before any worker has run
	_, _, err := f.s.Define(ctx, Definition)
	f.fails(err, store.ErrNewerPool)
	f.fails(got(f.s.Pool(ctx)).err, store.ErrNotFound)
	p.two.join().leave()

	for _, err := range []error{
		f.tryJoin(), f.tryEdit(weighing(1)), f.s.Redefine(ctx, Definition), f.s.NextGeneration(ctx),
		got(f.s.PlaceOrder(ctx, store.Order{Kind: store.Purge, Tenant: "acme"})).err,
		got(f.s.ReplayDeadLetters(ctx, store.DeadFilter{})).err, got(f.s.DeleteDeadLetters(ctx, store.DeadFilter{})).err,
	} {
		f.failsSaying(err, store.ErrNewerPool, "uses format 2", "up to format 1", "upgrade this worker")
	}
	f.wantRules(0, weighing(2))
	f.wantFormats(2)

	f.ok(f.s.DeletePool(ctx))
	f.join()
	f.wantFormats(1, 1)
}

// A lapsed worker may only be frozen, so its session must have ended before the format rises.
func lapsedOlderWorker(p mixed) {
	frozen, live := p.one.lapsed(), p.two.join()
	p.two.fails(p.two.tryEdit(weighing(2)), store.ErrOlderWorkers)
	same(p.two, live.Commit(store.Commit{RaiseFormat: 2}).Format, 1)
	live.leave()
	p.two.edit(weighing(2))
	p.one.fails(frozen.try(store.Commit{}), store.ErrFenced)
	p.one.fails(p.one.tryJoin(), store.ErrNewerPool)
}

func raisingRacesJoining(p mixed) {
	f := p.two
	for round := range 20 {
		newer := f.join()
		raise := func() error { return f.tryEdit(weighing(2)) }
		if round%2 == 0 {
			raise = func() error { return newer.try(store.Commit{RaiseFormat: 2}) }
		}
		var (
			racing         sync.WaitGroup
			raised, joined error
		)
		racing.Go(func() { raised = raise() })
		racing.Go(func() { joined = p.one.tryJoin() })
		racing.Wait()
		if raised != nil && !errors.Is(raised, store.ErrOlderWorkers) {
			f.Fatal(raised)
		}
		if joined == nil {
			f.wantFormats(1, 2, 1)
			f.wantRules(0)
		} else {
			f.fails(joined, store.ErrNewerPool)
			f.wantFormats(2, 2)
		}
		newer.Commit(store.Commit{Evict: []store.Eviction{{Worker: f.view().Workers[len(f.view().Workers)-1].ID}}, Leave: true})
		f.ok(f.s.DeletePool(f.Context()))
	}
}
