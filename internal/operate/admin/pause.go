package admin

import (
	"context"
	"time"

	"github.com/weir/weir/internal/policy"
)

// Target is one tenant, those that match a pattern, or the pool. Each has its own pause, which is
// set and lifted apart from the others.
type Target struct {
	Tenant  string `json:"tenant,omitempty"`
	Pattern string `json:"pattern,omitempty" doc:"Every tenant that matches, now or later, in place of one. * is any text."`
	All     bool   `json:"all,omitempty" doc:"The pool, in place of a tenant."`
	Class   string `json:"class,omitempty" doc:"Only this class of theirs, or those that match a pattern."`

	ForSeconds int64 `json:"for_seconds,omitempty" doc:"Let a pause end by itself after this long."`
}

// Pauses is the outcome of Pause or Resume.
type Pauses struct {
	Changed        bool       `json:"changed"`
	Until          time.Time  `json:"until,omitzero" doc:"When a pause with for_seconds ends."`
	PoolPaused     bool       `json:"pool_paused"`
	TenantsPaused  int        `json:"tenants_paused" doc:"How many tenants have a pause of their own."`
	PatternsPaused []string   `json:"patterns_paused" doc:"The patterns that are paused; if a tenant is named, those that match it."`
	ClassesPaused  []RuleName `json:"classes_paused,omitempty" doc:"The pauses of classes; if a tenant is named, those that apply to it."`
}

// Hold is a pause that applies to a tenant.
type Hold struct {
	RuleName
	Until time.Time `json:"until,omitzero" doc:"Absent if it lasts until it is resumed."`
}

func (t Target) ruleName() (RuleName, error) {
	name := RuleName{Kind: policy.Pause, Name: t.Tenant}
	if t.Pattern != "" {
		name = RuleName{Kind: policy.PausePattern, Name: t.Pattern}
	}
	name.Class = t.Class
	if t.All == (name.Name != "") || t.Tenant != "" && t.Pattern != "" {
		return name, Invalid.errorf("name either one tenant, a pattern or all")
	}
	if err := (policy.Rule{Key: name.key(false)}).Check(); err != nil {
		return name, Invalid.errorf("%v", err)
	}
	return name, checkLifetime(t.ForSeconds)
}

// Pause replaces the target's pause, so the latest one says when it ends.
func (s *Service) Pause(ctx context.Context, t Target) (Pauses, error) {
	name, err := t.ruleName()
	if err != nil {
		return Pauses{}, err
	}
	pause := policy.Rule{Key: name.key(t.ForSeconds > 0)}
	changes, err := s.edit(ctx, false, func(_ *policy.Set, now time.Time) ([]policy.Rule, error) {
		if pause.Temporary {
			pause.ExpiresAt = expiry(now, t.ForSeconds)
		}
		return []policy.Rule{{Key: name.key(!pause.Temporary), Deleted: true}, pause}, nil
	})
	if err != nil {
		return Pauses{}, err
	}
	return s.listPauses(ctx, t, Pauses{Changed: len(changes) > 0, Until: pause.ExpiresAt})
}

func (s *Service) Resume(ctx context.Context, t Target) (Pauses, error) {
	name, err := t.ruleName()
	if err != nil {
		return Pauses{}, err
	}
	if t.ForSeconds != 0 {
		return Pauses{}, Invalid.errorf("only a pause lasts for a time")
	}
	removals := name.removals()
	if t.Pattern != "" && t.Class == "" {
		// The first release's command stored a pattern as one tenant's name.
		removals = append(removals, RuleName{Kind: policy.Pause, Name: t.Pattern}.removals()...)
	}
	changes, err := s.edit(ctx, false, func(*policy.Set, time.Time) ([]policy.Rule, error) { return removals, nil })
	if err == nil && t.Tenant != "" {
		err = s.wake(ctx, t.Tenant, t.Class)
	}
	if err != nil {
		return Pauses{}, err
	}
	return s.listPauses(ctx, t, Pauses{Changed: len(changes) > 0})
}

// listPauses adds to result what is paused now.
func (s *Service) listPauses(ctx context.Context, t Target, result Pauses) (Pauses, error) {
	pauses, err := s.listRules(ctx, func(r policy.Rule) bool { return r.Kind.IsPause() })
	result.PatternsPaused = []string{}
	for i, p := range pauses {
		switch {
		case i > 0 && p.RuleName == pauses[i-1].RuleName: // Weir's own pause beside a timed one
		case p.Class != "":
			if t.Tenant == "" || p.Name == "" || p.Name == t.Tenant || p.Kind == policy.PausePattern && policy.Matches(p.Name, t.Tenant) {
				result.ClassesPaused = append(result.ClassesPaused, p.RuleName)
			}
		case p.Name == "":
			result.PoolPaused = true
		case p.Kind == policy.Pause:
			result.TenantsPaused++
		case t.Tenant == "" || policy.Matches(p.Name, t.Tenant):
			result.PatternsPaused = append(result.PatternsPaused, p.Name)
		}
	}
	return result, err
}

func holdsOf(rules *policy.Set, tenant string, now time.Time) []Hold {
	return mapped(rules.Pauses(tenant, now), holdOf)
}

func holdOf(r policy.Rule) Hold { return Hold{nameOf(r.Key), r.ExpiresAt.UTC()} }
