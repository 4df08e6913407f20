package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// Undo asks to put rules back as they were before an edit.
type Undo struct {
	ID     int64 `json:"id,omitempty" minimum:"0" doc:"From the history. Unless given, the latest edit that is neither a pause nor a worker's default."`
	DryRun bool  `json:"dry_run,omitempty" doc:"Only return the changes."`
}

// Undone is the outcome of Undo.
type Undone struct {
	ID      int64     `json:"id" doc:"That of the edit that was taken back."`
	At      time.Time `json:"at"`
	By      string    `json:"by"`
	DryRun  bool      `json:"dry_run"`
	Changes []Change  `json:"changes"`
}

func (s *Service) Undo(ctx context.Context, req Undo) (result Undone, err error) {
	if req.ID == 0 {
		if req.ID, err = s.latestEdit(ctx); err != nil {
			return Undone{}, err
		}
	}
	changes, err := s.store.Undoable(ctx, req.ID)
	switch {
	case err != nil:
		return Undone{}, fmt.Errorf("read the history of rules: %w", err)
	case len(changes) == 0:
		return Undone{}, NotFound.errorf("there is no edit %d from the last %d days", req.ID, store.UndoWithin/(24*time.Hour))
	}
	result = Undone{ID: req.ID, At: changes[0].At.UTC(), By: changes[0].By, DryRun: req.DryRun}
	result.Changes, err = s.edit(ctx, req.DryRun, func(rules *policy.Set, now time.Time) ([]policy.Rule, error) {
		return takeBack(changes, rules, now)
	})
	return result, err
}

// latestEdit passes over pauses, so that taking back a limit never sets messages off.
func (s *Service) latestEdit(ctx context.Context) (int64, error) {
	history, err := s.store.History(ctx, "", MaxLimit)
	if err != nil {
		return 0, fmt.Errorf("read the history of rules: %w", err)
	}
	switch i := slices.IndexFunc(history, func(e store.Edit) bool { return e.Kind != policy.Environment && !e.Kind.IsPause() }); {
	case i < 0:
		return 0, NotFound.errorf("there is no edit to undo")
	case history[i].ID == 0:
		return 0, Conflict.errorf("the latest edit was recorded by the first release, or before `weir migrate`, and so cannot be undone")
	default:
		return history[i].ID, nil
	}
}

// takeBack returns the rules as they were before the changes. Each must still be as those left it.
func takeBack(changes []store.Undoable, rules *policy.Set, now time.Time) ([]policy.Rule, error) {
	former, plans := make([]policy.Rule, len(changes)), map[string]bool{}
	var problems rowErrors
	for i, c := range changes {
		stored, exists := current(rules, c.Key, now)
		left := c.After != nil && !expired(policy.Rule{Key: c.Key, ExpiresAt: c.ExpiresAt}, now)
		if exists != left || exists && (!stored.Settings.Redacted().Equal(c.After.Redacted()) || !stored.ExpiresAt.Equal(c.ExpiresAt)) {
			problems.addf("%s has been edited since: undo that first", nameOf(c.Key))
		}
		if former[i] = formerRule(c, stored.Settings, now); c.Kind == policy.Plan && c.Class == "" && !c.Temporary {
			plans[c.Name] = !former[i].Deleted
		}
	}
	if problems.count > 0 {
		return nil, &Error{Cause: Conflict, Message: problems.err().Error()}
	}
	planExists := func(name string) bool { return plans[name] || hasPlan(rules, name) }
	for _, r := range former {
		if err := checkRule(r, planExists); err != nil && !r.Kind.IsPause() {
			problems.addf("%s: %v", nameOf(r.Key), err)
		}
	}
	if problems.count > 0 {
		return nil, problems.err()
	}
	return former, nil
}

// formerRule takes the secrets that the change left alone from the rule as it is now.
func formerRule(c store.Undoable, stored policy.Settings, now time.Time) policy.Rule {
	r := policy.Rule{Key: c.Key, ExpiresAt: c.BeforeExpiresAt}
	switch {
	case c.Before == nil || expired(r, now):
		return policy.Rule{Key: c.Key, Deleted: true}
	case c.BeforeWhole != nil:
		r.Settings = *c.BeforeWhole
	default:
		r.Settings = c.Before.Redacted().WithSecretsOf(stored)
	}
	return r
}

// losesSecrets reports whether formerRule could not bring back the rule that r replaces from the
// history alone. A temporary rule may expire before the undo, and take its secrets along.
func losesSecrets(rules *policy.Set, r policy.Rule) bool {
	old, exists := rules.Get(r.Key)
	shown := old.Settings.Redacted()
	return exists && (!shown.WithSecretsOf(r.Settings).Equal(old.Settings) || r.Temporary && !shown.Equal(old.Settings))
}
