package natsbroker

import (
	"context"
	"fmt"

	"github.com/weir/weir/internal/broker"
)

func (in *inbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return in.trim(ctx, in.subject(shard), below)
}

func (d *delayLog) Trim(ctx context.Context, _ int, tenant string, below broker.Position) error {
	return d.trim(ctx, d.subject(tenant), below)
}

// trim purges the subject's records before below. Appends to the stream wait meanwhile.
func (s *logStream) trim(ctx context.Context, subject string, below broker.Position) error {
	// A purge up to sequence 0, and on some servers 1, takes the whole subject.
	if below.Offset < 2 {
		return nil
	}
	info, err := s.streamInfo(ctx, s.name)
	if err != nil || !s.within(info, below) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	msg, err := s.conn.RequestWithContext(ctx, s.api+"STREAM.PURGE."+s.name, fmt.Appendf(nil, `{"filter":%q,"seq":%d}`, subject, below.Offset))
	if err == nil {
		_, err = parseAnswer(msg)
	}
	if err != nil {
		return fmt.Errorf("trim stream %s: %w", s.name, err)
	}
	return nil
}
