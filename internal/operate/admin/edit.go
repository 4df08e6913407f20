package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// A draft returns the rules to store and to delete, each key at most once.
type draft func(rules *policy.Set, now time.Time) ([]policy.Rule, error)

// edit is the one way in which rules change. It leaves out what would change nothing, refuses
// what would break the pool, and stores the rest in one transaction unless dryRun is set.
func (s *Service) edit(ctx context.Context, dryRun bool, propose draft) ([]Change, error) {
	s.editing.Lock()
	defer s.editing.Unlock()
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	var edits []policy.Rule
	changes := []Change{}
	err = s.withRules(ctx, func(rules *policy.Set) error {
		proposed, err := propose(rules, view.Now)
		if err != nil {
			return err
		}
		for _, r := range proposed {
			if change, differs := compare(rules, r, view.Now); differs {
				edits, changes = append(edits, r), append(changes, change)
			}
		}
		return checkOutcome(rules, edits, view.Now)
	})
	if err != nil {
		return nil, err
	}
	if !dryRun && len(edits) > 0 {
		if err := s.store.EditRules(ctx, Actor(ctx), edits); errors.Is(err, store.ErrOlderWorkers) {
			return nil, Conflict.errorf("%v", err)
		} else if err != nil {
			return nil, fmt.Errorf("store rules: %w", err)
		}
	}
	return changes, nil
}

func compare(rules *policy.Set, r policy.Rule, now time.Time) (c Change, differs bool) {
	old, exists := current(rules, r.Key, now)
	switch {
	case r.Deleted:
		return newChange(r.Key, &old.Settings, nil, time.Time{}), exists
	case !exists:
		return newChange(r.Key, nil, &r.Settings, r.ExpiresAt), true
	}
	same := old.Settings.Equal(r.Settings) && old.ExpiresAt.Equal(r.ExpiresAt)
	return newChange(r.Key, &old.Settings, &r.Settings, r.ExpiresAt), !same
}

// checkOutcome tries the edits on rules, and takes them back.
func checkOutcome(rules *policy.Set, edits []policy.Rule, now time.Time) error {
	undo := mapped(edits, func(r policy.Rule) policy.Rule {
		old, exists := rules.Get(r.Key)
		old.Key, old.Deleted = r.Key, !exists
		return old
	})
	hadDefault := rules.HasDefaultLimit()
	rules.Apply(edits)
	defer rules.Apply(undo)

	if err := checkDeletedPlans(rules, edits, now); err != nil {
		return err
	}
	if hadDefault && !rules.HasDefaultLimit() {
		return Conflict.errorf("that would leave tenants with no default limit: keep one (it may be \"unlimited\"), or start the workers with WEIR_DEFAULT_LIMIT")
	}
	return nil
}

func checkDeletedPlans(rules *policy.Set, edits []policy.Rule, now time.Time) error {
	deleted := map[string]bool{}
	for _, r := range edits {
		if r.Deleted && r.Kind == policy.Plan && !r.Temporary {
			deleted[r.Name] = true
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	users := slices.DeleteFunc(rules.Rules(), func(r policy.Rule) bool {
		return r.Settings.Plan == nil || !deleted[*r.Settings.Plan] || expired(r, now)
	})
	if len(users) == 0 {
		return nil
	}
	who := nameOf(users[0].Key).String()
	if len(users) > 1 {
		who += fmt.Sprintf(" and %d more", len(users)-1)
	}
	return Conflict.errorf("plan %q is in use by %s: give them another plan first, or none (--unset plan)", *users[0].Settings.Plan, who)
}

// checkRule says why an operator cannot store r. planExists speaks of lasting plans.
func checkRule(r policy.Rule, planExists func(name string) bool) error {
	switch r.Kind {
	case policy.Environment:
		return Invalid.errorf("the environment's rule is set by the workers: set the default, which wins over it")
	case policy.Pause, policy.PausePattern:
		return Invalid.errorf("a pause is not edited as a rule: use pause and resume")
	}
	if err := r.Check(); err != nil {
		return Invalid.errorf("%v", err)
	}
	if plan := r.Settings.Plan; plan != nil && !planExists(*plan) {
		return Invalid.errorf("there is no plan %q: `weir plan set` creates one", *plan)
	}
	return nil
}

func hasPlan(rules *policy.Set, name string) bool {
	_, ok := rules.Get(policy.Key{Kind: policy.Plan, Name: name})
	return ok
}
