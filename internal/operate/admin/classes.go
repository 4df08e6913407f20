package admin

import (
	"context"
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
	return s.withRules(ctx, func(rules *policy.Set) error {
		for _, row := range rows {
			c := newClass(row, rules, view)
			t.Classes = append(t.Classes, c)
			t.Crowded = t.Crowded || c.Class == crowdClass && (c.Waiting() > 0 || view.Now.Sub(row.UpdatedAt) < crowdedFor)
			if c.Waiting() > 0 {
				t.ETASeconds = later(t.ETASeconds, c.ETASeconds)
			}
		}
		return nil
	})
}

func newClass(row store.Tenant, rules *policy.Set, view store.View) Class {
	p := rules.ResolveClass(row.Tenant, row.Class, view.Now)
	t := newTenant(row, p, view)
	c := Class{
		Class: row.Class, Priority: p.Priority, Limit: t.Limit, Limits: t.Limits, Paused: t.Paused,
		Backlog: t.Backlog, Held: t.Held, OldestSeconds: t.OldestSeconds, ETASeconds: t.ETASeconds, WaitingOn: t.WaitingOn, Rate: t.Rate,
		FailingSince: t.FailingSince, LastStatus: t.LastStatus, Blocker: t.Blocker,
		Counters: t.Counters, LastError: t.LastError, LastErrorAt: t.LastErrorAt,
		PausedBy: mapped(rules.ClassPauses(row.Tenant, row.Class, view.Now), holdOf),
	}
	if c.Waiting() == 0 || c.Paused || c.WaitingOn == WaitingOnOwner {
		return c
	}
	// Only the owner knows how the tenant's limits are dealt out among its classes.
	var shared *float64
	if at := row.Status.DrainAt; !at.IsZero() {
		shared = new(seconds(at.Sub(view.Now)))
	}
	if c.ETASeconds = shared; hasLimit(p) {
		c.ETASeconds = later(t.ETASeconds, shared)
	}
	return c
}

// later takes nil for unknown.
func later(a, b *float64) *float64 {
	if a == nil || b == nil {
		return nil
	}
	return new(max(*a, *b))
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
