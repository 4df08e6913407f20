package memstore

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) ForgetTenant(ctx context.Context, name string) (found bool, err error) {
	if err := message.CheckTenant(name); err != nil {
		return false, err
	}
	if err := s.lockToWrite(ctx); err != nil {
		return false, err
	}
	defer s.mu.Unlock()
	if t := s.tenants[name]; t != nil && t.Status.Backlog+t.Status.Held > 0 {
		return false, store.ErrInUse
	}
	var deleted []policy.Key
	for key, r := range s.rules {
		if key.IsOf(name) {
			if deleted = append(deleted, key); r.Settings != nil {
				return false, store.ErrInUse
			}
		}
	}
	if err := s.requireFormat(store.SecondFormat); err != nil {
		return false, err
	}
	for _, key := range deleted {
		s.rules[input.Gap] = rule{input.Rule{Key: input.Gap}, max(s.rules[input.Gap].version, s.rules[key].version)}
		delete(s.rules, key)
	}
	count := func() int { return len(s.tenants) + len(s.classes) + len(s.dead) + len(s.orders) + len(s.history) }
	before := count()
	delete(s.tenants, name)
	delete(s.classes, name)
	s.dead = slices.DeleteFunc(s.dead, func(d *deadLetter) bool { return d.Tenant == name })
	s.orders = slices.DeleteFunc(s.orders, func(o *order) bool { return o.Tenant == name })
	s.history = slices.DeleteFunc(s.history, func(e edit) bool { return e.IsOf(name) })
	return count() < before, nil
}
