package memstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// row gives store.Tenant another name when embedded, so that t.Tenant is the tenant's name.
type row = store.Tenant

type tenant struct {
	row
	minutes, days minutes
	// pruned says that only its usage is left.
	pruned bool
}

func cloneState(t store.TenantState) store.TenantState {
	t.Limiter, t.State = bytes.Clone(t.Limiter), bytes.Clone(t.State)
	return t
}

func clonePage(p store.JournalPage) store.JournalPage {
	p.Entries = bytes.Clone(p.Entries)
	return p
}

func (t *tenant) clone() store.Tenant {
	c := t.row
	c.TenantState, c.Waits = cloneState(c.TenantState), slices.Clone(c.Waits)
	return c
}

func (s *Store) putTenant(shard int, c *store.TenantCommit, clock time.Time) {
	t := s.tenants[c.Tenant]
	if t == nil {
		t = &tenant{}
		s.tenants[c.Tenant] = t
	}
	t.TenantState, t.Shard, t.UpdatedAt, t.pruned = cloneState(c.TenantState), shard, clock, false
	t.Waits = append(t.Waits, c.Waits...).Latest()
	if c.LastError != "" {
		t.LastError, t.LastErrorAt = c.LastError, c.LastErrorAt
	}
	if c.Add != (store.Counters{}) {
		t.Counters.Add(c.Add)
		t.minutes.add(clock, c.Add)
	}
}

func (s *Store) pruneTenants(now time.Time, age time.Duration) {
	if age <= 0 {
		return
	}
	for name, t := range s.tenants {
		if t.Status.Backlog+t.Status.Held == 0 && now.Sub(t.UpdatedAt) > age && t.KeepUntil.Before(now) && len(s.classes[name]) == 0 {
			*t = tenant{minutes: t.minutes, days: t.days, pruned: true}
		}
	}
}

func (s *Store) LoadShard(ctx context.Context, shard int, now time.Time) (store.StoredShard, error) {
	if err := s.lock(ctx); err != nil {
		return store.StoredShard{}, err
	}
	defer s.mu.Unlock()
	if shard < 0 || shard >= len(s.shards) {
		return store.StoredShard{}, store.ErrNotFound
	}
	sh := &s.shards[shard]
	stored := store.StoredShard{ShardState: store.ShardState{ShardSummary: sh.ShardSummary, State: bytes.Clone(sh.state)}}
	for t := range s.allRows {
		if t.Shard != shard {
			continue
		}
		if stored.HasClasses = stored.HasClasses || t.Class != "" && t.KeepUntil.After(now); isAwake(t, now) {
			stored.Tenants = append(stored.Tenants, cloneState(t.TenantState))
		}
	}
	slices.SortFunc(stored.Tenants, store.TenantState.Compare)
	for _, page := range sh.journal {
		stored.Journal = append(stored.Journal, clonePage(page))
	}
	return stored, nil
}

func (s *Store) Tenant(ctx context.Context, name string) (store.Tenant, error) {
	if err := s.lock(ctx); err != nil {
		return store.Tenant{}, err
	}
	defer s.mu.Unlock()
	t := s.tenants[name]
	if t == nil || t.pruned {
		return store.Tenant{}, store.ErrNotFound
	}
	return t.clone(), nil
}

func (s *Store) Tenants(ctx context.Context, q store.TenantQuery) ([]store.Tenant, int64, error) {
	if err := s.lock(ctx); err != nil {
		return nil, 0, err
	}
	defer s.mu.Unlock()
	compare, err := tenantOrder(q.Sort, s.now())
	if err = cmp.Or(err, input.CheckPage(q.Page)); err != nil || !input.IsText(q.Search) {
		return nil, 0, err
	}
	var matches []*tenant
	search := input.Fold(q.Search)
	for name, t := range s.tenants {
		if since := t.Status.FailingSince; !q.FailingBy.IsZero() && (since.IsZero() || since.After(q.FailingBy)) {
			continue
		}
		if !t.pruned && t.waitsAs(q) && (!q.Waiting || t.Status.Backlog > 0) && (search == "" || strings.Contains(input.Fold(name), search)) {
			matches = append(matches, t)
		}
	}
	sign := 1
	if q.Reverse {
		sign = -1
	}
	slices.SortFunc(matches, func(a, b *tenant) int { return cmp.Or(sign*compare(a, b), cmp.Compare(a.Tenant, b.Tenant)) })
	var page []store.Tenant
	for _, t := range pageOf(matches, q.Page) {
		page = append(page, t.clone())
	}
	return page, int64(len(matches)), nil
}

func (t *tenant) waitsAs(q store.TenantQuery) bool {
	st := t.Status
	waits := st.Backlog+st.Held > 0
	return (len(q.WaitingOn) == 0 || waits && slices.Contains(q.WaitingOn, st.WaitingOn)) &&
		(q.Shards == nil || waits && slices.Contains(q.Shards, t.Shard)) &&
		(q.OldestBy.IsZero() || waits && !st.Oldest.IsZero() && !st.Oldest.After(q.OldestBy))
}

func (t *tenant) drainAt() time.Time {
	if t.Status.DrainAt.IsZero() && t.Status.Backlog > 0 {
		return time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	return t.Status.DrainAt
}

func tenantOrder(by store.TenantSort, now time.Time) (func(a, b *tenant) int, error) {
	switch by {
	case store.ByName, "":
		return func(a, b *tenant) int { return cmp.Compare(a.Tenant, b.Tenant) }, nil
	case store.ByBacklog:
		return mostFirst(func(t *tenant) int64 { return t.Status.Backlog + t.Status.Held }), nil
	case store.ByOldest:
		return oldestFirst, nil
	case store.ByETA:
		return func(a, b *tenant) int { return b.drainAt().Compare(a.drainAt()) }, nil
	case store.ByRate:
		return mostFirst(func(t *tenant) float64 { return t.rate(now) }), nil
	case store.ByReceived:
		return mostFirst(func(t *tenant) int64 { return t.Counters.Received }), nil
	case store.ByDelivered:
		return mostFirst(func(t *tenant) int64 { return t.Counters.Delivered }), nil
	case store.ByDead:
		return mostFirst(func(t *tenant) int64 { return t.Counters.Dead }), nil
	}
	return nil, fmt.Errorf("tenants cannot be sorted by %q", by)
}

func mostFirst[N cmp.Ordered](key func(*tenant) N) func(a, b *tenant) int {
	return func(a, b *tenant) int { return cmp.Compare(key(b), key(a)) }
}

// oldestFirst puts tenants with nothing waiting last.
func oldestFirst(a, b *tenant) int {
	x, y := a.Status.Oldest, b.Status.Oldest
	if x.IsZero() || y.IsZero() {
		return y.Compare(x)
	}
	return x.Compare(y)
}

func (t *tenant) rate(now time.Time) float64 {
	if now.Sub(t.UpdatedAt) >= store.RateLifetime {
		return 0
	}
	return t.Status.Rate
}
