package memstore

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

type deadLetter struct {
	store.DeadLetter
	serial   int64
	replayAt time.Time
}

func (s *Store) addDeadLetter(d store.DeadLetter) {
	s.lastDead++
	d.ID, d.Replaying, d.Message = s.lastDead, false, bytes.Clone(d.Message)
	s.dead = append(s.dead, &deadLetter{DeadLetter: d})
}

func (d *deadLetter) matches(f store.DeadFilter) bool {
	return (f.IDs == nil || slices.Contains(f.IDs, d.ID)) &&
		(f.Tenant == "" || f.Tenant == d.Tenant) && (f.Class == "" || f.Class == d.Class) &&
		(f.Reason == "" || strings.Contains(input.Fold(d.Reason), input.Fold(f.Reason))) &&
		(f.From.IsZero() || !d.At.Before(f.From)) &&
		(f.To.IsZero() || d.At.Before(f.To)) &&
		(!f.Replaying || d.Replaying)
}

func (s *Store) DeadLetters(ctx context.Context, f store.DeadFilter, page store.Page) ([]store.DeadLetter, int64, error) {
	if err := input.CheckPage(page); err != nil {
		return nil, 0, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, 0, err
	}
	defer s.mu.Unlock()
	var matches []store.DeadLetter
	for _, d := range slices.Backward(s.dead) {
		if d.matches(f) {
			listed := d.DeadLetter
			listed.Message = nil
			matches = append(matches, listed)
		}
	}
	return pageOf(matches, page), int64(len(matches)), nil
}

func (s *Store) DeadLetter(ctx context.Context, id int64) (store.DeadLetter, error) {
	if err := s.lock(ctx); err != nil {
		return store.DeadLetter{}, err
	}
	defer s.mu.Unlock()
	i, found := slices.BinarySearchFunc(s.dead, id, func(d *deadLetter, id int64) int { return cmp.Compare(d.ID, id) })
	if !found {
		return store.DeadLetter{}, store.ErrNotFound
	}
	d := s.dead[i].DeadLetter
	d.Message = bytes.Clone(d.Message)
	return d, nil
}

func (s *Store) DeleteDeadLetters(ctx context.Context, f store.DeadFilter) (int64, error) {
	if err := s.lockToWrite(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	before := len(s.dead)
	s.dead = slices.DeleteFunc(s.dead, func(d *deadLetter) bool { return !d.Replaying && d.matches(f) })
	return int64(before - len(s.dead)), nil
}

func (s *Store) ReplayDeadLetters(ctx context.Context, f store.DeadFilter) (int64, error) {
	if err := s.lockToWrite(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	before, now := s.lastSerial, s.now()
	for _, d := range s.dead {
		if !d.Replaying && d.matches(f) {
			s.lastSerial++
			d.Replaying, d.serial, d.replayAt = true, s.lastSerial, now
		}
	}
	if s.lastSerial > before {
		s.version++
	}
	return s.lastSerial - before, nil
}

func (s *Store) Replays(ctx context.Context, maxBytes int) ([]store.Replay, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var queued []store.Replay
	for _, d := range s.dead {
		if d.Replaying {
			queued = append(queued, store.Replay{Serial: d.serial, At: d.replayAt, Message: d.Message})
		}
	}
	slices.SortFunc(queued, func(a, b store.Replay) int { return cmp.Compare(a.Serial, b.Serial) })
	n := 0
	for size := 0; n < min(len(queued), input.MaxReplays) && size < max(maxBytes, 1); n++ {
		queued[n].Message = bytes.Clone(queued[n].Message)
		size += len(queued[n].Message)
	}
	return queued[:n:n], nil
}

func (s *Store) FinishReplays(ctx context.Context, through int64) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	s.dead = slices.DeleteFunc(s.dead, func(d *deadLetter) bool { return d.Replaying && d.serial <= through })
	return nil
}
