package natsbroker

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

// followerLife is how long the server keeps a Follow's consumer that nobody pulls from.
const followerLife = 30 * time.Second

// followLimits allow for two pulls' worth in memory: the one being handled, and the next.
var followLimits = pullLimits{messages: 256, bytes: 600 << 10, expires: 9 * time.Second}

// inbox keeps each shard's log on one subject.
type inbox struct{ *logStream }

func (in *inbox) subject(shard int) string { return in.prefix + strconv.Itoa(shard) }

func (in *inbox) Append(ctx context.Context, shard int, record []byte) error {
	// A caller's own connection may have a reconnect buffer, from which the record would go out late.
	if !in.conn.IsConnected() {
		return fmt.Errorf("append to stream %s: %w", in.name, errDisconnected)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ack, err := in.js.Publish(ctx, in.subject(shard), record, jetstream.WithRetryAttempts(0))
	if err == nil && ack.Stream != in.name {
		err = fmt.Errorf("stream %s took the record", ack.Stream)
	}
	if err != nil {
		return fmt.Errorf("append to stream %s: %w", in.name, err)
	}
	return nil
}

// placeIn returns from, or the stream's start if from is no place in it.
func (in *inbox) placeIn(info *jetstream.StreamInfo, from broker.Position) broker.Position {
	if !in.within(info, from) || from.Offset < 1 {
		return broker.Position{Log: in.identify(info), Offset: 1}
	}
	return from
}

func (in *inbox) resolve(ctx context.Context, from broker.Position) (broker.Position, error) {
	info, err := in.streamInfo(ctx, in.name)
	if err != nil {
		return from, err
	}
	return in.placeIn(info, from), nil
}

func (in *inbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	next, err := in.resolve(ctx, from)
	for err == nil {
		err = in.follow(ctx, shard, &next, handle)
	}
	return fmt.Errorf("follow %s: %w", in.subject(shard), err)
}

// follow reads through a consumer of its own and moves next along. It returns nil when handle
// has blocked for so long that the server may have dropped the consumer.
func (in *inbox) follow(ctx context.Context, shard int, next *broker.Position, handle func(broker.Position, []byte) error) error {
	follower, err := in.createFollower(ctx, shard, next.Offset)
	if err != nil {
		return err
	}
	defer in.deleteFollower(ctx, follower.Name)
	if now, err := in.resolve(ctx, *next); err != nil || now != *next {
		return cmp.Or(err, errRecreated)
	}
	p, err := in.openPuller(follower, 0, followLimits)
	if err != nil {
		return err
	}
	defer p.close()
	for time.Since(p.pulled) < followerLife*2/3 {
		batch, err := p.next(ctx, nil)
		if err != nil {
			return err
		}
		for _, d := range batch {
			// A replica that is behind may start the consumer early.
			if offset := int64(d.Sequence.Stream); offset >= next.Offset {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := handle(broker.Position{Log: next.Log, Offset: offset}, notNil(d.Data)); err != nil {
					return err
				}
				next.Offset = offset + 1
			}
		}
	}
	return nil
}

func (in *inbox) createFollower(ctx context.Context, shard int, offset int64) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	consumer, err := in.js.CreateConsumer(ctx, in.name, jetstream.ConsumerConfig{
		FilterSubject: in.subject(shard), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: uint64(offset),
		AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: followerLife, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return nil, fmt.Errorf("create consumer: %w", err)
	}
	return consumer.CachedInfo(), nil
}

func (in *inbox) deleteFollower(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
	defer cancel()
	_ = in.js.DeleteConsumer(ctx, in.name, name) // If this fails, it expires.
}

func (in *inbox) Fetch(ctx context.Context, shard int, offsets []int64) ([][]byte, error) {
	found, err := in.get(ctx, in.subject(shard), offsets)
	if err != nil {
		return nil, err
	}
	records := make([][]byte, len(offsets))
	for i, offset := range offsets {
		if record, ok := found[offset]; ok {
			records[i] = notNil(record.data)
		}
	}
	return records, nil
}

func (in *inbox) Unread(ctx context.Context, shard int, from broker.Position) (int64, time.Time, error) {
	unread, err := in.seek(ctx, in.subject(shard), func(info *jetstream.StreamInfo) int64 { return in.placeIn(info, from).Offset })
	var oldest time.Time
	if err == nil && unread.records > 0 {
		oldest, err = time.Parse(time.RFC3339Nano, serverHeader(unread.first.header, jetstream.TimeStampHeaer))
	}
	if err != nil {
		return 0, time.Time{}, fmt.Errorf("count records on %s: %w", in.subject(shard), err)
	}
	return unread.records, oldest, nil
}
