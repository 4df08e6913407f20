package kafkabroker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

const (
	// queueDepth is the chunk being handled, and the next.
	queueDepth = 2
	// maxDecoders is how many partitions may hold decompressed records at once.
	maxDecoders = 32
	// messageOverhead is about what a message takes in memory beside its bytes.
	messageOverhead = 256
)

// intake hands one partition's chunks to the handler, in order.
type intake struct {
	partition
	topicID int64
	// origin has the topic's id in it, since a recreated topic uses the same offsets again.
	origin string
	task   string
	queue  chan delivery
	// acknowledged is the offset after the last that was handled, or -1.
	acknowledged atomic.Int64

	// The rest is the fetcher's.
	offset int64
	// placed is false until the offset is known to be one that the group was owed.
	placed   bool
	leader   int32
	queued   int
	fetching bool
	retryAt  time.Time
	// served is when it last got records or an error.
	served time.Time
}

// delivery is a chunk, and the offset to read it from.
type delivery struct {
	chunk
	in   *intake
	from int64
}

func newIntake(p partition, topics layout, offset int64, committed bool) *intake {
	id := topics[p.topic].id
	in := &intake{
		partition: p, topicID: id, origin: fmt.Sprintf("%s/%x", p, id), task: fmt.Sprintf("reading %q", p),
		queue: make(chan delivery, queueDepth), offset: offset, placed: committed, leader: topics.leaderOf(p).id,
	}
	in.acknowledged.Store(-1)
	return in
}

// run reports each delivery on handled, which must have room.
func (in *intake) run(ctx context.Context, handle broker.Handler, decoders chan struct{}, handled chan<- delivery) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case d := <-in.queue:
			if err := in.deliver(ctx, d, handle, decoders); err != nil {
				return &readError{err} // if the generation had ended already, its cause is the one kept
			}
			in.acknowledged.Store(d.next)
			handled <- delivery{in: in, chunk: chunk{size: d.size}}
		}
	}
}

func (in *intake) deliver(ctx context.Context, d delivery, handle broker.Handler, decoders chan struct{}) error {
	var messages []message.Message
	size, decoding := 0, false
	for _, b := range d.batches {
		if b.compressed() && !decoding {
			select {
			case decoders <- struct{}{}:
				decoding = true
				defer func() { <-decoders }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		for r, err := range b.records(d.from) {
			if err != nil {
				return fmt.Errorf("%s: %w", in.task, err)
			}
			if size+r.size > chunkBytes {
				if err := in.flush(ctx, messages, handle); err != nil {
					return err
				}
				messages, size = nil, 0
			}
			messages, size = append(messages, in.message(r)), size+max(r.size, messageOverhead)
		}
	}
	return in.flush(ctx, messages, handle)
}

func (in *intake) flush(ctx context.Context, messages []message.Message, handle broker.Handler) error {
	if len(messages) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	next := messages[len(messages)-1].Origin.Offset + 1 // handle may change them
	if err := handle(ctx, messages); err != nil {
		return err
	}
	in.acknowledged.Store(next)
	return nil
}

func (in *intake) message(r record) message.Message {
	return message.Message{
		Origin: message.Origin{Partition: in.origin, Offset: r.offset, Time: r.millis * int64(time.Millisecond)},
		Topic:  in.topic, Key: r.key, Body: r.value, Headers: r.headers,
	}
}
