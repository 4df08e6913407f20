package postgres

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// hiddenOpen is the answer of an open order that the first release must not see: see migrations/0006_failures.sql.
const hiddenOpen = -1

func (s *Store) PlaceOrder(ctx context.Context, o store.Order) (id int64, err error) {
	if err := input.CheckOrder(o); err != nil {
		return 0, err
	}
	var answer *int64
	if o.Format() > store.FirstFormat {
		answer = new(int64(hiddenOpen))
	}
	b := s.beginEdit(store.FirstFormat)
	b.Queue(`UPDATE weir.versions SET version = version + 1 WHERE pool = $1`, s.pool)
	row, args := `(pool, kind, tenant, count, answer) VALUES ($1, $2, $3, $4, $5)`, []any{s.pool, string(o.Kind), o.Tenant, o.Count, answer}
	if o.Class != "" { // the first release's schema lacks the column
		row, args = `(pool, kind, tenant, count, answer, class) VALUES ($1, $2, $3, $4, $5, $6)`, append(args, o.Class)
	}
	b.Queue(`INSERT INTO weir.orders `+row+` RETURNING id`, args...).QueryRow(into(&id))
	err = b.commit(ctx, s.db)
	return id, failed("place an order", err)
}

func (s *Store) Orders(ctx context.Context) (orders []store.Order, err error) {
	b := newBatch(beginSnapshot)
	b.Queue(withLaterColumns(`SELECT id, kind, tenant, class, count FROM weir.orders WHERE pool = $1 AND coalesce(answer, $2) = $2 ORDER BY id`),
		s.pool, hiddenOpen).
		Query(collect(&orders, func(o *store.Order) []any { return []any{&o.ID, (*string)(&o.Kind), &o.Tenant, &o.Class, &o.Count} }))
	err = b.commit(ctx, s.db)
	orders = slices.DeleteFunc(orders, func(o store.Order) bool { return o.Format() > s.formats.Newest() })
	return orders, failed("read the orders", err)
}

func (s *Store) Answer(ctx context.Context, order int64) (a store.Answer, err error) {
	err = s.db.QueryRow(ctx, `SELECT id, answer, messages FROM weir.orders WHERE pool = $1 AND id = $2 AND answer <> $3`,
		s.pool, order, hiddenOpen).Scan(&a.Order, &a.Count, &a.Messages)
	return a, failed("read an answer", err)
}

func (s *Store) WithdrawOrder(ctx context.Context, order int64) error {
	b := s.beginWrite()
	b.Queue(`DELETE FROM weir.orders WHERE pool = $1 AND id = $2`, s.pool, order)
	return failed("withdraw an order", b.commit(ctx, s.db))
}
