// Package memstore keeps a pool's store in memory, for the demo and the simulation.
// It starts no goroutine, and shares no memory with its callers.
package memstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// Store implements store.Store.
type Store struct {
	*database
	formats store.Formats
}

// database is what the builds of one pool share.
type database struct {
	mu     sync.Mutex
	offset time.Duration
	// IDs outlive DeletePool, so that a session from before it stays fenced.
	lastWorker          store.WorkerID
	lastOrder, lastDead int64
	rows
}

var _ store.Store = (*Store)(nil)

// rows is what DeletePool removes.
type rows struct {
	pool       *store.Pool
	format     int
	version    int64
	lastSerial int64
	sessions   []*session // in order of ID
	lead       shard
	shards     []shard
	ledger     []byte

	tenants map[string]*tenant
	totals  store.Counters
	minutes minutes
	lag     []store.LagSample // in order of At
	kept    store.Kept
	classes map[string]map[string]*store.Tenant // by tenant and class
	runs    map[lane][]run                      // in order of First, never empty

	rules   map[policy.Key]rule
	history []edit
	orders  []*order      // in order of ID
	dead    []*deadLetter // in order of ID
	blobs   map[message.ID]blob
}

// New returns an empty store.
func New() *Store { return &Store{database: &database{rows: noRows()}, formats: store.Known()} }

func noRows() rows {
	return rows{
		format:  store.FirstFormat,
		tenants: map[string]*tenant{},
		classes: map[string]map[string]*store.Tenant{},
		runs:    map[lane][]run{},
		rules:   map[policy.Key]rule{},
		blobs:   map[message.ID]blob{},
	}
}

// SetClockOffset puts the store's clock that far ahead of time.Now.
func (s *Store) SetClockOffset(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offset = d
}

// now has no monotonic reading, like a time that came from a database.
func (s *Store) now() time.Time { return time.Now().Add(s.offset).Round(0) }

// lock takes the mutex, unless ctx has ended.
func (s *Store) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	return nil
}

// lockToWrite is lock for a change that a build older than the pool may not make.
func (s *Store) lockToWrite(ctx context.Context) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	err := s.checkBuild()
	if err != nil {
		s.mu.Unlock()
	}
	return err
}

func (s *Store) Prune(ctx context.Context, keep store.Retention) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	now := s.now()
	s.pruneCounters(now, keep)
	if keep.DeadLetters > 0 {
		s.dead = slices.DeleteFunc(s.dead, func(d *deadLetter) bool {
			return !d.Replaying && now.Sub(d.At) > keep.DeadLetters
		})
	}
	if keep.History > 0 {
		s.history = slices.DeleteFunc(s.history, func(e edit) bool { return now.Sub(e.at) > keep.History })
	}
	s.dropOldSecrets(now)
	s.pruneClasses(now)
	s.pruneTenants(now, keep.Tenants)
	s.orders = slices.DeleteFunc(s.orders, func(o *order) bool { return now.Sub(o.placedAt) > input.OrderLifetime })
	maps.DeleteFunc(s.blobs, func(_ message.ID, b blob) bool { return b.forgotten(now) })
	return nil
}

func pageOf[T any](all []T, p store.Page) []T {
	all = all[min(p.Offset, len(all)):]
	return all[:min(p.Limit, len(all))]
}
