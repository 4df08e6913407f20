package memstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

type rule struct {
	input.Rule
	version int64
}

type edit struct {
	policy.Key
	id                             int64
	at, expiresAt, beforeExpiresAt time.Time
	by                             string
	before, after, beforeWhole     []byte
}

func (s *Store) Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error) {
	if err := s.lock(ctx); err != nil {
		return nil, 0, err
	}
	defer s.mu.Unlock()
	var changed []input.Rule
	var restart []policy.Rule
	if after != 0 && s.rules[input.Gap].version > after {
		after, restart = 0, []policy.Rule{{Key: input.Gap, Deleted: true}}
	}
	for _, stored := range s.rules {
		if stored.version > after && (after != 0 || stored.Settings != nil) {
			changed = append(changed, stored.Rule)
		}
	}
	rules, err := input.DecodeRules(changed)
	slices.SortFunc(rules, compareRules)
	return append(restart, rules...), s.version, err
}

func compareRules(a, b policy.Rule) int {
	lastingFirst := -1
	if a.Temporary {
		lastingFirst = 1
	}
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Class, b.Class), cmp.Compare(a.Name, b.Name), lastingFirst)
}

func (s *Store) EditRules(ctx context.Context, by string, rules []policy.Rule) error {
	encoded, err := input.EncodeRules(rules)
	if err != nil {
		return err
	}
	if err := s.lockToWrite(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if err := input.CheckUnchanged(rules, s.changedAt); err != nil {
		return err
	}
	if err := s.requireFormat(s.formats.Needed(rules)); err != nil {
		return err
	}
	next, now := s.version+1, s.now()
	for _, r := range encoded {
		old := s.rules[r.Key]
		if bytes.Equal(old.Settings, r.Settings) && old.ExpiresAt.Equal(r.ExpiresAt) {
			continue
		}
		s.version = next
		s.rules[r.Key] = rule{r, next}
		e := edit{
			Key: r.Key, id: next, at: now, by: by,
			before: old.Redacted, beforeExpiresAt: old.ExpiresAt, after: r.Redacted, expiresAt: r.ExpiresAt,
		}
		if r.LosesSecrets {
			e.beforeWhole = old.Settings
		}
		s.history = append(s.history, e)
	}
	return nil
}

// changedAt takes a rule that has no row for one that may have been forgotten.
func (s *Store) changedAt(k policy.Key) int64 {
	return cmp.Or(s.rules[k].version, s.rules[input.Gap].version)
}

func (s *Store) History(ctx context.Context, name string, limit int) ([]store.Edit, error) {
	if err := input.CheckPage(store.Page{Limit: limit}); err != nil {
		return nil, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var edits []store.Edit
	for _, h := range slices.Backward(s.history) {
		if name != "" && h.Name != name {
			continue
		}
		e, err := h.decode()
		if err != nil {
			return nil, err
		}
		if edits = append(edits, e); len(edits) == limit {
			break
		}
	}
	return edits, nil
}

func (s *Store) Undoable(ctx context.Context, id int64) (changes []store.Undoable, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	for _, h := range s.history {
		if h.id != id || s.now().Sub(h.at) >= store.UndoWithin {
			continue
		}
		u := store.Undoable{BeforeExpiresAt: h.beforeExpiresAt}
		u.Edit, err = h.decode()
		if err := cmp.Or(err, decodeSettings(h.beforeWhole, &u.BeforeWhole)); err != nil {
			return nil, err
		}
		changes = append(changes, u)
	}
	return changes, nil
}

// dropOldSecrets forgets what was kept for edits that can no longer be undone.
func (s *Store) dropOldSecrets(now time.Time) {
	for i := range s.history {
		if h := &s.history[i]; now.Sub(h.at) >= store.UndoWithin {
			h.beforeWhole = nil
		}
	}
}

func (h edit) decode() (store.Edit, error) {
	e := store.Edit{ID: h.id, At: h.at, By: h.by, Key: h.Key, ExpiresAt: h.expiresAt}
	err := cmp.Or(decodeSettings(h.before, &e.Before), decodeSettings(h.after, &e.After))
	return e, err
}

func decodeSettings(data []byte, into **policy.Settings) error {
	if data == nil {
		return nil
	}
	return json.Unmarshal(data, into)
}
