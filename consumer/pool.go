package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// checkPool refuses a stored pool that is not this worker's, before anything is created at the broker.
func (w *Worker) checkPool(ctx context.Context) error {
	view, err := w.parts.Store.View(ctx)
	if err := cmp.Or(err, store.Known().CheckPool(view.Format)); err != nil {
		return err
	}
	stored, err := w.parts.Store.Pool(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	// A pool that exists never skips, even if the broker has forgotten where it was.
	w.parts.Settings.StartLatest = false
	return w.agree(stored.Definition)
}

func (w *Worker) definePool(ctx context.Context) error {
	stored, created, err := w.parts.Store.Define(ctx, w.parts.Settings.Definition())
	if err != nil {
		return err
	}
	if w.pool = stored; created {
		w.parts.Log.Info("created the pool", "pool", w.parts.Settings.Pool, "source", stored.Source, "shards", stored.Shards)
	}
	return w.agree(stored.Definition)
}

// agree keeps two deployments from mixing their messages.
func (w *Worker) agree(stored store.Definition) error {
	differences := w.parts.Settings.Differences(stored)
	if differences == nil {
		return nil
	}
	return refuse(fmt.Sprintf("this worker does not match pool %q: %s.\n"+
		"Use the pool's values (`weir pool show`), or another WEIR_POOL. To change the pool, let it drain, "+
		"stop its workers and run `weir pool set --from-env`",
		w.parts.Settings.Pool, strings.Join(differences, "; ")))
}

// ownDefault is the worker's default policy, as a rule.
func (w *Worker) ownDefault() policy.Rule {
	own := w.parts.Settings.Default
	return policy.Rule{Key: policy.Key{Kind: policy.Environment}, Settings: own, Deleted: own.Equal(policy.Settings{})}
}

func (w *Worker) readRules(ctx context.Context) (*policy.Set, error) {
	stored, _, err := w.parts.Store.Rules(ctx, 0)
	rules := new(policy.Set)
	rules.Apply(stored)
	return rules, err
}

// checkDefault refuses a worker that would leave tenants with no limit.
func (w *Worker) checkDefault(ctx context.Context) error {
	rules, err := w.readRules(ctx)
	if err != nil {
		return err
	}
	if rules.Apply([]policy.Rule{w.ownDefault()}); !rules.HasDefaultLimit() {
		return refuse("WEIR_DEFAULT_LIMIT is required, such as 100/s or unlimited, unless one is stored with `weir limit set --default`")
	}
	if rule, ok := rules.Get(policy.Key{Kind: policy.Default}); ok {
		w.warnOverridden(rule.Settings)
	}
	return w.checkReaders(ctx)
}

// checkReaders refuses a worker whose default the running ones could not read. The store would
// refuse it too, but only after the worker had joined.
func (w *Worker) checkReaders(ctx context.Context) error {
	view, err := w.parts.Store.View(ctx)
	needed := store.Known().Needed([]policy.Rule{w.ownDefault()})
	if older := view.OlderThan(needed); len(older) > 0 {
		return refuse(fmt.Sprint("this worker's default policy cannot be stored: ", store.Known().OlderWorkers(needed, older)))
	}
	return err
}

// storeDefault makes the worker's default the pool's, so that all workers and commands use the same.
// That waits until the worker has joined: one that cannot start must leave a live pool alone. It
// happens once, or an old worker that lost its leases would undo a newer one's default.
func (w *Worker) storeDefault(ctx context.Context) error {
	if w.defaultStored {
		return nil
	}
	rules, err := w.readRules(ctx)
	own := w.ownDefault()
	if err == nil {
		err = w.parts.Store.EditRules(ctx, "environment of "+processName(), []policy.Rule{own})
	}
	if err != nil {
		return fmt.Errorf("store the default limit: %w", err)
	}
	w.defaultStored = true
	if old, ok := rules.Get(own.Key); ok && !old.Settings.Equal(own.Settings) {
		w.parts.Log.Warn("changed the default for all workers of the pool", "from", describeDefault(old.Settings), "to", describeDefault(own.Settings))
	}
	return nil
}

func describeDefault(s policy.Settings) string {
	var parts []string
	if s.Limit != nil {
		parts = append(parts, "limit "+s.Limit.String())
	}
	if s.Concurrency != nil {
		parts = append(parts, fmt.Sprint("concurrency ", *s.Concurrency))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (w *Worker) warnOverridden(stored policy.Settings) {
	own := w.parts.Settings.Default
	if own.Limit != nil && stored.Limit != nil && own.Limit.String() != stored.Limit.String() {
		w.parts.Log.Warn("the stored default limit wins over WEIR_DEFAULT_LIMIT", "stored", stored.Limit.String(), "environment", own.Limit.String())
	}
	if own.Concurrency != nil && stored.Concurrency != nil && *own.Concurrency != *stored.Concurrency {
		w.parts.Log.Warn("the stored default concurrency wins over WEIR_DEFAULT_CONCURRENCY", "stored", *stored.Concurrency, "environment", *own.Concurrency)
	}
}
