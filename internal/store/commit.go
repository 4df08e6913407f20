package store

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/internal/message"
)

// Commit is everything a worker stores in one tick. Its parts apply in the order of the fields.
// The store keeps no reference to it and does not change it.
type Commit struct {
	Worker WorkerID
	// Number rises by one with each new commit of a session, from 1. A retry keeps it.
	Number int64
	Status WorkerStatus
	// Shards must all be leased to the worker, or the commit fails with ErrFenced.
	Shards []ShardCommit
	// RaiseFormat asks for the pool's format to be at least this. It rises if every session reads
	// it, and no join or edit is under way. The View tells; until then, ask again with each commit.
	RaiseFormat int
	// Release frees leases: shard numbers or Lead.
	Release []int
	// Evict ends other sessions and frees their leases, unless they were renewed since that beat
	// or are inside a transaction. It never waits for them.
	Evict []Eviction
	// Acquire takes those of the leases that are free. The View tells which.
	Acquire []int
	// Leave ends the session and frees its leases. A retry then fails with ErrFenced.
	Leave bool
}

// Eviction names a session as it was last seen.
type Eviction struct {
	Worker WorkerID
	Beat   int64
}

// StoredShard is what a shard's next owner starts from.
type StoredShard struct {
	ShardState
	// Tenants are in the order of TenantState.Compare, and Journal in order of number.
	Tenants []TenantState
	Journal []JournalPage
	// HasClasses says that the row of some class is still kept, be it among Tenants or dormant.
	HasClasses bool
}

// ShardState is a shard's own row. It is zero for a new shard.
type ShardState struct {
	ShardSummary
	// State is the owner's own versioned format.
	State []byte
}

// ShardCommit holds one shard's changes. Its parts apply in the order of the fields.
type ShardCommit struct {
	Shard int
	ShardState
	// Tenants names each tenant, and each class of one, at most once.
	Tenants []TenantCommit
	Journal JournalCommit
	// PutRuns adds runs, or replaces those with the same key. Each key appears at most once.
	PutRuns    []Run
	DeleteRuns []RunKey
	// Dead get rising IDs in this order. Their ID and Replaying are ignored.
	Dead      []DeadLetter
	FreeBlobs []message.ID
	Answers   []Answer
}

// Added is what the commit adds to the pool's counters.
func (c *ShardCommit) Added() Counters {
	sum := c.Journal.Add
	for i := range c.Tenants {
		if t := &c.Tenants[i]; t.Class == "" {
			sum.Add(t.Add)
		}
	}
	return sum
}

// JournalCommit changes a shard's journal, which holds what has yet to be written to its tenants' rows.
type JournalCommit struct {
	// DeleteBefore removes the pages with lower numbers.
	DeleteBefore int64
	// Put is a page with a new number, unless its Entries are nil.
	Put JournalPage
	// Add is the change in the counters that the journal holds. They count for the pool at once.
	Add Counters
}

// JournalPage is one commit's part of a journal.
type JournalPage struct {
	Number int64
	// Entries is the owner's own versioned format.
	Entries []byte
}

// RunKey identifies a run. The runs of one tenant and class are ordered by First, from 1 to below 2^62.
type RunKey struct {
	Tenant string
	Class  string
	First  int64
}

// Lane names the tenant and class together.
func (k RunKey) Lane() string { return message.LaneOf(k.Tenant, k.Class) }

// Run is one row of the backlog index: consecutive messages of one tenant and class.
type Run struct {
	RunKey
	// Low is the least delay log offset in the run.
	Low   int64
	Count int
	// Entries is the owner's own versioned format.
	Entries []byte
}

// TenantState is what a lane's next owner starts from.
type TenantState struct {
	Tenant string
	// Class, unless empty, makes this the state of that class alone.
	Class string
	// Limiter is a marshalled throttle.Limiter, or nil.
	Limiter []byte
	// State is the owner's own versioned format, or nil.
	State []byte
	// KeepUntil is when the next owner stops needing this. It may be zero, or Forever.
	KeepUntil time.Time
	Status    TenantStatus
}

// Forever is the KeepUntil of a row that tells of messages, or of units that may have been spent.
var Forever = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// Compare orders rows by tenant and then class.
func (t TenantState) Compare(o TenantState) int {
	return cmp.Or(cmp.Compare(t.Tenant, o.Tenant), cmp.Compare(t.Class, o.Class))
}

// TenantCommit replaces a tenant's state and adds to its counters: the totals, and those of the
// minute of the commit's Status.Clock. One with a Class changes only that class's row and totals:
// the tenant's own commit speaks for all its classes together.
type TenantCommit struct {
	TenantState
	Add Counters
	// LastError replaces the stored one unless it is empty. It may hold any bytes.
	LastError   string
	LastErrorAt time.Time
	// Waits follow the stored ones. A class has none.
	Waits Waits
}

// WaitingOn says why a tenant's next message has not been sent.
type WaitingOn string

// The reasons to wait.
const (
	WaitingOnNothing     WaitingOn = "nothing"
	WaitingOnLimit       WaitingOn = "limit"
	WaitingOnCap         WaitingOn = "shared-cap"
	WaitingOnHours       WaitingOn = "hours"
	WaitingOnPause       WaitingOn = "pause"
	WaitingOnURL         WaitingOn = "url"
	WaitingOnSink        WaitingOn = "sink"
	WaitingOnConcurrency WaitingOn = "concurrency"
	WaitingOnSlots       WaitingOn = "slots"
	WaitingOnDelayLog    WaitingOn = "delay-log"
)

// TenantStatus is a lane as operators see it. Times are zero where there is nothing to say.
type TenantStatus struct {
	// Backlog counts the messages in the delay log or on their way there; Held, the other open ones.
	Backlog, Held int64
	// Cost adds up both.
	Cost int64
	// Oldest is when the first of them was received.
	Oldest    time.Time
	WaitingOn WaitingOn
	// NotBefore is the end of a wait that the sink caused.
	NotBefore time.Time
	// FailingSince is when the sink first refused a message that still waits, if it has taken none since.
	// LastStatus is the HTTP status of its last refusal, or 0.
	FailingSince time.Time
	LastStatus   int
	// Blocker is the ID of the refused message that the others of a strict lane wait behind, if any.
	Blocker string
	// Rate is deliveries per second over the last few seconds.
	Rate float64
	// Throttle is the share of its limit that an adaptive tenant is using, else 1.
	Throttle float64
	// DrainAt is when the owner expects the last message to go.
	DrainAt time.Time
}

// Counters count a tenant's messages. Received is Delivered, Dead, Dropped, Lost and what still waits.
type Counters struct {
	Received  int64 `json:"received"`
	Delivered int64 `json:"delivered"`
	Deferred  int64 `json:"deferred"`
	Dead      int64 `json:"dead"`
	// Dropped were purged, or overflowed under a policy that drops.
	Dropped int64 `json:"dropped"`
	// Lost were removed from the broker by somebody else.
	Lost int64 `json:"lost"`
	// Retried counts sends that failed and will be made again.
	Retried int64 `json:"retried"`
	// Repeats were read from the source more than once, and not counted as received again.
	Repeats int64 `json:"repeats"`
	// Shadowed would have waited, but for shadow mode.
	Shadowed int64 `json:"shadowed"`
	// Cost adds up the cost of delivered messages.
	Cost int64 `json:"cost"`
}

// Fields lists the counters in the order in which they are stored.
func (c *Counters) Fields() [10]*int64 {
	return [...]*int64{&c.Received, &c.Delivered, &c.Deferred, &c.Dead, &c.Dropped, &c.Lost, &c.Retried, &c.Repeats, &c.Shadowed, &c.Cost}
}

// Add adds d to c. A sum stops at the ends of int64.
func (c *Counters) Add(d Counters) { c.addTimes(d, 1) }

// Subtract takes d from c.
func (c *Counters) Subtract(d Counters) { c.addTimes(d, -1) }

func (c *Counters) addTimes(d Counters, times int64) {
	from := d.Fields()
	for i, n := range c.Fields() {
		if d := times * max(*from[i], -math.MaxInt64); d >= 0 {
			*n = min(*n, math.MaxInt64-d) + d
		} else {
			*n = max(*n, math.MinInt64-d) + d
		}
	}
}

// DeadLetter is a message that will not be delivered unless it is replayed.
type DeadLetter struct {
	ID     int64
	Tenant string
	Class  string
	At     time.Time
	// Reason may hold any bytes.
	Reason   string
	Attempts int
	// Message is in the format of message.Marshal.
	Message   []byte
	Replaying bool
}

// OrderKind says what an operator wants of a tenant's owner.
type OrderKind string

// The orders.
const (
	Purge OrderKind = "purge" // drop every waiting message
	Peek  OrderKind = "peek"  // return the first Count waiting messages
	Skip  OrderKind = "skip"  // make a dead letter of the first message that was refused; the answer counts it
	Wake  OrderKind = "wake"  // end the waits that the sink caused
	Reset OrderKind = "reset" // give back what the limits have counted; the answer counts those that had
	Count OrderKind = "count" // count what a purge would drop

	// Forget purges, and drops all that the owner remembers. The answer counts 0 if that is done, and
	// otherwise comes within seconds: the order has to be placed again.
	Forget OrderKind = "forget"
)

// Format is the oldest whose workers know the kind. Older ones are never handed such an order,
// so placing it leaves the pool's format alone.
func (k OrderKind) Format() int {
	if k == Purge || k == Peek {
		return FirstFormat
	}
	return SecondFormat
}

// Order is a request that only the tenant's owner can carry out.
type Order struct {
	ID     int64
	Kind   OrderKind
	Tenant string
	// Class, unless empty, confines the order to that class.
	Class string
	Count int
}

// Format is like its Kind's. The first release would apply an order for a class to the whole tenant.
func (o Order) Format() int {
	if o.Class != "" {
		return max(o.Kind.Format(), SecondFormat)
	}
	return o.Kind.Format()
}

// Answer closes an order. An answer to an order that is closed or withdrawn is ignored.
type Answer struct {
	Order int64
	// Count is how many messages were dropped or returned.
	Count int64
	// Messages is in the format of message.Pack, for Peek.
	Messages []byte
}
