package store

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/policy"
)

// Errors of the operator's side.
var (
	ErrNotFound = errors.New("not found")
	ErrRunning  = errors.New("the pool has running workers")
	ErrBacklog  = errors.New("the pool has messages waiting")
	ErrInUse    = errors.New("the tenant has rules, or messages waiting")
)

// Admin is the side that operators use, beside Rules and EditRules. All of it works on a pool
// that no worker has defined yet, except where it says otherwise.
type Admin interface {
	// Pool returns ErrNotFound until a worker has defined the pool.
	Pool(ctx context.Context) (Pool, error)
	View(ctx context.Context) (View, error)
	// Redefine replaces the definition; it needs a defined pool with no live worker (ErrRunning)
	// and no message or journal page waiting (ErrBacklog). Tenants keep their counters and limiter
	// state, and shards whose number remains keep their ShardState.
	Redefine(ctx context.Context, d Definition) error
	// NextGeneration raises the pool's generation. It needs a defined pool with no live worker.
	NextGeneration(ctx context.Context) error
	// DeletePool removes all the pool's rows. It needs a pool with no live worker.
	DeletePool(ctx context.Context) error

	// History returns the latest edits of rules, newest first; of one name, if name is set.
	History(ctx context.Context, name string, limit int) ([]Edit, error)
	// Undoable returns the changes that have the ID, in their order, unless they are older than UndoWithin.
	Undoable(ctx context.Context, id int64) ([]Undoable, error)
	// RewriteSecrets passes the settings that may hold secrets through change: those of rules, and
	// those kept for an undo. It redacts the rest of the history anew. Rules that change raise the
	// version, and enter no history. Like an edit, it raises the pool to SecondFormat.
	RewriteSecrets(ctx context.Context, change func(policy.Key, policy.Settings) policy.Settings) (Rewritten, error)

	// Tenant returns ErrNotFound for a tenant that has had no message.
	Tenant(ctx context.Context, name string) (Tenant, error)
	// Tenants returns one page, and the number that match. Ties go by name, bytewise.
	Tenants(ctx context.Context, q TenantQuery) ([]Tenant, int64, error)
	// Classes returns the rows of a tenant's classes, in order of class. Of more than MaxClasses it
	// takes those with waiting messages, and then those that changed last.
	Classes(ctx context.Context, tenant string) ([]Tenant, error)
	// CapBook returns what UpdateCap last stored, or nil.
	CapBook(ctx context.Context) ([]byte, error)
	// ForgetTenant removes a tenant's rows, usage, dead letters, orders and history, and the trace of
	// its deleted rules, and reports whether there were any. The pool's counters stay. It needs the
	// tenant to have no rule and no message (ErrInUse), and raises the pool to SecondFormat.
	ForgetTenant(ctx context.Context, name string) (found bool, err error)
	// Totals adds up all tenants, without reading each.
	Totals(ctx context.Context) (Counters, error)
	// Minutes returns the minutes that had traffic in [from, to), oldest first: the tenant's,
	// or the pool's if tenant is empty.
	Minutes(ctx context.Context, tenant string, from, to time.Time) ([]Minute, error)
	// PutLag adds a sample to the pool's history of lag, unless it has one of that time. It needs a
	// defined pool, and removes the samples that are more than LagLifetime older.
	PutLag(ctx context.Context, sample LagSample) error
	// LagSamples returns those from a time on, oldest first. It merges the samples of each step,
	// counted from the Unix epoch in whole seconds, into their last time and their peaks.
	LagSamples(ctx context.Context, from time.Time, step time.Duration) ([]LagSample, error)
	// Usage adds up each tenant's minutes and days that start in the span.
	Usage(ctx context.Context, q UsageQuery) ([]Usage, error)
	// UsageKept says what pruning has left.
	UsageKept(ctx context.Context) (Kept, error)

	// PlaceOrder returns the new order's ID.
	PlaceOrder(ctx context.Context, o Order) (int64, error)
	// Answer returns ErrNotFound until the order is answered.
	Answer(ctx context.Context, order int64) (Answer, error)
	// WithdrawOrder removes an order, answered or not.
	WithdrawOrder(ctx context.Context, order int64) error

	// DeadLetters returns one page, newest first and without Message, and the number that match.
	DeadLetters(ctx context.Context, f DeadFilter, page Page) ([]DeadLetter, int64, error)
	DeadLetter(ctx context.Context, id int64) (DeadLetter, error)
	// ReplayDeadLetters queues those that match and are not queued yet, oldest first, and counts them.
	ReplayDeadLetters(ctx context.Context, f DeadFilter) (int64, error)
	// DeleteDeadLetters leaves those that are queued.
	DeleteDeadLetters(ctx context.Context, f DeadFilter) (int64, error)
}

// Page selects part of a list. Limit is at least 1.
type Page struct{ Offset, Limit int }

// Edit is one change of a rule. Before or After is nil where there was or is no rule.
// Both are redacted, with empty strings for Secrets. The first release left the URL as it was.
type Edit struct {
	// ID is shared by the changes of one transaction. It is 0 if the first release, or its schema, recorded them.
	ID int64
	At time.Time
	By string
	policy.Key
	Before, After *policy.Settings
	ExpiresAt     time.Time
}

// Rewritten counts the rows that RewriteSecrets changed.
type Rewritten struct{ Rules, Edits int }

// UndoWithin is how long an edit can be undone, and so how long the secrets that it removed are kept.
const UndoWithin = 7 * 24 * time.Hour

// Undoable is an Edit with the rest of what its rule was before.
type Undoable struct {
	Edit
	BeforeExpiresAt time.Time
	// BeforeWhole is Before as it was stored, if the edit had LosesSecrets.
	BeforeWhole *policy.Settings
}

// MaxClasses is the most rows that Classes returns.
const MaxClasses = 2000

// Tenant is the row of a tenant, or of one of its classes.
type Tenant struct {
	TenantState
	Shard       int
	Counters    Counters
	LastError   string
	LastErrorAt time.Time
	// Waits are the latest that were committed, up to MaxWaits.
	Waits Waits
	// UpdatedAt is the Status.Clock of the last commit that named the tenant.
	UpdatedAt time.Time
}

// TenantSort orders a list of tenants: by name from A, by anything else from the worst or most.
type TenantSort string

// The orders of tenants.
const (
	ByName      TenantSort = "name"
	ByBacklog   TenantSort = "backlog" // Backlog plus Held
	ByOldest    TenantSort = "oldest"
	ByETA       TenantSort = "eta"  // a wait with no end is the longest
	ByRate      TenantSort = "rate" // 0 for a tenant not updated within RateLifetime
	ByReceived  TenantSort = "received"
	ByDelivered TenantSort = "delivered"
	ByDead      TenantSort = "dead"
)

// RateLifetime is how long after UpdatedAt a tenant's Rate still holds.
const RateLifetime = 10 * time.Second

// TenantQuery selects tenants.
type TenantQuery struct {
	// Search is plain text that the name contains, in any case.
	Search string
	// Waiting keeps only tenants with a backlog.
	Waiting bool
	// FailingBy, unless zero, keeps only tenants with a FailingSince at or before it.
	FailingBy time.Time
	// Each of the next three, unless nil or zero, keeps only tenants with messages: that wait on one of
	// these causes, are on one of these shards, or have one that was received by then.
	WaitingOn []WaitingOn
	Shards    []int
	OldestBy  time.Time
	Sort      TenantSort
	Reverse   bool
	Page
}

// Minute holds the counters of the minute that starts At.
type Minute struct {
	At time.Time
	Counters
}

// LagSample is the pool's lag at one time.
type LagSample struct {
	At                                 time.Time
	Source, InboxRecords, ReadyTenants int64
}

// LagLifetime is how long a LagSample is kept.
const LagLifetime = 7 * Day

// Day is the unit of usage that is older than the minutes. Days are in UTC, as Time.Truncate makes them.
const Day = 24 * time.Hour

// Kept says from when there is usage, and from when by the minute. A zero time means from the pool's start.
// A day holds only what came before MinutesFrom.
type Kept struct{ From, MinutesFrom time.Time }

// UsageQuery selects the usage in [From, To): most delivered first, or by name.
type UsageQuery struct {
	From, To time.Time
	ByName   bool
	Page
}

// Usage holds a tenant's counters over a span.
type Usage struct {
	Tenant string
	Counters
}

// DeadFilter selects dead letters. Zero fields select everything.
type DeadFilter struct {
	IDs    []int64
	Tenant string
	Class  string
	// Reason is plain text that the reason contains, in any case.
	Reason string
	// From and To bound At: [From, To).
	From, To time.Time
	// Replaying keeps only those queued for replay.
	Replaying bool
}
