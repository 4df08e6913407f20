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

const (
	// crowdClass is the lane that a tenant's further classes share, once it has too many.
	crowdClass = "*"
	// crowdedFor is how long after that lane's last message its tenant is still called crowded.
	crowdedFor = 10 * time.Minute
)

// Class is the lane of one of a tenant's classes. Its fields are like the tenant's.
type Class struct {
	Class    string  `json:"class"`
	Priority int     `json:"priority"`
	Limit    string  `json:"limit" doc:"Its own, beside the tenant's. Empty if it has none."`
	Limits   []Quota `json:"limits"`
	Paused   bool    `json:"paused"`
	PausedBy []Hold  `json:"paused_by,omitempty" doc:"The pauses of classes that hold it. The tenant's hold it too."`

	Backlog       int64           `json:"backlog"`
	Held          int64           `json:"held"`
	OldestSeconds float64         `json:"oldest_seconds"`
	ETASeconds    *float64        `json:"eta_seconds"`
	ETABound      Bound           `json:"eta_bound,omitempty" enum:"exact,at-least"`
	WaitingOn     store.WaitingOn `json:"waiting_on"`
	Rate          float64         `json:"rate"`

	FailingSince time.Time `json:"failing_since,omitzero"`
	LastStatus   int       `json:"last_status,omitempty"`
	Blocker      string    `json:"blocker,omitempty"`

	store.Counters
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

// Waiting counts its messages that are not done.
func (c *Class) Waiting() int64 { return c.Backlog + c.Held }

// AddClasses fills in a described tenant's classes, and puts off its ETA until the last of theirs.
func (s *Service) AddClasses(ctx context.Context, t *Tenant) error {
	rows, err := s.store.Classes(ctx, t.Tenant)
	if err != nil {
		return fmt.Errorf("read classes: %w", err)
	}
	if t.Classes = make([]Class, 0, len(rows)); len(rows) == 0 {
		return nil
	}
	view, err := s.view(ctx)
	if err != nil {
		return err
	}
	whole, err := s.store.Tenant(ctx, t.Tenant)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("read tenant: %w", err)
	}
	return s.withRules(ctx, func(rules *policy.Set) error {
		ahead := outlook{rules: rules, now: view.Now, family: rows, tenantLimiter: whole.Limiter}
		hours, ownHours := rules.Resolve(t.Tenant, view.Now).Hours, false
		for _, row := range rows {
			c := newClass(row, view, ahead)
			t.Classes = append(t.Classes, c)
			t.Crowded = t.Crowded || c.Class == crowdClass && (c.Waiting() > 0 || view.Now.Sub(row.UpdatedAt) < crowdedFor)
			ownHours = ownHours || hours != nil && c.Waiting() > 0 && rules.ResolveClass(t.Tenant, c.Class, view.Now).Hours != hours
		}
		// The tenant's forecast held all to its own hours, and knew no limit of a class.
		if ownHours || t.ETASeconds == nil && !t.Paused && t.WaitingOn != WaitingOnOwner {
			t.ETASeconds, t.ETABound = new(0.0), AtLeast
		}
		for i := range t.Classes {
			t.awaitClass(&t.Classes[i])
		}
		if t.ETABound == AtLeast && *t.ETASeconds < 1 {
			t.ETASeconds, t.ETABound = nil, ""
		}
		return nil
	})
}

func newClass(row store.Tenant, view store.View, ahead outlook) Class {
	rules := ahead.rules
	p := rules.ResolveClass(row.Tenant, row.Class, view.Now)
	t := newTenant(row, p, view, ahead)
	c := Class{
		Class: row.Class, Priority: p.Priority, Limit: t.Limit, Limits: t.Limits, Paused: t.Paused,
		Backlog: t.Backlog, Held: t.Held, OldestSeconds: t.OldestSeconds, ETASeconds: t.ETASeconds, ETABound: t.ETABound, WaitingOn: t.WaitingOn, Rate: t.Rate,
		FailingSince: t.FailingSince, LastStatus: t.LastStatus, Blocker: t.Blocker,
		Counters: t.Counters, LastError: t.LastError, LastErrorAt: t.LastErrorAt,
		PausedBy: mapped(rules.ClassPauses(row.Tenant, row.Class, view.Now), holdOf),
	}
	return c
}

// awaitClass puts off the tenant's ETA until that of one of its classes.
func (t *Tenant) awaitClass(c *Class) {
	unsure := c.ETABound != Exact && (c.WaitingOn == store.WaitingOnSink || c.WaitingOn == store.WaitingOnConcurrency || c.WaitingOn == store.WaitingOnCap)
	switch {
	case c.Waiting() == 0 || t.ETASeconds == nil:
	case c.ETASeconds == nil && (c.Paused || c.WaitingOn == store.WaitingOnURL || c.WaitingOn == store.WaitingOnSink):
		t.ETASeconds, t.ETABound = nil, ""
	case c.ETASeconds != nil && *c.ETASeconds > *t.ETASeconds*1.02:
		t.ETASeconds = c.ETASeconds
		if t.ETABound = AtLeast; c.ETABound == Exact && c.Waiting() == t.Backlog+t.Held {
			t.ETABound = Exact
		}
	case unsure:
		t.ETABound = AtLeast
	}
}

// allowForClasses corrects the ETAs in a list. That takes a read for each tenant, so past a page
// of the usual size they are only marked as lower bounds.
func (s *Service) allowForClasses(ctx context.Context, tenants []Tenant) error {
	var needed bool
	err := s.withRules(ctx, func(rules *policy.Set) error {
		needed = rules.HasClassRules()
		return nil
	})
	for i := 0; needed && err == nil && i < len(tenants); i++ {
		switch t := &tenants[i]; {
		case t.Backlog+t.Held == 0:
		case i < DefaultLimit:
			err = s.AddClasses(ctx, t)
			t.Classes, t.Crowded = nil, false
		case t.ETASeconds != nil:
			t.ETABound = AtLeast
		}
	}
	return err
}

// lane is Tenant, but if a class is named the counts of waiting messages are that class's.
func (s *Service) lane(ctx context.Context, tenant, class string) (Tenant, error) {
	if err := checkClass(class); err != nil {
		return Tenant{}, err
	}
	t, err := s.Tenant(ctx, TenantName{Tenant: tenant})
	if err != nil || class == "" {
		return t, err
	}
	i := slices.IndexFunc(t.Classes, func(c Class) bool { return c.Class == class })
	if i < 0 {
		return Tenant{}, NotFound.errorf("tenant %q has no lane for class %q: give a whole name, as `weir tenant show` lists them", tenant, class)
	}
	t.Backlog, t.Held = t.Classes[i].Backlog, t.Classes[i].Held
	return t, nil
}
