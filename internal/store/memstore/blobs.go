package memstore

import (
	"bytes"
	"context"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store/internal/input"
)

type blob struct {
	data    []byte // nil once freed
	freedAt time.Time
}

func (b blob) forgotten(now time.Time) bool {
	return b.data == nil && now.Sub(b.freedAt) > input.FreedBlobLifetime
}

func (s *Store) PutBlob(ctx context.Context, id message.ID, data []byte) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if b, ok := s.blobs[id]; !ok || b.forgotten(s.now()) {
		s.blobs[id] = blob{data: append([]byte{}, data...)}
	}
	return nil
}

func (s *Store) Blob(ctx context.Context, id message.ID) ([]byte, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return bytes.Clone(s.blobs[id].data), nil
}

func (s *Store) freeBlob(id message.ID) {
	if s.blobs[id].data != nil {
		s.blobs[id] = blob{freedAt: s.now()}
	}
}
