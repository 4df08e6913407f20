package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

// A stream's identity tells it from an earlier one of the same name. It is the creation time that
// the stream had when Weir first saw it. That has to be written down: after a restart, an edit and
// another restart, a lone server before 2.15 can report the first restart as the creation time.
const (
	// keyIdentity is in metadata that goes when the stream does: the consumer's for the source,
	// and their own for Weir's streams.
	keyIdentity = "weir.identity"
	// These two are in the inbox's metadata once they differ, in case the consumer is deleted.
	keySourceIdentity = "weir.source.identity"
	keySourceCreated  = "weir.source.created"
)

func created(stream *jetstream.StreamInfo) int64 { return stream.Created.UnixNano() }

// number returns 0 for a key that is missing or holds no number.
func number(metadata map[string]string, key string) int64 {
	n, _ := strconv.ParseInt(metadata[key], 10, 64)
	return n
}

// partition is part of every message's ID.
func (d *durable) partition(identity int64) string { return fmt.Sprintf("%s@%d", d.stream, identity) }

// identify returns the source's identity. The consumer is nil if there is none.
func (d *durable) identify(ctx context.Context, stream *jetstream.StreamInfo, consumer *jetstream.ConsumerInfo) (int64, error) {
	if consumer != nil && number(consumer.Config.Metadata, keyIdentity) != 0 {
		return number(consumer.Config.Metadata, keyIdentity), nil
	}
	inbox, err := d.streamInfo(ctx, d.inbox)
	switch {
	case err == nil && number(inbox.Config.Metadata, keySourceCreated) == created(stream):
		return number(inbox.Config.Metadata, keySourceIdentity), nil
	case err == nil, errors.Is(err, jetstream.ErrStreamNotFound):
		return created(stream), nil
	}
	return 0, err
}

// sighting is one of Weir's streams, as it was seen once.
type sighting struct{ identity, created int64 }

func (s *logStream) identify(info *jetstream.StreamInfo) int64 {
	// A stream that never held a record may be a new one, made from the old one's saved settings.
	if noted := number(info.Config.Metadata, keyIdentity); noted > 0 && noted <= created(info) && info.State.LastSeq > 0 {
		return noted
	}
	// An edit can drop the metadata.
	if last := s.seen.Load(); last != nil && last.created == created(info) {
		return last.identity
	}
	return created(info)
}

// see remembers the stream's identity, and returns it.
func (s *logStream) see(info *jetstream.StreamInfo) int64 {
	now := s.identify(info)
	last := s.seen.Swap(&sighting{now, created(info)})
	if last != nil && last.identity != now && last.identity != number(info.Config.Metadata, keyIdentity) {
		s.log.Error("a stream of Weir's was deleted and has been recreated; the messages it held are lost", "stream", s.name)
	}
	return now
}

// end returns the position after the stream's last record.
func (s *logStream) end(info *jetstream.StreamInfo) broker.Position {
	return broker.Position{Log: s.identify(info), Offset: int64(info.State.LastSeq) + 1}
}

// within reports whether at is a place in the stream, or its end. A worker that knows no
// identities names the stream by its creation time of the day, which only ever moves forward.
func (s *logStream) within(info *jetstream.StreamInfo, at broker.Position) bool {
	end := s.end(info)
	return end.Log <= at.Log && at.Log <= created(info) && at.Offset <= end.Offset
}
