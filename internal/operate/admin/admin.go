// Package admin is what operators can see of a pool and do to it.
//
// Requests and results are the API's wire format and the commands' --json output, so their
// JSON and query names are permanent. Lists are empty, never nil.
package admin

import (
	"context"
	"sync"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
)

// Operator is everything that works on a running pool. Service does it, and the API's client
// asks a worker's Service to.
type Operator interface {
	Rules
	Tenants
	DeadLetters
	Reports
}

// Rules reads and edits limits, plans and the shared cap. No result holds a secret.
type Rules interface {
	// Policy returns what applies now to a tenant, or by default.
	Policy(context.Context, PolicyQuery) (Policy, error)
	ListRules(context.Context, RuleQuery) ([]Rule, error)
	// SetRule changes the fields that the request gives, and keeps the rest.
	SetRule(context.Context, SetRule) (RuleSet, error)
	DeleteRule(context.Context, DeleteRule) ([]Change, error)
	// ApplyRules replaces whole rules in one transaction.
	ApplyRules(context.Context, ApplyRules) (Applied, error)
	// RuleHistory returns the latest changes, newest first.
	RuleHistory(context.Context, HistoryQuery) ([]Edit, error)
	// Undo takes back all the changes of one edit, as a new edit.
	Undo(context.Context, Undo) (Undone, error)
	// AwaitRules returns once every live worker applies all the edits and pauses so far.
	AwaitRules(context.Context, Await) (InForce, error)
}

// Tenants shows and controls lanes.
type Tenants interface {
	Tenant(context.Context, TenantName) (Tenant, error)
	ListTenants(context.Context, TenantQuery) (TenantPage, error)
	Pause(context.Context, Target) (Pauses, error)
	// Resume also ends the waits that a named tenant's endpoint has caused.
	Resume(context.Context, Target) (Pauses, error)
	// Peek, Purge, Skip and Reset wait for the tenant's owner.
	Peek(context.Context, Peek) ([]Message, error)
	Purge(context.Context, Purge) (Count, error)
	// Skip counts 1 for each class in which a message has been refused.
	Skip(context.Context, Skip) (Count, error)
	// Reset counts the limits that had anything to give back.
	Reset(context.Context, Reset) (Count, error)
	// Forget removes all that the pool has of a tenant. It needs a running worker.
	Forget(context.Context, Forget) (Forgotten, error)
}

// DeadLetters finds, replays and deletes dead letters.
type DeadLetters interface {
	ListDeadLetters(context.Context, DeadQuery) (DeadPage, error)
	DeadLetter(context.Context, DeadID) (DeadLetter, error)
	// ReplayDeadLetters queues them. They are listed as replaying until a worker has taken them.
	ReplayDeadLetters(context.Context, DeadSelection) (Count, error)
	// DeleteDeadLetters leaves those that are being replayed, since a worker may have taken them already.
	DeleteDeadLetters(context.Context, DeadSelection) (Count, error)
}

// Reports describes the pool as a whole, now and over time.
type Reports interface {
	Overview(context.Context) (Overview, error)
	// Traffic returns one element per minute, quiet ones too, oldest first.
	Traffic(context.Context, TrafficQuery) ([]Minute, error)
	// LagHistory returns samples of the pool's lag, oldest first.
	LagHistory(context.Context, LagQuery) ([]LagSample, error)
	Usage(context.Context, UsageQuery) ([]Usage, error)
}

// Service is the Operator that works on the store. It is safe for concurrent use.
type Service struct {
	store store.Store
	keys  func() seal.Keys

	// editing keeps this process's read-change-write cycles on rules apart.
	editing sync.Mutex

	// mu guards the copy of the store's rules, which is complete for version.
	mu      sync.Mutex
	rules   *policy.Set
	version int64
}

var _ Operator = (*Service)(nil)

// New returns the service of the store's pool.
func New(s store.Store) *Service {
	return &Service{store: s, keys: seal.None, rules: new(policy.Set)}
}

// Count is how many messages something applied to.
type Count struct {
	Count int64 `json:"count"`
}

// The sizes of a page.
const (
	DefaultLimit = 100
	MaxLimit     = 10_000
)

// Page selects part of a list.
type Page struct {
	Offset int `query:"offset" doc:"How many to skip."`
	Limit  int `query:"limit" doc:"How many to return: 100 unless given, 10,000 at most."`
}

func (p Page) forStore() (store.Page, error) {
	if p.Offset < 0 {
		return store.Page{}, Invalid.errorf("offset %d is negative", p.Offset)
	}
	if p.Limit < 0 || p.Limit > MaxLimit {
		return store.Page{}, Invalid.errorf("limit %d is not between 1 and %d", p.Limit, MaxLimit)
	}
	if p.Limit == 0 {
		p.Limit = DefaultLimit
	}
	return store.Page(p), nil
}

type actorKey struct{}

// WithActor says who makes the calls with the returned context, for the history of rules.
func WithActor(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, actorKey{}, name)
}

// Actor returns the name given to WithActor, or "unknown".
func Actor(ctx context.Context) string {
	if name, ok := ctx.Value(actorKey{}).(string); ok {
		return name
	}
	return "unknown"
}

// mapped returns f of each element, and never nil.
func mapped[From, To any](from []From, f func(From) To) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = f(v)
	}
	return to
}
