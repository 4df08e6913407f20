package admin

import (
	"context"
	"time"

	"github.com/weir/weir/internal/policy"
)

// Target is one tenant, or the pool. A tenant's pause and the pool's are set and lifted apart.
type Target struct {
	Tenant string `json:"tenant,omitempty"`
	All    bool   `json:"all,omitempty" doc:"The pool, in place of a tenant."`
}

// Pauses is the outcome of Pause or Resume.
type Pauses struct {
	Changed       bool `json:"changed"`
	PoolPaused    bool `json:"pool_paused"`
	TenantsPaused int  `json:"tenants_paused" doc:"How many tenants have a pause of their own."`
}

func (s *Service) Pause(ctx context.Context, t Target) (Pauses, error) {
	return s.setPause(ctx, t, true)
}

func (s *Service) Resume(ctx context.Context, t Target) (Pauses, error) {
	result, err := s.setPause(ctx, t, false)
	if err == nil && t.Tenant != "" {
		err = s.wake(ctx, t.Tenant)
	}
	return result, err
}

func (s *Service) setPause(ctx context.Context, t Target, paused bool) (Pauses, error) {
	if t.All == (t.Tenant != "") {
		return Pauses{}, Invalid.errorf("name either one tenant or all")
	}
	rule := policy.Rule{Key: policy.Key{Kind: policy.Pause, Name: t.Tenant}, Deleted: !paused}
	if err := rule.Check(); err != nil {
		return Pauses{}, Invalid.errorf("%v", err)
	}
	changes, err := s.edit(ctx, false, func(*policy.Set, time.Time) ([]policy.Rule, error) {
		return []policy.Rule{rule}, nil
	})
	if err != nil {
		return Pauses{}, err
	}
	pauses, err := s.ListRules(ctx, RuleQuery{Kind: policy.Pause})
	result := Pauses{Changed: len(changes) > 0}
	for _, p := range pauses {
		if p.Name == "" {
			result.PoolPaused = true
		} else {
			result.TenantsPaused++
		}
	}
	return result, err
}

// isPaused reports whether the tenant or, with no name, the pool has a pause of its own.
func isPaused(rules *policy.Set, name string) bool {
	_, ok := rules.Get(policy.Key{Kind: policy.Pause, Name: name})
	return ok
}
