package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
)

const maxTemporary = 3660 * 24 * time.Hour

// SetRule changes some fields of a rule, and creates the rule if need be.
type SetRule struct {
	RuleName
	policy.Settings
	AddSecrets []string `json:"add_secrets,omitempty" doc:"Signing secrets to put beside those that the rule has."`
	Unset      []string `json:"unset,omitempty" doc:"Fields to leave to the rules below again."`
	ForSeconds int64    `json:"for_seconds,omitempty" doc:"Change the temporary rule instead, and let it expire after this long."`
	DryRun     bool     `json:"dry_run,omitempty" doc:"Only return what the rule would become."`
	Condition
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
	LastingOnly   bool `json:"lasting_only,omitempty"`
	Condition
}

func (s *Service) SetRule(ctx context.Context, req SetRule) (RuleSet, error) {
	if err := checkLifetime(req.ForSeconds); err != nil {
		return RuleSet{}, err
	}
	var result RuleSet
	e, err := s.editIf(ctx, req.Condition, req.DryRun, func(rules *policy.Set, now time.Time) ([]policy.Rule, error) {
		r, err := req.applyTo(rules, s.keys(), now)
		if err != nil {
			return nil, err
		}
		result = RuleSet{Rule: shownRule(r), Notes: req.notes(rules, r, now)}
		if r.Settings.Limit != nil {
			result.WorstCase = r.Settings.Limit.In(zoneOf(rules, r, now)).Describe()
		}
		return []policy.Rule{r}, checkRule(r, func(name string) bool { return hasPlan(rules, name) })
	})
	if err != nil {
		return RuleSet{}, err
	}
	result.Changed = len(e.changes) > 0
	return result, nil
}

func (req SetRule) applyTo(rules *policy.Set, keys seal.Keys, now time.Time) (policy.Rule, error) {
	key := req.key(req.ForSeconds > 0)
	old, exists := current(rules, key, now)
	if given := !req.Equal(policy.Settings{}) || len(req.AddSecrets) > 0 || len(req.Unset) > 0 || exists && key.Temporary; !given {
		return old, Invalid.errorf("nothing to set for %s: give a limit or another field", req.RuleName)
	}
	if err := checkGiven(req.Settings); err != nil {
		return old, err
	}
	without, err := unsetter(req.Unset)
	if err != nil {
		return old, err
	}
	kept := without(old.Settings)
	r := policy.Rule{Key: key, Settings: kept.Merge(req.Settings).WithSecretsOf(kept)}
	// With no rule, the fields are unset already.
	r.Deleted = !exists && r.Settings.Equal(policy.Settings{})
	if err := addSecrets(&r, req.AddSecrets, keys); err != nil {
		return old, err
	}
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

// unsetter returns a function that takes the named fields out of settings.
func unsetter(fields []string) (func(policy.Settings) policy.Settings, error) {
	chosen := map[string]func(*policy.Settings){}
	for _, field := range fields {
		name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(field)), "_", "-")
		if chosen[name] = unsetters[name]; chosen[name] == nil {
			return nil, Invalid.errorf("cannot unset %.40q: the fields are %s", field, strings.Join(slices.Sorted(maps.Keys(unsetters)), ", "))
		}
	}
	return func(s policy.Settings) policy.Settings {
		for _, unset := range chosen {
			unset(&s)
		}
		return s
	}, nil
}

// zoneOf returns a rule's time zone: its own, or that of the rules below it.
func zoneOf(rules *policy.Set, r policy.Rule, now time.Time) string {
	var lasting policy.Rule
	if r.Temporary {
		lasting, _ = rules.Get(nameOf(r.Key).key(false))
	}
	switch own := lasting.Settings.Merge(r.Settings).Timezone; {
	case own != nil:
		return string(*own)
	case r.Kind == policy.Cap:
		return ""
	case r.Kind == policy.Tenant:
		return string(rules.ResolveClass(r.Name, r.Class, now).Timezone)
	}
	return string(rules.ResolveClass("", r.Class, now).Timezone)
}

// Erased names the fields that a rule which stays has lost, as Unset does.
func (c Change) Erased() (fields []string) {
	if c.Before == nil || c.After == nil {
		return nil
	}
	whole := c.Before.Merge(*c.After)
	if whole.Equal(*c.After) {
		return nil
	}
	for name, unset := range unsetters {
		before, after := *c.Before, *c.After
		unset(&before)
		if unset(&after); !before.Equal(*c.Before) && after.Equal(*c.After) {
			fields = append(fields, name)
		}
	}
	return fields
}

var unsetters = map[string]func(*policy.Settings){
	"limit":       func(s *policy.Settings) { s.Limit = nil },
	"plan":        func(s *policy.Settings) { s.Plan = nil },
	"concurrency": func(s *policy.Settings) { s.Concurrency = nil },
	"weight":      func(s *policy.Settings) { s.Weight = nil },
	"priority":    func(s *policy.Settings) { s.Priority = nil },
	"max-backlog": func(s *policy.Settings) { s.MaxBacklog = nil },
	"max-age":     func(s *policy.Settings) { s.MaxAgeSeconds = nil },
	"overflow":    func(s *policy.Settings) { s.Overflow = nil },
	"adaptive":    func(s *policy.Settings) { s.Adaptive = nil },
	"shadow":      func(s *policy.Settings) { s.Shadow = nil },
	"url":         func(s *policy.Settings) { s.URL = nil },
	"secrets":     func(s *policy.Settings) { s.Secrets = nil },
	"headers":     func(s *policy.Settings) { s.Headers = nil },

	"max-attempts": func(s *policy.Settings) { s.MaxAttempts = nil },
	"max-backoff":  func(s *policy.Settings) { s.MaxBackoffSeconds = nil },
	"pause-after":  func(s *policy.Settings) { s.PauseAfterSeconds = nil },
	"ttl":          func(s *policy.Settings) { s.TTLSeconds = nil },
	"timezone":     func(s *policy.Settings) { s.Timezone = nil },
	"hours":        func(s *policy.Settings) { s.Hours = nil },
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
	if r.Kind == policy.Plan && r.Class != "" && !hasPlan(rules, r.Name) {
		notes = append(notes, fmt.Sprintf("there is no plan %q yet, so the rule applies to nobody; `weir plan set` without --class creates one", r.Name))
	}
	if warning := policy.WarnOfSecrets(slices.Concat(req.Secrets, req.AddSecrets)); warning != "" {
		notes = append(notes, warning)
	}
	return notes
}

func (s *Service) DeleteRule(ctx context.Context, req DeleteRule) ([]Change, error) {
	removals := req.removals()
	switch {
	case req.TemporaryOnly && req.LastingOnly:
		return nil, Invalid.errorf("give either temporary_only or lasting_only, not both")
	case req.TemporaryOnly:
		removals = removals[:1]
	case req.LastingOnly:
		removals = removals[1:]
	}
	if err := checkRule(removals[0], nil); err != nil {
		return nil, err
	}
	e, err := s.editIf(ctx, req.Condition, false, func(*policy.Set, time.Time) ([]policy.Rule, error) { return removals, nil })
	switch {
	case err != nil || len(e.changes) > 0:
		return e.changes, err
	case req.TemporaryOnly:
		return nil, NotFound.errorf("there is no temporary rule for %s", req.RuleName)
	}
	return nil, NotFound.errorf("there is no rule for %s", req.RuleName)
}
