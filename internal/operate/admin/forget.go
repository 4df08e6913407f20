package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// forgetPatience outlasts a request that hangs until the default time-out of a sink.
const forgetPatience = 45 * time.Second

// Forget asks to remove all that the pool has of a tenant.
type Forget struct {
	Tenant string `json:"tenant"`
	DryRun bool   `json:"dry_run,omitempty" doc:"Only count what it has."`
}

// Forgotten is what a tenant had as Forget began.
type Forgotten struct {
	Found       bool  `json:"found" doc:"Whether there was anything of the tenant's, counters and history included."`
	Rules       int   `json:"rules" doc:"Pauses and the rules of its classes included."`
	Messages    int64 `json:"messages" doc:"Those that were waiting."`
	DeadLetters int64 `json:"dead_letters"`
}

// Forget drops the messages before it deletes the rules. Without its pause or its URL, a tenant's
// backlog would be sent, perhaps to somebody else. After a failure it can be called again.
func (s *Service) Forget(ctx context.Context, req Forget) (Forgotten, error) {
	if err := message.CheckTenant(req.Tenant); err != nil {
		return Forgotten{}, Invalid.errorf("%v", err)
	}
	had, err := s.inventory(ctx, req.Tenant)
	if err != nil || req.DryRun {
		return had, err
	}
	if err := s.haveOwnerForget(ctx, req.Tenant); err != nil {
		return Forgotten{}, err
	}
	_, err = s.edit(ctx, false, func(rules *policy.Set, _ time.Time) ([]policy.Rule, error) {
		return mapped(rulesOf(rules, req.Tenant), func(r policy.Rule) policy.Rule { return policy.Rule{Key: r.Key, Deleted: true} }), nil
	})
	if err != nil {
		return Forgotten{}, err
	}
	// A worker that had yet to see the deletions would have to read all rules again.
	if _, err := s.AwaitRules(ctx, Await{}); err != nil {
		return Forgotten{}, err
	}
	found, err := s.store.ForgetTenant(ctx, req.Tenant)
	switch {
	case errors.Is(err, store.ErrInUse):
		return Forgotten{}, Conflict.errorf("tenant %q has got a new message or rule meanwhile: stop whatever sends those, and try again", req.Tenant)
	case errors.Is(err, store.ErrOlderWorkers):
		return Forgotten{}, Conflict.errorf("%v", err)
	}
	had.Found = had.Found || found
	return had, err
}

// rulesOf includes those that have expired.
func rulesOf(rules *policy.Set, tenant string) []policy.Rule {
	return slices.DeleteFunc(rules.Rules(), func(r policy.Rule) bool { return !r.IsOf(tenant) })
}

func (s *Service) inventory(ctx context.Context, tenant string) (has Forgotten, err error) {
	row, err := s.store.Tenant(ctx, tenant)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return has, err
	}
	has.Found, has.Messages = err == nil, row.Status.Backlog+row.Status.Held
	if _, has.DeadLetters, err = s.store.DeadLetters(ctx, store.DeadFilter{Tenant: tenant}, store.Page{Limit: 1}); err != nil {
		return has, err
	}
	history, err := s.store.History(ctx, tenant, DefaultLimit)
	if err != nil {
		return has, fmt.Errorf("read the history of rules: %w", err)
	}
	err = s.withRules(ctx, func(rules *policy.Set) error {
		has.Rules = len(rulesOf(rules, tenant))
		return nil
	})
	has.Found = has.Found || has.Rules > 0 || has.DeadLetters > 0 || slices.ContainsFunc(history, func(e store.Edit) bool { return e.IsOf(tenant) })
	return has, err
}

// haveOwnerForget returns once the tenant has no message, and its owner will not write of it again.
func (s *Service) haveOwnerForget(ctx context.Context, tenant string) error {
	view, err := s.view(ctx)
	if err != nil {
		return err
	}
	if older := view.OlderThan(store.Forget.Format()); len(older) > 0 {
		return Conflict.errorf("worker %s (%s) cannot forget a tenant: first upgrade or stop it", older[0].Name, older[0].Version)
	}
	if !slices.ContainsFunc(view.Workers, func(w store.WorkerRow) bool { return w.Live(view.Now) }) {
		return Unanswered.errorf("no worker is running, and only a worker can drop a tenant's messages")
	}
	for deadline := time.Now().Add(forgetPatience); time.Now().Before(deadline); {
		answer, err := s.ask(ctx, store.Order{Kind: store.Forget, Tenant: tenant}, 0)
		if err != nil || answer.Count == 0 {
			return err
		}
	}
	return Unanswered.errorf("after %s, tenant %q still has messages, so its rules were kept: "+
		"stop publishing for it, or give a large backlog or a slow request more time, and try again", forgetPatience, tenant)
}
