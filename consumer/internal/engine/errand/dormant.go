package errand

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/dormant"
	"github.com/weir/weir/consumer/internal/engine/journal"
	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

const lookAgain = 100 * time.Millisecond

// ListDormant reads which of the shard's tenants are dormant. Nothing waits for that, so the shards
// take turns, and let those go first that have yet to load. If the shard drains first, then is not called.
func (sh *Shard) ListDormant(then func(dormant.Filter)) {
	r := sh.r
	r.running.Go(func() {
		select {
		case r.listing <- struct{}{}:
			defer func() { <-r.listing }()
		case <-sh.ctx.Done():
			return
		}
		for r.loading.Load() > 0 {
			if !wait.For(sh.ctx, lookAgain) {
				return
			}
		}
		persist(sh, "dormant tenants", func(ctx context.Context) (dormant.Filter, error) {
			found := dormant.New(r.cfg.Pool.Shards)
			err := r.cfg.Store.ListDormant(ctx, sh.number, r.cfg.Clock.now().Time(), func(tenant string, until time.Time) {
				found.Add(tenant, when.Of(until))
			})
			return found, wrap("list the dormant tenants", err)
		}, then)
	})
}

// Recalled is what the store has of one dormant tenant.
type Recalled struct {
	// Lanes start with the root. There are none if a row is Unreadable.
	Lanes      []saved.Tenant
	Unreadable bool
}

// Recall reads those of the tenants that are dormant.
func (r *Runner) Recall(tenants []string, then func(map[string]Recalled, error)) {
	spawn(r.ctx, r, "dormant tenants", func(ctx context.Context) (map[string]Recalled, error) {
		ctx, cancel := context.WithTimeout(ctx, r.cfg.TTL/2)
		defer cancel()
		rows, err := r.cfg.Store.LoadDormant(ctx, tenants, r.cfg.Clock.now().Time())
		if err != nil {
			return nil, wrap("load dormant tenants", err)
		}
		found, now := make(map[string]Recalled, len(rows)), r.cfg.Clock.now()
		for len(rows) > 0 {
			n := 1
			for n < len(rows) && rows[n].Tenant == rows[0].Tenant {
				n++
			}
			lanes, err := saved.DecodeTenants(rows[:n], now, lease.Gap(r.cfg.TTL))
			if err != nil {
				r.report(ctx, "dormant tenant's state", err) // the recalls of others must not clear it
			}
			found[rows[0].Tenant], rows = Recalled{lanes, err != nil}, rows[n:]
		}
		return found, nil
	}, then)
}

// completeFamilies adds the dormant rows of the tenants that will be in memory, since a tenant's
// lanes are there together or not at all.
func (sh *Shard) completeFamilies(ctx context.Context, stored *store.StoredShard) error {
	now := sh.r.cfg.Clock.now()
	arrears, err := journal.Decode(stored.Journal, now)
	if err != nil {
		return wrap("read its journal", err)
	}
	var tenants []string
	for i := range stored.Tenants {
		tenants = append(tenants, stored.Tenants[i].Tenant)
	}
	for name, open := range arrears.All {
		if tenant, _ := message.SplitLane(name); open > 0 {
			tenants = append(tenants, tenant)
		}
	}
	slices.Sort(tenants)
	rows, err := sh.r.cfg.Store.LoadDormant(ctx, slices.Compact(tenants), now.Time())
	rows = append(rows, stored.Tenants...)
	slices.SortFunc(rows, store.TenantState.Compare)
	stored.Tenants = slices.CompactFunc(rows, func(a, b store.TenantState) bool { return a.Compare(b) == 0 })
	return err
}
