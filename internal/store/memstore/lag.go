package memstore

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
)

func (s *Store) findLag(at time.Time) (int, bool) {
	return slices.BinarySearchFunc(s.lag, at, func(l store.LagSample, at time.Time) int { return l.At.Compare(at) })
}

func (s *Store) PutLag(ctx context.Context, sample store.LagSample) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.pool == nil {
		return store.ErrNotFound
	}
	if i, found := s.findLag(sample.At); !found {
		first, _ := s.findLag(sample.At.Add(-store.LagLifetime))
		s.lag = slices.Insert(s.lag, i, sample)[first:]
	}
	return nil
}

func (s *Store) LagSamples(ctx context.Context, from time.Time, step time.Duration) (merged []store.LagSample, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	stepOf := func(l store.LagSample) int64 { return l.At.Unix() / int64(step.Seconds()) }
	first, _ := s.findLag(from)
	for _, l := range s.lag[first:] {
		if len(merged) == 0 || stepOf(merged[len(merged)-1]) != stepOf(l) {
			merged = append(merged, store.LagSample{})
		}
		m := &merged[len(merged)-1]
		m.At, m.Source = l.At, max(m.Source, l.Source)
		m.InboxRecords, m.ReadyTenants = max(m.InboxRecords, l.InboxRecords), max(m.ReadyTenants, l.ReadyTenants)
	}
	return merged, nil
}
