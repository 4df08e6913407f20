package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/throttle"
)

// ErrNotFound is wrapped by the error for a tenant, rule or dead letter that does not exist.
var ErrNotFound = errors.New("not found")

// Admin manages a pool. A change is stored when its call returns, and reaches all workers a moment
// later. It is safe for concurrent use.
type Admin struct {
	op admin.Operator
	// prepare, if set, comes before each call.
	prepare func(context.Context) error
}

// NewAdmin returns an Admin that works through a worker's API. url is where its handler is served,
// such as http://127.0.0.1:8080 or https://example.com/weir. The token may be empty.
func NewAdmin(url, token string) (*Admin, error) {
	client, err := api.NewClient(url, token)
	if err != nil {
		return nil, err
	}
	return &Admin{op: client}, nil
}

// SetLimit gives a tenant its own limits, which also apply to its backlog. Empty limits mean unlimited.
func (a *Admin) SetLimit(ctx context.Context, tenant string, limits throttle.Limits) error {
	return a.set(ctx, policy.Tenant, tenant, policy.Settings{Limit: &limits})
}

// SetDefaultLimit stores the limits of tenants that have no others. They win over Config.DefaultLimit.
func (a *Admin) SetDefaultLimit(ctx context.Context, limits throttle.Limits) error {
	return a.set(ctx, policy.Default, "", policy.Settings{Limit: &limits})
}

// SetPlanLimit creates a plan, or changes its limits.
func (a *Admin) SetPlanLimit(ctx context.Context, plan string, limits throttle.Limits) error {
	return a.set(ctx, policy.Plan, plan, policy.Settings{Limit: &limits})
}

// SetPlan puts a tenant on a plan that exists. Limits of the tenant's own win over the plan's.
func (a *Admin) SetPlan(ctx context.Context, tenant, plan string) error {
	return a.set(ctx, policy.Tenant, tenant, policy.Settings{Plan: &plan})
}

// UnlimitedAttempts is a Retries.MaxAttempts that is never reached.
const UnlimitedAttempts = -1

// Retries says how long Weir persists with a tenant's refused messages. Durations are rounded up
// to whole seconds.
type Retries struct {
	// MaxAttempts is from 1 to 10,000, or UnlimitedAttempts.
	MaxAttempts int
	// MaxBackoff is the longest wait between attempts or probes.
	MaxBackoff time.Duration
	// PauseAfter is how long the endpoint may fail before the tenant is paused.
	PauseAfter time.Duration
}

// SetRetries replaces a tenant's own Retries. A zero field is left to its plan or the default.
func (a *Admin) SetRetries(ctx context.Context, tenant string, r Retries) error {
	s := policy.Settings{MaxBackoffSeconds: wholeSeconds(r.MaxBackoff), PauseAfterSeconds: wholeSeconds(r.PauseAfter)}
	if r.MaxAttempts != 0 {
		s.MaxAttempts = new(policy.Attempts(r.MaxAttempts))
	}
	return a.set(ctx, policy.Tenant, tenant, s, "max-attempts", "max-backoff", "pause-after")
}

// SetTTL has a tenant's messages overflow this long after they were published, rounded up to
// whole seconds. Zero leaves that to its plan or the default.
func (a *Admin) SetTTL(ctx context.Context, tenant string, ttl time.Duration) error {
	return a.set(ctx, policy.Tenant, tenant, policy.Settings{TTLSeconds: wholeSeconds(ttl)}, "ttl")
}

// SetCalendar sets a tenant's time zone, such as "America/New_York", and the hours there in which
// its sends may start, such as "Mon-Fri 09:00-20:00". An empty one is left to its plan or the default.
func (a *Admin) SetCalendar(ctx context.Context, tenant, timezone, hours string) error {
	var s policy.Settings
	if timezone != "" {
		zone, err := calendar.ParseZone(timezone)
		if err != nil {
			return fmt.Errorf("%.60q %w", timezone, err)
		}
		s.Timezone = &zone
	}
	if hours != "" {
		parsed, err := calendar.ParseHours(hours)
		if err != nil {
			return fmt.Errorf("%.60q %w", hours, err)
		}
		s.Hours = &parsed
	}
	return a.set(ctx, policy.Tenant, tenant, s, "timezone", "hours")
}

// wholeSeconds rounds away from zero, so that no duration turns into "none". It is nil for zero.
func wholeSeconds(d time.Duration) *int64 {
	if d == 0 {
		return nil
	}
	return new(int64(d/time.Second) + int64(cmp.Compare(d%time.Second, 0)))
}

func (a *Admin) set(ctx context.Context, kind policy.Kind, name string, s policy.Settings, unset ...string) error {
	_, err := call(ctx, a, a.op.SetRule, admin.SetRule{RuleName: admin.RuleName{Kind: kind, Name: name}, Settings: s, Unset: unset})
	return err
}

// DeleteRule removes everything that was set for a tenant, such as its limits and its plan.
// A pause stays, and so do the rules for its classes.
func (a *Admin) DeleteRule(ctx context.Context, tenant string) error {
	_, err := call(ctx, a, a.op.DeleteRule, admin.DeleteRule{RuleName: admin.RuleName{Kind: policy.Tenant, Name: tenant}})
	return err
}

// Forget deletes a tenant's waiting messages, dead letters, rules, history and counters for good.
// Stop publishing for it first. It needs a running worker, and can be called again after a failure.
func (a *Admin) Forget(ctx context.Context, tenant string) error {
	_, err := call(ctx, a, a.op.Forget, admin.Forget{Tenant: tenant})
	return err
}

// Wait returns once every live worker applies all changes so far. So a message that is published
// afterwards meets the new rules. It gives up after a minute.
func (a *Admin) Wait(ctx context.Context) error {
	_, err := call(ctx, a, a.op.AwaitRules, admin.Await{TimeoutSeconds: admin.MaxOrderTimeout.Seconds()})
	return err
}

// Pause holds a tenant's messages until Resume.
func (a *Admin) Pause(ctx context.Context, tenant string) error {
	_, err := call(ctx, a, a.op.Pause, admin.Target{Tenant: tenant})
	return err
}

// Resume ends a tenant's pause, and any wait that its endpoint has caused.
func (a *Admin) Resume(ctx context.Context, tenant string) error {
	_, err := call(ctx, a, a.op.Resume, admin.Target{Tenant: tenant})
	return err
}

// Skip makes a dead letter of a tenant's first message that the sink has refused, so that those
// behind it go on. It reports whether there was one. It needs a running worker.
func (a *Admin) Skip(ctx context.Context, tenant string) (bool, error) {
	skipped, err := call(ctx, a, a.op.Skip, admin.Skip{Tenant: tenant})
	return skipped.Count > 0, err
}

// Reset gives a tenant and its classes back all that their limits have counted. It needs a running worker.
func (a *Admin) Reset(ctx context.Context, tenant string) error {
	_, err := call(ctx, a, a.op.Reset, admin.Reset{Tenant: tenant})
	return err
}

// Quota is what is left of one limit, and when it is whole again.
type Quota struct {
	Limit     string
	Remaining int64
	ResetsAt  time.Time
}

// Tenant is what applies to a tenant now, and what its worker last reported of it.
type Tenant struct {
	// Limit is text such as "100/s" or "unlimited".
	Limit, Plan string
	// Limits says what is left of each.
	Limits []Quota
	Paused bool
	// Waiting counts the messages that are waiting or in flight.
	Waiting int64
	// WaitingOn says why, as `weir tenant show` does: "nothing", "limit", "pause", "sink" and so on.
	WaitingOn string
	// ETA is how long until the last of them can start. It is negative if that cannot be known.
	ETA time.Duration
	// ETAIsLeast says that it may take much longer.
	ETAIsLeast bool
	// FailingSince is when the sink first refused a message that still waits, if it has taken none
	// since. LastStatus is the HTTP status of the last such refusal, or 0.
	FailingSince time.Time
	LastStatus   int
	// Blocker is the ID of a refused message that the others wait behind, to keep their order.
	Blocker string

	Received, Delivered, Dead, Dropped int64
	LastError                          string
}

// Tenant describes a tenant that has had a message or has a rule.
func (a *Admin) Tenant(ctx context.Context, tenant string) (Tenant, error) {
	t, err := call(ctx, a, a.op.Tenant, admin.TenantName{Tenant: tenant})
	if err != nil {
		return Tenant{}, err
	}
	return tenantOf(t), nil
}

// Failing returns, by name, the tenants that have been failing for at least that long: up to the
// 10,000 with the most waiting.
func (a *Admin) Failing(ctx context.Context, atLeast time.Duration) (map[string]Tenant, error) {
	page, err := call(ctx, a, a.op.ListTenants, admin.TenantQuery{Failing: true, FailingSeconds: atLeast.Seconds(), Page: admin.Page{Limit: admin.MaxLimit}})
	failing := make(map[string]Tenant, len(page.Tenants))
	for _, t := range page.Tenants {
		failing[t.Tenant] = tenantOf(t)
	}
	return failing, err
}

func tenantOf(t admin.Tenant) Tenant {
	eta := time.Duration(-1)
	if t.ETASeconds != nil {
		eta = time.Duration(min(*t.ETASeconds, 9e9) * float64(time.Second)) // a Duration ends at 9.2e9 s
	}
	limits := make([]Quota, len(t.Limits))
	for i, q := range t.Limits {
		limits[i] = Quota(q)
	}
	return Tenant{
		Limit: t.Limit, Limits: limits, Plan: t.Plan, Paused: t.Paused, Waiting: t.Backlog + t.Held, WaitingOn: string(t.WaitingOn), ETA: eta,
		ETAIsLeast: t.ETABound == admin.AtLeast,
		Received:   t.Received, Delivered: t.Delivered, Dead: t.Dead, Dropped: t.Dropped, LastError: t.LastError,
		FailingSince: t.FailingSince, LastStatus: t.LastStatus, Blocker: t.Blocker,
	}
}

// DeadLetter is a message that will not be delivered unless it is replayed.
type DeadLetter struct {
	ID             int64
	Tenant, Reason string
	Class          string
	At             time.Time
	Attempts       int
}

// DeadLetters returns up to n dead letters, newest first: a tenant's, or everyone's if tenant is
// empty. n is at most 10,000, and zero means 100.
func (a *Admin) DeadLetters(ctx context.Context, tenant string, n int) (letters []DeadLetter, err error) {
	page, err := call(ctx, a, a.op.ListDeadLetters, admin.DeadQuery{DeadFilter: admin.DeadFilter{Tenant: tenant}, Page: admin.Page{Limit: n}})
	for _, d := range page.DeadLetters {
		letters = append(letters, DeadLetter{ID: d.ID, Tenant: d.Tenant, Class: d.Class, Reason: d.Reason, At: d.At, Attempts: d.Attempts})
	}
	return letters, err
}

// Replay queues up to 1,000 dead letters to be delivered again, under their tenants' limits.
func (a *Admin) Replay(ctx context.Context, ids ...int64) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := call(ctx, a, a.op.ReplayDeadLetters, admin.DeadSelection{DeadFilter: admin.DeadFilter{IDs: ids}})
	return err
}

func call[In, Out any](ctx context.Context, a *Admin, do func(context.Context, In) (Out, error), in In) (out Out, err error) {
	if a.prepare != nil {
		if err := a.prepare(ctx); err != nil {
			return out, err
		}
	}
	out, err = do(admin.WithActor(ctx, "program "+processName()), in)
	if refusal, ok := errors.AsType[*admin.Error](err); ok && refusal.Cause == admin.NotFound {
		err = fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	return out, err
}
