package postgres

import (
	"context"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) PutBlob(ctx context.Context, id message.ID, data []byte) error {
	b := s.beginWrite()
	b.Queue(`DELETE FROM weir.blobs WHERE pool = $1 AND id = $2 AND freed_at + $3 < now()`, s.pool, id[:], input.FreedBlobLifetime)
	b.Queue(`INSERT INTO weir.blobs (pool, id, data) VALUES ($1, $2, coalesce($3::bytea, '')) ON CONFLICT DO NOTHING`, s.pool, id[:], data)
	return failed("store a large message", b.commit(ctx, s.db))
}

func (s *Store) Blob(ctx context.Context, id message.ID) (data []byte, err error) {
	err = s.db.QueryRow(ctx, `SELECT (SELECT data FROM weir.blobs WHERE pool = $1 AND id = $2)`, s.pool, id[:]).Scan(&data)
	return data, failed("read a large message", err)
}
