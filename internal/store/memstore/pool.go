package memstore

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) Define(ctx context.Context, d store.Definition) (store.Pool, bool, error) {
	if err := input.CheckDefinition(d); err != nil {
		return store.Pool{}, false, err
	}
	if err := s.lockToWrite(ctx); err != nil {
		return store.Pool{}, false, err
	}
	defer s.mu.Unlock()
	created := s.pool == nil
	if created {
		s.pool, s.shards = &store.Pool{Definition: d}, make([]shard, d.Shards)
	}
	return *s.pool, created, nil
}

func (s *Store) Pool(ctx context.Context) (store.Pool, error) {
	if err := s.lock(ctx); err != nil {
		return store.Pool{}, err
	}
	defer s.mu.Unlock()
	if s.pool == nil {
		return store.Pool{}, store.ErrNotFound
	}
	return *s.pool, nil
}

func (s *Store) Redefine(ctx context.Context, d store.Definition) error {
	if err := input.CheckDefinition(d); err != nil {
		return err
	}
	return s.whileStopped(ctx, func() error {
		if s.pool == nil {
			return store.ErrNotFound
		}
		if err := s.checkBuild(); err != nil {
			return err
		}
		if len(s.runs) > 0 || slices.ContainsFunc(s.shards, func(sh shard) bool { return sh.Backlog+sh.Held > 0 || len(sh.journal) > 0 }) {
			return store.ErrBacklog
		}
		shards := make([]shard, d.Shards)
		copy(shards, s.shards)
		s.pool.Definition, s.shards = d, shards
		for name, t := range s.tenants {
			t.Shard = message.ShardOf(name, d.Shards)
		}
		for c := range s.allClasses {
			c.Shard = message.ShardOf(c.Tenant, d.Shards)
		}
		return nil
	})
}

func (s *Store) NextGeneration(ctx context.Context) error {
	return s.whileStopped(ctx, func() error {
		if s.pool == nil {
			return store.ErrNotFound
		}
		if err := s.checkBuild(); err != nil {
			return err
		}
		s.pool.Generation++
		return nil
	})
}

func (s *Store) DeletePool(ctx context.Context) error {
	return s.whileStopped(ctx, func() error {
		s.rows = noRows()
		return nil
	})
}

// whileStopped runs change unless a worker is live, then ends the lapsed sessions: their workers
// may only be frozen.
func (s *Store) whileStopped(ctx context.Context, change func() error) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.running() {
		return store.ErrRunning
	}
	if err := change(); err != nil {
		return err
	}
	for len(s.sessions) > 0 {
		s.end(s.sessions[0].ID)
	}
	return nil
}
