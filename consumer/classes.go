package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// errNoClass keeps an empty name from widening a call to the whole tenant.
var errNoClass = errors.New("the class's name is empty")

// ClassRule is the terms of a class, which Config.ClassFrom finds in each message. A zero field is
// left to the rules below.
type ClassRule struct {
	// Limits are the class's own. Its messages must also fit their tenant's.
	Limits throttle.Limits
	// Priority is up to 9. Among a tenant's classes the highest goes first.
	Priority    int
	Concurrency int
	// TTL is rounded up to whole seconds.
	TTL time.Duration
	// Hours says when sends may start, such as "Mon-Fri 09:00-20:00".
	Hours string
}

// SetClass replaces those fields in a tenant's rule for a class. The class may be a pattern such as
// "campaign-*", which gives each class that matches an allowance of its own.
func (a *Admin) SetClass(ctx context.Context, tenant, class string, r ClassRule) error {
	return a.setClass(ctx, admin.RuleName{Kind: policy.Tenant, Name: tenant, Class: class}, r)
}

// SetPlanClass is SetClass for the tenants on a plan.
func (a *Admin) SetPlanClass(ctx context.Context, plan, class string, r ClassRule) error {
	return a.setClass(ctx, admin.RuleName{Kind: policy.Plan, Name: plan, Class: class}, r)
}

// SetDefaultClass is SetClass for all tenants.
func (a *Admin) SetDefaultClass(ctx context.Context, class string, r ClassRule) error {
	return a.setClass(ctx, admin.RuleName{Kind: policy.Default, Class: class}, r)
}

func (a *Admin) setClass(ctx context.Context, name admin.RuleName, r ClassRule) error {
	s := policy.Settings{TTLSeconds: wholeSeconds(r.TTL)}
	if r.Limits != nil {
		s.Limit = &r.Limits
	}
	if r.Priority != 0 {
		s.Priority = &r.Priority
	}
	if r.Concurrency != 0 {
		s.Concurrency = &r.Concurrency
	}
	if r.Hours != "" {
		hours, err := calendar.ParseHours(r.Hours)
		if err != nil {
			return fmt.Errorf("%.60q %w", r.Hours, err)
		}
		s.Hours = &hours
	}
	unset := []string{"limit", "priority", "concurrency", "ttl", "hours"}
	_, err := callForClass(ctx, a, name.Class, a.op.SetRule, admin.SetRule{RuleName: name, Settings: s, Unset: unset})
	return err
}

// DeleteClass removes a tenant's rule for a class or pattern.
func (a *Admin) DeleteClass(ctx context.Context, tenant, class string) error {
	_, err := callForClass(ctx, a, class, a.op.DeleteRule, admin.DeleteRule{RuleName: admin.RuleName{Kind: policy.Tenant, Name: tenant, Class: class}})
	return err
}

// PauseClass holds a tenant's messages of one class, or of those that match a pattern, until ResumeClass.
func (a *Admin) PauseClass(ctx context.Context, tenant, class string) error {
	_, err := callForClass(ctx, a, class, a.op.Pause, admin.Target{Tenant: tenant, Class: class})
	return err
}

// ResumeClass ends that pause.
func (a *Admin) ResumeClass(ctx context.Context, tenant, class string) error {
	_, err := callForClass(ctx, a, class, a.op.Resume, admin.Target{Tenant: tenant, Class: class})
	return err
}

// SkipClass is Skip for one class.
func (a *Admin) SkipClass(ctx context.Context, tenant, class string) (bool, error) {
	skipped, err := callForClass(ctx, a, class, a.op.Skip, admin.Skip{Tenant: tenant, Class: class})
	return skipped.Count > 0, err
}

// Classes describes, by name, each class of a tenant as if it were a tenant. Limit is the class's own, or empty.
func (a *Admin) Classes(ctx context.Context, tenant string) (map[string]Tenant, error) {
	t, err := call(ctx, a, a.op.Tenant, admin.TenantName{Tenant: tenant})
	classes := make(map[string]Tenant, len(t.Classes))
	for _, c := range t.Classes {
		classes[c.Class] = tenantOf(admin.Tenant{
			Limit: c.Limit, Plan: t.Plan, Paused: c.Paused, Backlog: c.Backlog, Held: c.Held, WaitingOn: c.WaitingOn, ETASeconds: c.ETASeconds,
			Counters: c.Counters, LastError: c.LastError, FailingSince: c.FailingSince, LastStatus: c.LastStatus, Blocker: c.Blocker,
		})
	}
	return classes, err
}

func callForClass[In, Out any](ctx context.Context, a *Admin, class string, do func(context.Context, In) (Out, error), in In) (out Out, err error) {
	if class == "" {
		return out, errNoClass
	}
	return call(ctx, a, do, in)
}
