package consumer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// checkPool refuses a stored pool that is not this worker's, before anything is created at the broker.
func (w *worker) checkPool(ctx context.Context) error {
	stored, err := w.Store.Pool(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	// A pool that exists never skips, even if the broker has forgotten where it was.
	w.Settings.StartLatest = false
	return w.agree(stored.Definition)
}

func (w *worker) definePool(ctx context.Context) error {
	stored, created, err := w.Store.Define(ctx, w.Settings.Definition())
	if err != nil {
		return err
	}
	if w.pool = stored; created {
		w.Log.Info("created the pool", "pool", w.Settings.Pool, "source", stored.Source, "shards", stored.Shards)
	}
	return w.agree(stored.Definition)
}

// agree keeps two deployments from mixing their messages.
func (w *worker) agree(stored store.Definition) error {
	differences := w.Settings.Differences(stored)
	if differences == nil {
		return nil
	}
	return refuse(fmt.Sprintf("this worker does not match pool %q: %s.\n"+
		"Use the pool's values (`weir pool show`), or another WEIR_POOL. To change the pool, let it drain, "+
		"stop its workers and run `weir pool set --from-env`",
		w.Settings.Pool, strings.Join(differences, "; ")))
}

// storeDefault records the environment's default policy, so that all workers and commands use the same.
func (w *worker) storeDefault(ctx context.Context) error {
	stored, _, err := w.Store.Rules(ctx, 0)
	if err != nil {
		return err
	}
	own := policy.Rule{Key: policy.Key{Kind: policy.Environment}, Settings: w.Settings.Default}
	own.Deleted = own.Settings.Equal(policy.Settings{})
	var rules policy.Set
	rules.Apply(append(stored, own))
	if !rules.HasDefaultLimit() {
		return refuse("WEIR_DEFAULT_LIMIT is required, such as 100/s or unlimited, unless one is stored with `weir limit set --default`")
	}
	if rule, ok := rules.Get(policy.Key{Kind: policy.Default}); ok {
		w.warnOverridden(rule.Settings)
	}
	return w.Store.EditRules(ctx, "environment", []policy.Rule{own})
}

func (w *worker) warnOverridden(stored policy.Settings) {
	own := w.Settings.Default
	if own.Limit != nil && stored.Limit != nil && own.Limit.String() != stored.Limit.String() {
		w.Log.Warn("the stored default limit wins over WEIR_DEFAULT_LIMIT", "stored", stored.Limit.String(), "environment", own.Limit.String())
	}
	if own.Concurrency != nil && stored.Concurrency != nil && *own.Concurrency != *stored.Concurrency {
		w.Log.Warn("the stored default concurrency wins over WEIR_DEFAULT_CONCURRENCY", "stored", *stored.Concurrency, "environment", *own.Concurrency)
	}
}
