package saved

import (
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/journal"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// Shard is all that a shard's last owner left, decoded.
type Shard struct {
	Summary store.ShardSummary
	Inbox   inbox.Progress
	Journal journal.Journal
	Tenants []Tenant
}

// Tenant is the row of a tenant or of one of its classes, decoded.
type Tenant struct {
	// Name is the lane's.
	Name string
	Lane
	// Limits has been charged with what the last owner had prepaid.
	Limits    quota.Account
	Oldest    when.Instant
	WaitingOn store.WaitingOn
	Failure   retry.Failure
	// KeptUntil is the row's KeepUntil.
	KeptUntil when.Instant
}

// Routing describes how a pool deals messages to shards.
func Routing(p store.Pool) string { return fmt.Sprintf("%d %s", p.Shards, p.TenantFrom) }

// KeptUntil converts a row's KeepUntil.
func KeptUntil(t time.Time) when.Instant {
	if !t.Before(store.Forever) {
		return when.Never
	}
	return when.Of(t)
}

// DecodeShard takes the gap that quota.NewAccount does.
func DecodeShard(stored store.StoredShard, p store.Pool, now when.Instant, gap time.Duration) (s Shard, err error) {
	s.Summary = stored.ShardSummary
	if s.Inbox, err = inbox.Decode(stored.State, Routing(p)); err != nil {
		return s, fmt.Errorf("read the shard's state: %w", err)
	}
	if s.Journal, err = journal.Decode(stored.Journal, now); err != nil {
		return s, fmt.Errorf("read the shard's journal: %w", err)
	}
	s.Tenants, err = DecodeTenants(stored.Tenants, now, gap)
	return s, err
}

// DecodeTenants takes rows in the order of store.TenantState.Compare.
func DecodeTenants(rows []store.TenantState, now when.Instant, gap time.Duration) (tenants []Tenant, err error) {
	tenants = make([]Tenant, len(rows))
	root := new(Tenant)
	for i, row := range rows {
		t := &tenants[i]
		t.Name, t.Oldest, t.KeptUntil = message.LaneOf(row.Tenant, row.Class), when.Of(row.Status.Oldest), KeptUntil(row.KeepUntil)
		t.WaitingOn = row.Status.WaitingOn
		t.Failure = retry.Failure{Since: when.Of(row.Status.FailingSince), Status: row.Status.LastStatus, Message: row.Status.Blocker}
		if row.Class == "" {
			root = t
		} else if root.Name == row.Tenant && root.Failure.Since == t.Failure.Since {
			root.Failure = retry.Failure{} // the tenant's row only told of this class's
		}
		if t.Lane, err = DecodeLane(row.State); err == nil {
			t.Limits, err = quota.RestoreAccount(now.Time(), row.Limiter, t.Account, gap)
		}
		if err != nil {
			return nil, fmt.Errorf("read the state of tenant %q: %w", row.Tenant, err)
		}
	}
	return tenants, nil
}
