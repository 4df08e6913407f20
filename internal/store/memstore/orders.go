package memstore

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

type order struct {
	store.Order
	placedAt time.Time
	answer   *store.Answer
}

func (s *Store) PlaceOrder(ctx context.Context, o store.Order) (int64, error) {
	if err := input.CheckOrder(o); err != nil {
		return 0, err
	}
	if err := s.lockToWrite(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	s.version++
	s.lastOrder++
	o.ID = s.lastOrder
	s.orders = append(s.orders, &order{Order: o, placedAt: s.now()})
	return o.ID, nil
}

func (s *Store) Orders(ctx context.Context) ([]store.Order, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var open []store.Order
	for _, o := range s.orders {
		if o.answer == nil && o.Format() <= s.formats.Newest() {
			open = append(open, o.Order)
		}
	}
	return open, nil
}

func (s *Store) answer(a store.Answer) {
	for _, o := range s.orders {
		if o.ID == a.Order && o.answer == nil {
			a.Messages = bytes.Clone(a.Messages)
			o.answer = &a
		}
	}
}

func (s *Store) Answer(ctx context.Context, id int64) (store.Answer, error) {
	if err := s.lock(ctx); err != nil {
		return store.Answer{}, err
	}
	defer s.mu.Unlock()
	for _, o := range s.orders {
		if o.ID == id && o.answer != nil {
			a := *o.answer
			a.Messages = bytes.Clone(a.Messages)
			return a, nil
		}
	}
	return store.Answer{}, store.ErrNotFound
}

func (s *Store) WithdrawOrder(ctx context.Context, id int64) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	s.orders = slices.DeleteFunc(s.orders, func(o *order) bool { return o.ID == id })
	return nil
}
