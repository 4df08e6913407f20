package memstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	if err := s.lock(ctx); err != nil {
		return store.View{}, err
	}
	defer s.mu.Unlock()
	w := s.session(c.Worker)
	if w == nil {
		return store.View{}, store.ErrFenced
	}
	if c.Number > w.lastCommit {
		if err := s.check(c); err != nil {
			return store.View{}, err
		}
		w.lastCommit, w.Status = c.Number, cloneStatus(c.Status)
		for i := range c.Shards {
			s.commitShard(&c.Shards[i], w.Status.Clock)
		}
		if c.RaiseFormat > s.format && len(s.olderThan(c.RaiseFormat)) == 0 {
			s.format = c.RaiseFormat
		}
		s.moveLeases(c)
	}
	w.Beat++
	w.SeenAt = s.now()
	return s.view(), nil
}

// check refuses what Postgres would, so that a simulation finds it too.
func (s *Store) check(c *store.Commit) error {
	for i := range c.Shards {
		sc := &c.Shards[i]
		if l := s.lease(sc.Shard); l == nil || sc.Shard == store.Lead || l.Owner != c.Worker {
			return store.ErrFenced
		}
		if name, ok := repeated(sc.Tenants, func(t *store.TenantCommit) lane { return lane{t.Tenant, t.Class} }); ok {
			return fmt.Errorf("%w: tenant %q is named twice", store.ErrRefused, name)
		}
		if slices.ContainsFunc(sc.Tenants, func(t store.TenantCommit) bool { return !input.IsText(t.Tenant) || !input.IsText(t.Class) }) {
			return fmt.Errorf("%w: a tenant's name is not text", store.ErrRefused)
		}
		if key, ok := repeated(sc.PutRuns, func(r *store.Run) store.RunKey { return r.RunKey }); ok {
			return fmt.Errorf("%w: run %v is put twice", store.ErrRefused, key)
		}
		for _, r := range sc.PutRuns {
			if r.First < 1 || r.Count < 0 {
				return fmt.Errorf("%w: run %v of %d messages is out of range", store.ErrRefused, r.RunKey, r.Count)
			}
		}
	}
	return nil
}

func repeated[T any, K comparable](items []T, key func(*T) K) (k K, found bool) {
	seen := make(map[K]bool, len(items))
	for i := range items {
		if k = key(&items[i]); seen[k] {
			return k, true
		}
		seen[k] = true
	}
	return k, false
}

func (s *Store) commitShard(c *store.ShardCommit, clock time.Time) {
	sh := &s.shards[c.Shard]
	sh.ShardSummary, sh.state = c.ShardSummary, bytes.Clone(c.State)
	for i := range c.Tenants {
		if t := &c.Tenants[i]; t.Class == "" {
			s.putTenant(c.Shard, t, clock)
		} else {
			s.putClass(c.Shard, t, clock)
		}
	}
	sh.journal = slices.DeleteFunc(sh.journal, func(p store.JournalPage) bool { return p.Number < c.Journal.DeleteBefore })
	if c.Journal.Put.Entries != nil {
		sh.journal = append(sh.journal, clonePage(c.Journal.Put))
	}
	if added := c.Added(); added != (store.Counters{}) {
		s.totals.Add(added)
		s.minutes.add(clock, added)
	}
	for _, r := range c.PutRuns {
		s.putRun(c.Shard, r)
	}
	for _, k := range c.DeleteRuns {
		s.deleteRun(k)
	}
	for _, d := range c.Dead {
		s.addDeadLetter(d)
	}
	for _, id := range c.FreeBlobs {
		s.freeBlob(id)
	}
	for _, a := range c.Answers {
		s.answer(a)
	}
}

func (s *Store) moveLeases(c *store.Commit) {
	for _, n := range c.Release {
		s.release(c.Worker, n)
	}
	for _, e := range c.Evict {
		if w := s.session(e.Worker); w != nil && w.ID != c.Worker && w.Beat == e.Beat {
			s.end(w.ID)
		}
	}
	for _, n := range c.Acquire {
		if l := s.lease(n); l != nil && l.Owner == 0 {
			l.Owner = c.Worker
			l.Epoch++
		}
	}
	if c.Leave {
		s.end(c.Worker)
	}
}
