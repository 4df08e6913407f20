package postgres

import (
	"context"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) PlaceOrder(ctx context.Context, o store.Order) (id int64, err error) {
	if err := input.CheckOrder(o); err != nil {
		return 0, err
	}
	b := s.beginEdit(store.FirstFormat)
	b.Queue(`UPDATE weir.versions SET version = version + 1 WHERE pool = $1`, s.pool)
	b.Queue(`INSERT INTO weir.orders (pool, kind, tenant, count) VALUES ($1, $2, $3, $4) RETURNING id`,
		s.pool, string(o.Kind), o.Tenant, o.Count).QueryRow(into(&id))
	err = b.commit(ctx, s.db)
	return id, failed("place an order", err)
}

func (s *Store) Orders(ctx context.Context) (orders []store.Order, err error) {
	b := newBatch(beginSnapshot)
	b.Queue(`SELECT id, kind, tenant, count FROM weir.orders WHERE pool = $1 AND answer IS NULL ORDER BY id`, s.pool).
		Query(collect(&orders, func(o *store.Order) []any { return []any{&o.ID, (*string)(&o.Kind), &o.Tenant, &o.Count} }))
	err = b.commit(ctx, s.db)
	return orders, failed("read the orders", err)
}

func (s *Store) Answer(ctx context.Context, order int64) (a store.Answer, err error) {
	err = s.db.QueryRow(ctx, `SELECT id, answer, messages FROM weir.orders WHERE pool = $1 AND id = $2 AND answer IS NOT NULL`,
		s.pool, order).Scan(&a.Order, &a.Count, &a.Messages)
	return a, failed("read an answer", err)
}

func (s *Store) WithdrawOrder(ctx context.Context, order int64) error {
	b := s.beginWrite()
	b.Queue(`DELETE FROM weir.orders WHERE pool = $1 AND id = $2`, s.pool, order)
	return failed("withdraw an order", b.commit(ctx, s.db))
}
