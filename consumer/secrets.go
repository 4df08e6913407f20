package consumer

import (
	"context"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
)

// unsealed is the engine's store. It decrypts the secrets of rules, and tells the pool which keys the worker has.
type unsealed struct {
	store.Worker
	keys func() seal.Keys
}

func (w *Worker) unsealed() unsealed {
	if keys := w.parts.Settings.SecretsKeys; keys != nil {
		return unsealed{w.parts.Store, keys}
	}
	return unsealed{w.parts.Store, seal.None}
}

// Rules fails rather than let a request go unsigned, or without its credentials.
func (u unsealed) Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error) {
	rules, version, err := u.Worker.Rules(ctx, after)
	if err == nil {
		err = u.keys().OpenAll(rules, time.Now())
	}
	return rules, version, err
}

func (u unsealed) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	keyed := *c
	keyed.Status.Keys = u.keys().IDs()
	return u.Worker.Commit(ctx, &keyed)
}

// checkKeys refuses a worker that cannot decrypt the pool's rules.
func (w *Worker) checkKeys(ctx context.Context) error {
	rules, _, err := w.parts.Store.Rules(ctx, 0)
	if err != nil {
		return err
	}
	if err := w.unsealed().keys().OpenAll(rules, time.Now()); err != nil {
		return refuse(err.Error())
	}
	return nil
}
