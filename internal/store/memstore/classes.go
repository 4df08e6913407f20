package memstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) putClass(shard int, c *store.TenantCommit, clock time.Time) {
	if s.classes[c.Tenant] == nil {
		s.classes[c.Tenant] = map[string]*store.Tenant{}
	}
	t := s.classes[c.Tenant][c.Class]
	if t == nil {
		t = &store.Tenant{}
		s.classes[c.Tenant][c.Class] = t
	}
	t.TenantState, t.Shard, t.UpdatedAt = cloneState(c.TenantState), shard, clock
	if c.LastError != "" {
		t.LastError, t.LastErrorAt = c.LastError, c.LastErrorAt
	}
	t.Counters.Add(c.Add)
}

func (s *Store) allClasses(yield func(*store.Tenant) bool) {
	for _, classes := range s.classes {
		for _, c := range classes {
			if !yield(c) {
				return
			}
		}
	}
}

func (s *Store) pruneClasses(now time.Time) {
	for tenant, classes := range s.classes {
		for place, c := range listedFirst(classes) {
			before := now.Add(-input.ClassLifetime)
			if place >= store.MaxClasses {
				before = now.Add(-input.UnlistedClassLifetime)
			}
			if c.Status.Backlog+c.Status.Held == 0 && c.UpdatedAt.Before(before) && c.KeepUntil.Before(before) {
				delete(classes, c.Class)
			}
		}
		if len(classes) == 0 {
			delete(s.classes, tenant)
		}
	}
}

func listedFirst(classes map[string]*store.Tenant) []*store.Tenant {
	busy := func(c *store.Tenant) int64 { return min(c.Status.Backlog+c.Status.Held, 1) }
	return slices.SortedFunc(maps.Values(classes), func(a, b *store.Tenant) int {
		return cmp.Or(cmp.Compare(busy(b), busy(a)), b.UpdatedAt.Compare(a.UpdatedAt), cmp.Compare(a.Class, b.Class))
	})
}

func (s *Store) Classes(ctx context.Context, tenant string) (classes []store.Tenant, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	rows := listedFirst(s.classes[tenant])
	rows = rows[:min(len(rows), store.MaxClasses)]
	slices.SortFunc(rows, func(a, b *store.Tenant) int { return cmp.Compare(a.Class, b.Class) })
	for _, row := range rows {
		c := *row
		c.TenantState = cloneState(c.TenantState)
		classes = append(classes, c)
	}
	return classes, nil
}
