package memstore

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

type session struct {
	store.WorkerRow
	lastCommit int64
}

type shard struct {
	store.ShardRow
	state   []byte
	journal []store.JournalPage
}

func (s *Store) Join(ctx context.Context, p store.Pool, info store.WorkerInfo) (store.WorkerID, store.View, error) {
	if err := s.lockToWrite(ctx); err != nil {
		return 0, store.View{}, err
	}
	defer s.mu.Unlock()
	if s.pool == nil || *s.pool != p {
		return 0, store.View{}, input.ErrPoolChanged
	}
	s.lastWorker++
	s.sessions = append(s.sessions, &session{WorkerRow: store.WorkerRow{ID: s.lastWorker, WorkerInfo: info, Format: s.formats.Newest(), SeenAt: s.now()}})
	return s.lastWorker, s.view(), nil
}

func (s *Store) View(ctx context.Context) (store.View, error) {
	if err := s.lock(ctx); err != nil {
		return store.View{}, err
	}
	defer s.mu.Unlock()
	return s.view(), nil
}

func (s *Store) CapBook(ctx context.Context) ([]byte, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return bytes.Clone(s.ledger), nil
}

func (s *Store) UpdateCap(ctx context.Context, w store.WorkerID, update func([]byte, []store.WorkerID) []byte) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.session(w) == nil {
		return store.ErrFenced
	}
	live := make([]store.WorkerID, len(s.sessions))
	for i, other := range s.sessions {
		live[i] = other.ID
	}
	s.ledger = bytes.Clone(update(bytes.Clone(s.ledger), live))
	return nil
}

func (s *Store) view() store.View {
	v := store.View{
		Now: s.now(), Version: s.version, Format: s.format, Lead: s.lead.Owner,
		Workers: make([]store.WorkerRow, len(s.sessions)),
		Shards:  make([]store.ShardRow, len(s.shards)),
	}
	for i, w := range s.sessions {
		v.Workers[i] = w.WorkerRow
		v.Workers[i].Status = cloneStatus(w.Status)
	}
	for i := range s.shards {
		v.Shards[i] = s.shards[i].ShardRow
	}
	return v
}

func cloneStatus(st store.WorkerStatus) store.WorkerStatus {
	st.Clock = st.Clock.Round(0)
	st.Problems, st.ClassBusy = slices.Clone(st.Problems), maps.Clone(st.ClassBusy)
	st.Loans = slices.Clone(st.Loans)
	if st.Lag != nil {
		lag := *st.Lag
		lag.Inbox = slices.Clone(lag.Inbox)
		st.Lag = &lag
	}
	return st
}

// session returns nil for one that has ended.
func (s *Store) session(id store.WorkerID) *session {
	for _, w := range s.sessions {
		if w.ID == id {
			return w
		}
	}
	return nil
}

// running reports whether any session is live.
func (s *Store) running() bool {
	now := s.now()
	return slices.ContainsFunc(s.sessions, func(w *session) bool { return w.Live(now) })
}

// lease returns nil for a number that is neither a shard's nor store.Lead.
func (s *Store) lease(n int) *shard {
	switch {
	case n == store.Lead:
		return &s.lead
	case n >= 0 && n < len(s.shards):
		return &s.shards[n]
	}
	return nil
}

func (s *Store) release(id store.WorkerID, n int) {
	if l := s.lease(n); l != nil && l.Owner == id {
		l.Owner = 0
	}
}

func (s *Store) end(id store.WorkerID) {
	s.sessions = slices.DeleteFunc(s.sessions, func(w *session) bool { return w.ID == id })
	for n := store.Lead; n < len(s.shards); n++ {
		s.release(id, n)
	}
}
