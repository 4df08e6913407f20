package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// Quota is what is left of one limit.
type Quota struct {
	Limit     string    `json:"limit"`
	Remaining int64     `json:"remaining" doc:"What could pass at once now, in the units that the limit counts."`
	ResetsAt  time.Time `json:"resets_at" doc:"The end of a fixed window. For other limits, when all of it is back if nothing more is sent."`
}

// CapRule is one allowance of all tenants together.
type CapRule struct {
	Class       string `json:"class" doc:"A name or a pattern. Empty for the whole pool."`
	Limit       string `json:"limit"`
	Concurrency int    `json:"concurrency" doc:"0 if it has none."`
	Adaptive    bool   `json:"adaptive"`
}

// Cap is a shared cap, and what is left of it.
type Cap struct {
	CapRule
	Limits   []Quota `json:"limits"`
	InFlight int     `json:"in_flight" doc:"The calls that live workers last reported."`
}

func capRuleOf(c policy.SharedCap) CapRule {
	return CapRule{Class: c.Class, Limit: c.Limits.String(), Concurrency: c.Concurrency, Adaptive: c.Adaptive}
}

// Reset asks to give a tenant back all that its limits have counted.
type Reset struct {
	Tenant         string  `json:"tenant"`
	Class          string  `json:"class,omitempty" doc:"Only this class's own limits. Without it, the tenant's and those of all its classes."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" doc:"How long to wait for the owner: 10 unless given, 60 at most."`
}

// quotasOf applies the limits in force to a stored limiter. It returns none if that cannot be read.
func quotasOf(stored []byte, limits throttle.Limits, now time.Time) []Quota {
	quotas := make([]Quota, 0, len(limits))
	var limiter throttle.Limiter
	if len(limits) == 0 || len(stored) > 0 && limiter.UnmarshalBinary(stored) != nil || limiter.SetLimits(now, limits) != nil {
		return quotas
	}
	for i, limit := range limits {
		if slices.Index(limits, limit) == i {
			quotas = append(quotas, Quota{limit.String(), limiter.Remaining(now, i), limiter.ResetsAt(now, i).UTC()})
		}
	}
	return quotas
}

// Caps returns the shared caps in force, the whole pool's first.
func (s *Service) Caps(ctx context.Context) ([]Cap, error) {
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	return s.caps(ctx, view)
}

func (s *Service) caps(ctx context.Context, view store.View) ([]Cap, error) {
	var inForce []policy.SharedCap
	err := s.withRules(ctx, func(rules *policy.Set) error {
		inForce = rules.Caps(view.Now)
		return nil
	})
	if err != nil || len(inForce) == 0 {
		return []Cap{}, err
	}
	book, err := s.store.CapBook(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the shared caps: %w", err)
	}
	pages, unreadable := store.OpenCapBook(book) // a later release's
	return mapped(inForce, func(rule policy.SharedCap) Cap {
		c := Cap{CapRule: capRuleOf(rule), Limits: []Quota{}}
		var limiter []byte
		if i := slices.IndexFunc(pages, func(p store.CapPage) bool { return p.Class == rule.Class }); i >= 0 {
			limiter = pages[i].Limiter()
		}
		if unreadable == nil {
			c.Limits = quotasOf(limiter, rule.Limits, view.Now)
		}
		for _, w := range view.Workers {
			if w.Live(view.Now) {
				c.InFlight += w.Status.CapCalls[rule.Class]
			}
		}
		return c
	}), nil
}
