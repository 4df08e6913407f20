package admin

import (
	"cmp"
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

// editTries is how often an edit is drafted, if other processes keep changing its rules meanwhile.
const editTries = 20

// Condition keeps an edit from overwriting one that its author has not seen.
type Condition struct {
	IfVersion *int64 `json:"if_version,omitempty" minimum:"0" doc:"Refuse with 409 if a rule that this would change has changed since that version, which /policy and a dry run give."`
}

// edited is the outcome of an edit, and the version of the rules that it was made from.
type edited struct {
	changes []Change
	version int64
}

// edit is editIf with no condition.
func (s *Service) edit(ctx context.Context, dryRun bool, propose draft) ([]Change, error) {
	e, err := s.editIf(ctx, Condition{}, dryRun, propose)
	return e.changes, err
}

// editIf is the one way in which rules change. It leaves out what would change nothing, refuses
// what would break the pool, and stores the rest in one transaction unless dryRun is set.
func (s *Service) editIf(ctx context.Context, c Condition, dryRun bool, propose draft) (edited, error) {
	s.editing.Lock()
	defer s.editing.Unlock()
	for try := 1; ; try++ {
		e, edits, err := s.prepare(ctx, c, propose)
		if err != nil || dryRun || len(edits) == 0 {
			return e, err
		}
		err = s.store.EditRules(ctx, Actor(ctx), edits)
		changed, outdated := errors.AsType[*store.ChangedError](err)
		switch {
		case outdated && c.IfVersion == nil && try < editTries:
			continue
		case outdated:
			return edited{}, Conflict.errorf("nothing was changed: somebody has edited %s since version %d; look at it again first",
				nameOf(changed.Key), *edits[0].ReadAt)
		case errors.Is(err, store.ErrOlderWorkers):
			return edited{}, Conflict.errorf("%v", err)
		case err != nil:
			return edited{}, fmt.Errorf("store rules: %w", err)
		}
		return e, nil
	}
}

// prepare returns what a draft would change in the rules as they are now.
func (s *Service) prepare(ctx context.Context, c Condition, propose draft) (e edited, edits []policy.Rule, err error) {
	view, err := s.view(ctx)
	if err != nil {
		return e, nil, err
	}
	err = s.withRules(ctx, func(rules *policy.Set) error {
		e = edited{changes: []Change{}, version: s.version}
		readAt := cmp.Or(c.IfVersion, new(s.version))
		if *readAt < 0 || *readAt > s.version {
			return Invalid.errorf("this pool has had no version %d: it is at %d", *readAt, s.version)
		}
		proposed, err := propose(rules, view.Now)
		if err != nil {
			return err
		}
		secrets := s.sealerFor(view)
		for _, r := range proposed {
			old, _ := rules.Get(r.Key)
			r.Settings = secrets.own.Keep(r.Key, r.Settings, old.Settings)
			if change, differs := compare(rules, r, view.Now); differs {
				r.ReadAt, r.LosesSecrets = readAt, losesSecrets(rules, r)
				edits, e.changes = append(edits, r), append(e.changes, change)
			}
		}
		return cmp.Or(checkOutcome(rules, edits, view.Now), secrets.seal(rules, edits))
	})
	return e, edits, err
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
		if r.Deleted && r.Kind == policy.Plan && r.Class == "" && !r.Temporary {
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
