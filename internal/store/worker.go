// Package store is what Weir keeps outside the broker: leases, policies, the backlog index,
// limiter state, counters and dead letters. A store serves one pool, and is safe for concurrent use.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
)

// Store is both sides of a pool's store.
type Store interface {
	Worker
	Admin
}

// ErrFenced means that the worker's session has ended. Nothing was stored, and it holds no lease.
var ErrFenced = errors.New("the worker's leases were taken")

// ErrRefused means that the store will never take a commit's content. Nothing was stored, the
// session was not renewed, and the commit's number is still unused.
var ErrRefused = errors.New("the store refuses this content")

// ChangedError refuses an edit that was made from an outdated rule. Nothing was stored.
type ChangedError struct{ policy.Key }

func (e *ChangedError) Error() string {
	return fmt.Sprintf("%s rule %.64q has changed since it was read", e.Kind, e.Name)
}

// Worker is the side that workers use. Any call may have been applied although it failed.
type Worker interface {
	// Define stores the pool's definition unless it has one, and returns the stored one.
	Define(ctx context.Context, d Definition) (stored Pool, created bool, err error)
	// Join starts a session that holds no lease yet. It fails if the pool is no longer as given.
	// Like Define and the edits, it fails with ErrNewerPool if this build cannot read the pool.
	Join(ctx context.Context, p Pool, info WorkerInfo) (WorkerID, View, error)
	// Commit renews the session and applies c, all or nothing. If c.Number is not above the last
	// one applied, it only renews. It fails with ErrFenced if the session has ended, and with
	// ErrRefused, which names no shard, if repeating c is of no use.
	Commit(ctx context.Context, c *Commit) (View, error)
	// LoadShard returns the shard, with the rows of tenants and classes that its owner needs at once:
	// those kept Forever, and those whose KeepUntil and Status.NotBefore are both after now.
	LoadShard(ctx context.Context, shard int, now time.Time) (StoredShard, error)
	// ListDormant calls each for the shard's dormant rows, of tenants and of classes, in no order.
	// A row is dormant if its KeepUntil is after now and before Forever.
	ListDormant(ctx context.Context, shard int, now time.Time, each func(tenant string, until time.Time)) error
	// LoadDormant returns the dormant rows of those tenants and of their classes, in the order of
	// TenantState.Compare. No tenant may be named twice.
	LoadDormant(ctx context.Context, tenants []string, now time.Time) ([]TenantState, error)
	// Runs returns, for each query, the first runs of its tenant and class after the given one, in order: up to
	// and including the run that brings their Count to entries.
	Runs(ctx context.Context, after []RunKey, entries int) ([][]Run, error)
	// Floors returns, for each query, the least Low of those runs after the given one,
	// or math.MaxInt64 if there are none.
	Floors(ctx context.Context, after []RunKey) ([]int64, error)
	// LowestRuns returns the shard's first runs in order of Low.
	LowestRuns(ctx context.Context, shard, limit int) ([]Run, error)

	// Rules returns the rules changed or deleted after a version (0: all, without deletions),
	// and the version they are complete for. Expired rules may be among them. If ForgetTenant has
	// removed a deletion since then, it returns that of policy.Everything, and then all rules.
	Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error)
	// EditRules stores or deletes the rules in one transaction. Rules that would not change are
	// skipped; the others enter the history under by, and raise the version. A rule that needs
	// a newer format raises the pool's, or fails with ErrOlderWorkers. One that has changed since its
	// ReadAt fails with a *ChangedError.
	EditRules(ctx context.Context, by string, rules []policy.Rule) error
	// Orders returns the orders without an answer whose kind this build knows, oldest first.
	Orders(ctx context.Context) ([]Order, error)

	// PutBlob keeps a message that is too large for the broker. It does nothing if the ID is
	// stored, or was freed in the last 7 days: intake may read a message again after its delivery.
	PutBlob(ctx context.Context, id message.ID, data []byte) error
	// Blob returns nil if the ID is unknown or freed.
	Blob(ctx context.Context, id message.ID) ([]byte, error)

	// Replays returns the first dead letters waiting to be replayed, in order of Serial, up to
	// about maxBytes and at least one. A serial never appears after a higher one has.
	Replays(ctx context.Context, maxBytes int) ([]Replay, error)
	// FinishReplays removes the dead letters replayed up to and including that serial.
	FinishReplays(ctx context.Context, through int64) error

	// UpdateCap replaces the book of the shared caps (nil at first) with what update returns, with
	// no other update in between. It fails with ErrFenced if the session has ended. live lists
	// the pool's sessions.
	UpdateCap(ctx context.Context, w WorkerID, update func(ledger []byte, live []WorkerID) []byte) error

	// Prune removes, in bounded batches, what is past its retention, and old orders, freed blobs and idle classes.
	Prune(ctx context.Context, keep Retention) error
}

// Definition is what all workers of a pool must agree on.
type Definition struct {
	// Source names the broker kind and the stream or topics.
	Source     string `json:"source"`
	TenantFrom string `json:"tenant_from"`
	// Delay is the delay subject or topic.
	Delay  string `json:"delay"`
	Shards int    `json:"shards"`
	Hash   string `json:"hash"`
	// Format is always FirstFormat. View.Format is the one that rises.
	Format int `json:"format"`
	// Packed says whether a worker that is not told packs its delay records. The first release's pools lack it.
	Packed bool `json:"packed,omitempty"`
}

// Pool is a stored definition.
type Pool struct {
	Definition
	// Generation rises with each rewind, so that messages read again do not count as repeats.
	Generation int64 `json:"generation"`
}

// WorkerID names a session. Later sessions have higher IDs, and 0 is nobody.
type WorkerID int64

// WorkerInfo is fixed for a session.
type WorkerInfo struct {
	Name    string        `json:"name"`
	Version string        `json:"version"`
	TTL     time.Duration `json:"ttl_ns"`
}

// WorkerStatus is what a worker last said of itself. It is stored as JSON.
type WorkerStatus struct {
	// Leaving workers take no shards.
	Leaving bool `json:"leaving,omitempty"`
	// Clock is the worker's time when it sent the commit.
	Clock time.Time `json:"clock"`
	// Skew is how far the worker's clock is ahead of the database's.
	Skew       time.Duration `json:"skew_ns,omitempty"`
	Problems   []string      `json:"problems,omitempty"`
	Slots      int           `json:"slots"`
	SlotsUsed  int           `json:"slots_used"`
	Buffer     int64         `json:"buffer"`
	BufferUsed int64         `json:"buffer_used"`
	// RulesVersion is the View.Version whose rules the worker applies. The first release gives none.
	RulesVersion int64 `json:"rules_version,omitempty"`
	// Keys are the IDs of those with which the worker can decrypt secrets.
	Keys []string `json:"keys,omitempty"`
	// CapCalls counts the calls in flight under each shared cap, by its class.
	CapCalls map[string]int `json:"cap_calls,omitempty"`
	// Evicted is the last session that this worker found expired, and asked to have ended.
	Evicted Evicted `json:"evicted,omitzero"`
	// Lag is measured by the lead alone.
	Lag *Lag `json:"lag,omitempty"`
	Holds
	Loans []Loan `json:"loans,omitempty"`
}

// Loan is a call that was in flight when the worker released its shard. The shard's owner awaits its end.
type Loan struct {
	Shard  int    `json:"shard"`
	Tenant string `json:"tenant"`
	Class  string `json:"class,omitempty"`
	// Seq is the message's number in its shard, and ID its own.
	Seq int64  `json:"seq"`
	ID  string `json:"id"`
	// Ending is empty while the call lasts. The fields after it come with it.
	Ending LoanEnding `json:"ending,omitempty"`
	SentAt time.Time  `json:"sent_at,omitzero"`
	// Cost is what a delivery came to; NotBefore, the end of the wait that a refusal asked for.
	Cost      int64     `json:"cost,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
}

// LoanEnding is how the call of a Loan ended.
type LoanEnding string

// The endings.
const (
	LoanDelivered LoanEnding = "delivered"
	LoanSkipped   LoanEnding = "skipped"
	LoanUnsent    LoanEnding = "unsent"
	LoanRefused   LoanEnding = "refused"
	LoanUnknown   LoanEnding = "unknown"
)

// Evicted names a worker that fell silent without handing over.
type Evicted struct {
	Worker WorkerID `json:"worker"`
	Name   string   `json:"name"`
	// At is by the database's clock.
	At time.Time `json:"at"`
}

// Busy is the last that a worker has heard of a wait that holds the whole pool.
type Busy struct {
	// By and At say who had the answer, and when.
	By WorkerID  `json:"by"`
	At time.Time `json:"at"`
	// Until is when one probe may go. It is zero once the wait has ended.
	Until time.Time `json:"until,omitzero"`
	// Waits counts those since the last delivery. Took is how long the last refusal did.
	Waits int           `json:"waits"`
	Took  time.Duration `json:"took_ns"`
}

// Lag is work that could go on and has not, as measured at the broker.
type Lag struct {
	At     time.Time `json:"at"`
	Source int64     `json:"source"`
	// Inbox has one element per shard.
	Inbox []InboxLag `json:"inbox"`
}

// InboxLag counts a shard's unread records, each of one or more messages.
type InboxLag struct {
	Records       int64   `json:"records"`
	OldestSeconds float64 `json:"oldest_seconds"`
}

// Lead is the lease, taken like a shard's, of the worker that does what only one may:
// read a leased source, replay dead letters, measure lag and prune.
const Lead = -1

// View is the pool as of the end of a transaction.
type View struct {
	// Now is the database's clock.
	Now time.Time
	// Version rises with each edit of rules, order and replay.
	Version int64
	// Format is the newest that the pool may store. It never falls, and every session reads it.
	Format int
	// Workers are in order of ID.
	Workers []WorkerRow
	Lead    WorkerID
	// Shards has one element per shard.
	Shards []ShardRow
}

// OlderThan returns the live workers that cannot read the format.
func (v View) OlderThan(format int) (older []WorkerInfo) {
	for _, w := range v.Workers {
		if w.Format < format && w.Live(v.Now) {
			older = append(older, w.WorkerInfo)
		}
	}
	return older
}

// WorkerRow is a session. Its leases last until it leaves or is evicted.
type WorkerRow struct {
	ID WorkerID
	WorkerInfo
	// Format is the newest that the worker reads.
	Format int
	Status WorkerStatus
	// Beat rises with every renewal, and SeenAt is the database's time of the last.
	Beat   int64
	SeenAt time.Time
}

// Live reports whether the session was renewed within its TTL.
func (w WorkerRow) Live(now time.Time) bool { return now.Sub(w.SeenAt) < w.TTL }

// ShardRow is a shard's lease and summary.
type ShardRow struct {
	Owner WorkerID
	// Epoch rises each time the lease is taken.
	Epoch int64
	ShardSummary
}

// ShardSummary is the part of a shard's state that everybody reads. It is stored as JSON.
type ShardSummary struct {
	// InboxLog and InboxOffset are the position of the next record to read.
	InboxLog    int64 `json:"inbox_log"`
	InboxOffset int64 `json:"inbox_offset"`
	// Backlog and Held add up the tenants' TenantStatus.
	Backlog int64 `json:"backlog"`
	Held    int64 `json:"held"`
	// Bytes is the size of those messages, wrapped.
	Bytes int64 `json:"bytes"`
	// Garbage is the size of finished messages that await a trim, where the delay log is trimmed by tenant.
	Garbage int64 `json:"garbage,omitempty"`
	// Largest is given only while the pool is full.
	Largest Largest `json:"largest,omitzero"`
	// Ready counts the tenants that wait for nothing but a slot.
	Ready int64 `json:"ready"`
	// Stalled asks intake to stop, since the owner cannot read on.
	Stalled bool `json:"stalled,omitempty"`
	// RowsBehind says that the journal holds more than one commit writes to rows.
	RowsBehind bool `json:"rows_behind,omitempty"`
	// Loans counts those whose ending has not been stored yet.
	Loans int `json:"loans,omitempty"`
	// Holds is left by an owner that lets go during such a wait, since its status may go with it.
	Holds *Holds `json:"holds,omitempty"`
}

// Holds are the waits of the accounts that tenants share: the pool's, and each class's.
type Holds struct {
	Busy      Busy            `json:"busy,omitzero"`
	ClassBusy map[string]Busy `json:"class_busy,omitempty"`
}

// Largest is the tenant of a shard whose waiting messages take the most space.
type Largest struct {
	Tenant   string `json:"tenant"`
	Messages int64  `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// Lanes counts those that have any of them.
	Lanes int64 `json:"lanes"`
}

// Retention says how long Prune keeps things. Zero keeps them for ever.
type Retention struct {
	Minutes     time.Duration
	DeadLetters time.Duration
	History     time.Duration
	// Days are what minutes past their retention are added to.
	Days time.Duration
	// Tenants is how long a tenant keeps its row after it last changed, if nothing else needs that row.
	// Its usage stays. One call of Prune may look at only some of the rows, and the next goes on from there.
	Tenants time.Duration
}

// Usage is how long a tenant's counters are kept in either form.
func (r Retention) Usage() time.Duration {
	if r.Minutes == 0 || r.Days == 0 {
		return 0
	}
	return max(r.Minutes, r.Days)
}

// Replay is a dead letter on its way back.
type Replay struct {
	Serial int64
	// At is when the replay was asked for.
	At      time.Time
	Message []byte
}
