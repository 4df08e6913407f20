package memstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// minutes are in order of At.
type minutes []store.Minute

func (m minutes) find(at time.Time) (int, bool) {
	return slices.BinarySearchFunc(m, at, func(m store.Minute, at time.Time) int { return m.At.Compare(at) })
}

func (m *minutes) add(clock time.Time, c store.Counters) {
	at := clock.Truncate(time.Minute)
	i, found := m.find(at)
	if !found {
		*m = slices.Insert(*m, i, store.Minute{At: at})
	}
	(*m)[i].Add(c)
}

func (m *minutes) prune(from time.Time) {
	i, _ := m.find(from)
	*m = slices.Delete(*m, 0, i)
}

func (m minutes) between(from, to time.Time) minutes {
	i, _ := m.find(from)
	j, _ := m.find(to)
	return m[i:max(i, j)]
}

func (s *Store) pruneCounters(now time.Time, keep store.Retention) {
	if keep.Minutes <= 0 || s.pool == nil {
		return
	}
	if from := now.Add(-keep.Minutes); from.After(s.kept.MinutesFrom) {
		s.kept.MinutesFrom = from
	}
	if from := now.Add(-keep.Usage()).Truncate(store.Day); keep.Usage() > 0 && from.After(s.kept.From) {
		s.kept.From = from
	}
	s.minutes.prune(s.kept.MinutesFrom)
	for _, t := range s.tenants {
		for _, m := range t.minutes.between(time.Time{}, s.kept.MinutesFrom) {
			t.days.add(m.At.Truncate(store.Day), m.Counters)
		}
		t.minutes.prune(s.kept.MinutesFrom)
		t.days.prune(s.kept.From)
	}
}

func (s *Store) UsageKept(ctx context.Context) (store.Kept, error) {
	if err := s.lock(ctx); err != nil {
		return store.Kept{}, err
	}
	defer s.mu.Unlock()
	return s.kept, nil
}

func (s *Store) Totals(ctx context.Context) (store.Counters, error) {
	if err := s.lock(ctx); err != nil {
		return store.Counters{}, err
	}
	defer s.mu.Unlock()
	return s.totals, nil
}

func (s *Store) Minutes(ctx context.Context, tenant string, from, to time.Time) ([]store.Minute, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var all minutes
	if tenant == "" {
		all = s.minutes
	} else if t := s.tenants[tenant]; t != nil {
		all = t.minutes
	}
	return slices.Clone(all.between(from, to)), nil
}

func (s *Store) Usage(ctx context.Context, q store.UsageQuery) ([]store.Usage, error) {
	if err := input.CheckPage(q.Page); err != nil {
		return nil, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var all []store.Usage
	for name, t := range s.tenants {
		u := store.Usage{Tenant: name}
		for _, m := range slices.Concat(t.days.between(q.From, q.To), t.minutes.between(q.From, q.To)) {
			u.Add(m.Counters)
		}
		if u.Counters != (store.Counters{}) {
			all = append(all, u)
		}
	}
	slices.SortFunc(all, func(a, b store.Usage) int {
		if q.ByName {
			return cmp.Compare(a.Tenant, b.Tenant)
		}
		return cmp.Or(cmp.Compare(b.Delivered, a.Delivered), cmp.Compare(a.Tenant, b.Tenant))
	})
	return pageOf(all, q.Page), nil
}
