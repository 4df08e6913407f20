package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/policy"
)

const maxTemporary = 3660 * 24 * time.Hour

// SetRule changes some fields of a rule, and creates the rule if need be.
type SetRule struct {
	RuleName
	policy.Settings
	Unset      []string `json:"unset,omitempty" doc:"Fields to leave to the rules below again."`
	ForSeconds int64    `json:"for_seconds,omitempty" doc:"Change the temporary rule instead, and let it expire after this long."`
}

// RuleSet is the outcome of SetRule.
type RuleSet struct {
	Rule      Rule     `json:"rule"`
	Changed   bool     `json:"changed"`
	WorstCase string   `json:"worst_case" doc:"The most that the rule's limit lets pass, in plain words; empty if it has none."`
	Notes     []string `json:"notes" doc:"Reasons why the rule may not have the effect that was meant."`
}

// DeleteRule removes a lasting rule and the temporary one above it.
type DeleteRule struct {
	RuleName
	TemporaryOnly bool `json:"temporary_only,omitempty"`
}

func (s *Service) SetRule(ctx context.Context, req SetRule) (RuleSet, error) {
	if err := checkLifetime(req.ForSeconds); err != nil {
		return RuleSet{}, err
	}
	var result RuleSet
	changes, err := s.edit(ctx, false, func(rules *policy.Set, now time.Time) ([]policy.Rule, error) {
		r, err := req.applyTo(rules, now)
		if err != nil {
			return nil, err
		}
		result = RuleSet{Rule: shownRule(r), Notes: req.notes(rules, r, now)}
		if r.Settings.Limit != nil {
			result.WorstCase = r.Settings.Limit.Describe()
		}
		return []policy.Rule{r}, checkRule(r, func(name string) bool { return hasPlan(rules, name) })
	})
	if err != nil {
		return RuleSet{}, err
	}
	result.Changed = len(changes) > 0
	return result, nil
}

func (req SetRule) applyTo(rules *policy.Set, now time.Time) (policy.Rule, error) {
	key := req.key(req.ForSeconds > 0)
	old, exists := current(rules, key, now)
	if given := !req.Equal(policy.Settings{}) || len(req.Unset) > 0 || exists && key.Temporary; !given {
		return old, Invalid.errorf("nothing to set for %s: give a limit or another field", req.RuleName)
	}
	kept := old.Settings
	for _, field := range req.Unset {
		unset, ok := unsetters[strings.ReplaceAll(strings.ToLower(strings.TrimSpace(field)), "_", "-")]
		if !ok {
			return old, Invalid.errorf("cannot unset %.40q: the fields are %s", field, strings.Join(slices.Sorted(maps.Keys(unsetters)), ", "))
		}
		unset(&kept)
	}
	r := policy.Rule{Key: key, Settings: kept.Merge(req.Settings).WithSecretsOf(kept)}
	// With no rule, the fields are unset already.
	r.Deleted = !exists && r.Settings.Equal(policy.Settings{})
	if key.Temporary {
		r.ExpiresAt = expiry(now, req.ForSeconds)
	}
	return r, nil
}

func checkLifetime(seconds int64) error {
	if seconds < 0 || seconds > int64(maxTemporary.Seconds()) {
		return Invalid.errorf("a temporary rule lasts from 1 second to 10 years")
	}
	return nil
}

func expiry(now time.Time, seconds int64) time.Time {
	return now.Add(time.Duration(seconds) * time.Second).Truncate(time.Millisecond)
}

var unsetters = map[string]func(*policy.Settings){
	"limit":       func(s *policy.Settings) { s.Limit = nil },
	"plan":        func(s *policy.Settings) { s.Plan = nil },
	"concurrency": func(s *policy.Settings) { s.Concurrency = nil },
	"weight":      func(s *policy.Settings) { s.Weight = nil },
	"max-backlog": func(s *policy.Settings) { s.MaxBacklog = nil },
	"max-age":     func(s *policy.Settings) { s.MaxAgeSeconds = nil },
	"overflow":    func(s *policy.Settings) { s.Overflow = nil },
	"adaptive":    func(s *policy.Settings) { s.Adaptive = nil },
	"shadow":      func(s *policy.Settings) { s.Shadow = nil },
	"url":         func(s *policy.Settings) { s.URL = nil },
	"secrets":     func(s *policy.Settings) { s.Secrets = nil },

	"max-attempts": func(s *policy.Settings) { s.MaxAttempts = nil },
	"max-backoff":  func(s *policy.Settings) { s.MaxBackoffSeconds = nil },
	"pause-after":  func(s *policy.Settings) { s.PauseAfterSeconds = nil },
	"ttl":          func(s *policy.Settings) { s.TTLSeconds = nil },
}

func (req SetRule) notes(rules *policy.Set, r policy.Rule, now time.Time) []string {
	notes := []string{}
	if cover, ok := current(rules, req.key(true), now); ok && !r.Temporary {
		notes = append(notes, fmt.Sprintf("a temporary rule covers this one until %s; deleting it (--temporary) ends it now",
			cover.ExpiresAt.UTC().Format(time.RFC3339)))
	}
	if req.Plan != nil && req.Limit == nil && r.Settings.Limit != nil {
		notes = append(notes, "the rule's own limit wins over the plan's; --unset limit leaves it to the plan")
	}
	return notes
}

func (s *Service) DeleteRule(ctx context.Context, req DeleteRule) ([]Change, error) {
	removals := req.removals()
	if req.TemporaryOnly {
		removals = removals[:1]
	}
	if err := checkRule(removals[0], nil); err != nil {
		return nil, err
	}
	changes, err := s.edit(ctx, false, func(*policy.Set, time.Time) ([]policy.Rule, error) { return removals, nil })
	switch {
	case err != nil || len(changes) > 0:
		return changes, err
	case req.TemporaryOnly:
		return nil, NotFound.errorf("there is no temporary rule for %s", req.RuleName)
	}
	return nil, NotFound.errorf("there is no rule for %s", req.RuleName)
}
