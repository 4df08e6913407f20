package memstore

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
)

func isDormant(t *store.Tenant, now time.Time) bool {
	return t.KeepUntil.After(now) && t.KeepUntil.Before(store.Forever)
}

func isAwake(t *store.Tenant, now time.Time) bool {
	return t.KeepUntil.After(now) && (!t.KeepUntil.Before(store.Forever) || t.Status.NotBefore.After(now))
}

// allRows yields those of tenants and of classes.
func (s *Store) allRows(yield func(*store.Tenant) bool) {
	for _, t := range s.tenants {
		if !yield(&t.row) {
			return
		}
	}
	s.allClasses(yield)
}

func (s *Store) ListDormant(ctx context.Context, shard int, now time.Time, each func(tenant string, until time.Time)) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	for t := range s.allRows {
		if t.Shard == shard && isDormant(t, now) {
			each(t.Tenant, t.KeepUntil)
		}
	}
	return nil
}

func (s *Store) LoadDormant(ctx context.Context, tenants []string, now time.Time) (rows []store.TenantState, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	for _, name := range tenants {
		if t := s.tenants[name]; t != nil && isDormant(&t.row, now) {
			rows = append(rows, cloneState(t.TenantState))
		}
		for _, c := range s.classes[name] {
			if isDormant(c, now) {
				rows = append(rows, cloneState(c.TenantState))
			}
		}
	}
	slices.SortFunc(rows, store.TenantState.Compare)
	return rows, nil
}
