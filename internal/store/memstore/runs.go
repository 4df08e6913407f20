package memstore

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/weir/weir/internal/store"
)

type lane struct{ tenant, class string }

func laneOf(k store.RunKey) lane { return lane{k.Tenant, k.Class} }

type run struct {
	store.Run
	shard int
}

func (s *Store) Runs(ctx context.Context, after []store.RunKey, entries int) ([][]store.Run, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	found := make([][]store.Run, len(after))
	for i, k := range after {
		count := 0
		for _, r := range s.runsAfter(k) {
			found[i] = append(found[i], cloneRun(r.Run))
			if count += r.Count; count >= max(entries, 1) {
				break
			}
		}
	}
	return found, nil
}

func (s *Store) Floors(ctx context.Context, after []store.RunKey) ([]int64, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	floors := make([]int64, len(after))
	for i, k := range after {
		floors[i] = math.MaxInt64
		for _, r := range s.runsAfter(k) {
			floors[i] = min(floors[i], r.Low)
		}
	}
	return floors, nil
}

func (s *Store) LowestRuns(ctx context.Context, shard, limit int) ([]store.Run, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var found []store.Run
	for _, runs := range s.runs {
		for _, r := range runs {
			if r.shard == shard {
				found = append(found, r.Run)
			}
		}
	}
	slices.SortFunc(found, func(a, b store.Run) int {
		return cmp.Or(cmp.Compare(a.Low, b.Low), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.First, b.First))
	})
	found = pageOf(found, store.Page{Limit: max(limit, 0)})
	for i, r := range found {
		found[i] = cloneRun(r)
	}
	return found, nil
}

func cloneRun(r store.Run) store.Run {
	r.Entries = bytes.Clone(r.Entries)
	return r
}

// findRun returns the lane's runs, and where k is or would be among them.
func (s *Store) findRun(k store.RunKey) (runs []run, i int, found bool) {
	runs = s.runs[laneOf(k)]
	i, found = slices.BinarySearchFunc(runs, k.First, func(r run, first int64) int { return cmp.Compare(r.First, first) })
	return runs, i, found
}

func (s *Store) runsAfter(k store.RunKey) []run {
	runs, i, found := s.findRun(k)
	if found {
		i++
	}
	return runs[i:]
}

func (s *Store) putRun(shard int, r store.Run) {
	runs, i, found := s.findRun(r.RunKey)
	if !found {
		runs = slices.Insert(runs, i, run{})
	}
	runs[i] = run{cloneRun(r), shard}
	s.runs[laneOf(r.RunKey)] = runs
}

func (s *Store) deleteRun(k store.RunKey) {
	// Runs go from the front, so move what is before the gap and not what is after it.
	if runs, i, found := s.findRun(k); found {
		copy(runs[1:], runs[:i])
		runs[0] = run{}
		s.setRuns(laneOf(k), runs[1:])
	}
}

func (s *Store) setRuns(l lane, runs []run) {
	if len(runs) == 0 {
		delete(s.runs, l)
		return
	}
	s.runs[l] = runs
}
