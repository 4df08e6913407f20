package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Keys of the inbox stream's metadata.
const (
	keyStartPartition = "weir.start.partition"
	keyStartSequence  = "weir.start.sequence"
)

// start is where in its source a pool begins. The inbox's metadata keeps it, so that a deleted
// consumer comes back neither at the present nor with messages that the pool was told to skip.
// The zero start is the earliest message.
type start struct {
	Partition string
	Sequence  uint64
}

func (s start) metadata() map[string]string {
	return map[string]string{keyStartPartition: s.Partition, keyStartSequence: strconv.FormatUint(s.Sequence, 10)}
}

// inboxNotes returns what the inbox's metadata should say, so that a deleted consumer can be made again.
func (d *durable) inboxNotes(stream, inbox *jetstream.StreamInfo, consumer *jetstream.ConsumerInfo) map[string]string {
	notes, identity := map[string]string{}, number(consumer.Config.Metadata, keyIdentity)
	if first := consumer.Config.OptStartSeq; first > 0 && inbox.Config.Metadata[keyStartPartition] != d.partition(identity) {
		notes = start{Partition: d.partition(identity), Sequence: first}.metadata()
	}
	if identity != created(stream) {
		notes[keySourceIdentity], notes[keySourceCreated] = strconv.FormatInt(identity, 10), strconv.FormatInt(created(stream), 10)
	}
	return notes
}

func (d *durable) startSequence(ctx context.Context, partition string) (uint64, error) {
	if handled := d.handled.Load(); handled != nil && handled.Partition == partition {
		return handled.Sequence, nil
	}
	inbox, err := d.streamInfo(ctx, d.inbox)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	if err != nil || inbox.Config.Metadata[keyStartPartition] != partition {
		return 0, err
	}
	sequence, err := strconv.ParseUint(inbox.Config.Metadata[keyStartSequence], 10, 64)
	if err != nil {
		return 0, mistake("stream %s: remove the metadata %s: %w", d.inbox, keyStartPartition, err)
	}
	return sequence, nil
}

func (d *durable) storeStart(ctx context.Context, s start) error {
	inbox, err := d.streamInfo(ctx, d.inbox)
	if err != nil {
		return err
	}
	inbox.Config.Metadata = merged(inbox.Config.Metadata, s.metadata())
	if _, err := d.js.UpdateStream(ctx, inbox.Config); err != nil {
		return fmt.Errorf("store the pool's start in stream %s: %w", d.inbox, err)
	}
	return nil
}

// Rewind replaces the consumer. If it is cut short, the pool starts at the earliest message.
func (b *Broker) Rewind(ctx context.Context, since time.Time) error {
	s := b.source
	stream, err := b.sourceInfo(ctx)
	if err != nil {
		return err
	}
	if stream.Config.Retention != jetstream.LimitsPolicy {
		return mistake("stream %s has %s retention: it does not keep what was read, so there is nothing to rewind to",
			s.stream, stream.Config.Retention)
	}
	identity, err := s.identify(ctx, stream, nil)
	if err != nil {
		return err
	}
	if err := s.storeStart(ctx, start{}); err != nil {
		return err
	}
	if err := s.remove(ctx); err != nil {
		return err
	}
	config := s.config(stream, identity)
	if !since.IsZero() {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &since
	}
	info, err := s.create(ctx, config)
	if err != nil {
		return err
	}
	return s.storeStart(ctx, start{Partition: s.partition(identity), Sequence: info.Delivered.Stream + 1})
}
