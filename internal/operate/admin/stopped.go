package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// What is in this file needs a stopped pool, so no worker's API can serve it.

// Stopped returns the pool's definition, or says why the pool cannot be changed now.
func (s *Service) Stopped(ctx context.Context) (store.Pool, error) {
	pool, err := s.store.Pool(ctx)
	if err != nil {
		return store.Pool{}, explainPool(err)
	}
	view, err := s.view(ctx)
	if err != nil {
		return store.Pool{}, err
	}
	var live []string
	for _, w := range view.Workers {
		if w.Live(view.Now) {
			live = append(live, w.Name)
		}
	}
	if len(live) > 0 {
		return store.Pool{}, Conflict.errorf("%v (%s): %s", store.ErrRunning, strings.Join(live, ", "), howToStop)
	}
	return pool, nil
}

const (
	howToStop  = "stop them all and try again; one that crashed counts until WEIR_LEASE_TTL has passed"
	howToDrain = "stop the producers, run the workers with their old settings until `weir pool` shows no backlog and no lag " +
		"(or purge the tenants in `weir tenant list --waiting`) and 20 s more, stop them and try again"
)

// Redefine replaces the definition of a stopped and drained pool. Unread inbox records are
// invisible to the store, and a new shard count would strand them: inbox is checked for those,
// unless it is nil.
func (s *Service) Redefine(ctx context.Context, d store.Definition, inbox broker.Inbox) error {
	if inbox != nil {
		if err := s.checkInboxRead(ctx, inbox); err != nil {
			return err
		}
	}
	return explainPool(s.store.Redefine(ctx, d))
}

func (s *Service) checkInboxRead(ctx context.Context, inbox broker.Inbox) error {
	view, err := s.view(ctx)
	if err != nil {
		return err
	}
	for shard, row := range view.Shards {
		unread, _, err := inbox.Unread(ctx, shard, broker.Position{Log: row.InboxLog, Offset: row.InboxOffset})
		if err != nil {
			return fmt.Errorf("check the inbox of shard %d: %w", shard, err)
		}
		if unread > 0 {
			return Conflict.errorf("the inbox of shard %d has unread messages: %s", shard, howToDrain)
		}
	}
	return nil
}

// Rewind makes a stopped pool read its source again from since; the zero time is the earliest.
func (s *Service) Rewind(ctx context.Context, b broker.Broker, since time.Time) error {
	// The generation first: under the old one, shards would drop what is read again as repeats.
	// A new generation without a rewind only lets a few true repeats through.
	if err := s.store.NextGeneration(ctx); err != nil {
		return explainPool(err)
	}
	if err := b.Rewind(ctx, since); err != nil {
		return fmt.Errorf("rewind the source (nothing is lost; try again): %w", err)
	}
	return nil
}

// Deletable is Stopped, but also accepts a pool that has rules and has never had a worker.
// Its definition is zero.
func (s *Service) Deletable(ctx context.Context) (store.Pool, error) {
	pool, err := s.Stopped(ctx)
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Cause != NotFound {
		return pool, err
	}
	return store.Pool{}, s.withRules(ctx, func(rules *policy.Set) error {
		if len(rules.Rules()) == 0 {
			return err
		}
		return nil
	})
}

// DeletePool removes all that Weir keeps for a stopped pool, waiting messages included.
// If b is nil, what is in the broker stays.
func (s *Service) DeletePool(ctx context.Context, b broker.Broker) error {
	if _, err := s.Deletable(ctx); err != nil {
		return err
	}
	// The broker first: while the pool's row remains, the deletion can be tried again.
	if b != nil {
		if err := b.Delete(ctx); err != nil {
			return fmt.Errorf("delete the pool's inbox and delay log: %w", err)
		}
	}
	if err := s.store.DeletePool(ctx); err != nil {
		return explainPool(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetRules()
	return nil
}

func explainPool(err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound):
		return NotFound.errorf("no worker has run in this pool yet: check WEIR_POOL; the first worker creates the pool from its environment")
	case errors.Is(err, store.ErrRunning):
		return Conflict.errorf("%v: %s", store.ErrRunning, howToStop)
	case errors.Is(err, store.ErrBacklog):
		return Conflict.errorf("%v: %s", store.ErrBacklog, howToDrain)
	}
	return err
}
