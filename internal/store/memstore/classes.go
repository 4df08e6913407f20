package memstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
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

func (s *Store) pruneClasses(before time.Time) {
	for tenant, classes := range s.classes {
		maps.DeleteFunc(classes, func(_ string, c *store.Tenant) bool {
			return c.Status.Backlog+c.Status.Held == 0 && c.UpdatedAt.Before(before) && c.KeepUntil.Before(before)
		})
		if len(classes) == 0 {
			delete(s.classes, tenant)
		}
	}
}

func (s *Store) Classes(ctx context.Context, tenant string) (classes []store.Tenant, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	busy := func(c *store.Tenant) int64 { return min(c.Status.Backlog+c.Status.Held, 1) }
	rows := slices.SortedFunc(maps.Values(s.classes[tenant]), func(a, b *store.Tenant) int {
		return cmp.Or(cmp.Compare(busy(b), busy(a)), b.UpdatedAt.Compare(a.UpdatedAt), cmp.Compare(a.Class, b.Class))
	})
	rows = rows[:min(len(rows), store.MaxClasses)]
	slices.SortFunc(rows, func(a, b *store.Tenant) int { return cmp.Compare(a.Class, b.Class) })
	for _, row := range rows {
		c := *row
		c.TenantState = cloneState(c.TenantState)
		classes = append(classes, c)
	}
	return classes, nil
}
