package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/wait"
)

// followWait is how long a broker may hold an idle fetch. A new record ends the wait at once.
const followWait = 2 * time.Second

type inbox struct{ *topicLog }

func (in inbox) Append(ctx context.Context, shard int, data []byte) error {
	_, err := in.produce(ctx, shard, 1, func(int) kafka.Record { return kafka.Record{Value: kafka.NewBytes(data)} })
	return err
}

func (in inbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	at, _, err := in.resolve(ctx, shard, from)
	for err == nil {
		var ch chunk
		if ch, at.Offset, err = in.await(ctx, shard, at); err == nil {
			err = handOver(ctx, ch, at, handle)
			at.Offset = max(at.Offset, ch.next)
		}
	}
	return err
}

// resolve returns where reading from that position begins, and the offset where the shard ends.
func (in inbox) resolve(ctx context.Context, shard int, from broker.Position) (broker.Position, int64, error) {
	id, held, err := in.survey(ctx, shard)
	if from.Log != id || from.Offset < held.start || from.Offset > held.end {
		from = broker.Position{Log: id, Offset: held.start}
	}
	return from, held.end, err
}

// await returns the next chunk of the same log, perhaps an empty one, and the offset to read it from.
func (in inbox) await(ctx context.Context, shard int, at broker.Position) (chunk, int64, error) {
	asked := time.Now()
	ch, err := in.fetch(ctx, shard, at.Offset, chunkBytes, followWait)
	if errors.Is(err, kafka.OffsetOutOfRange) {
		if id, held, surveyErr := in.survey(ctx, shard); surveyErr == nil && id == at.Log && at.Offset < held.start {
			return chunk{}, held.start, nil
		}
	}
	if err != nil {
		return chunk{}, 0, err
	}
	// A fetch names its topic by name only. Check keeps the id fresh, so records rarely wait for it.
	maxAge := 5 * followWait
	if ch.next <= at.Offset {
		maxAge = followWait / 2
		wait.For(ctx, retryPause-time.Since(asked)) // a broker that answers at once must not make this spin
	}
	id, err := in.identity(ctx, maxAge)
	if err == nil && id != at.Log {
		err = fmt.Errorf("topic %q was recreated", in.topic)
	}
	return ch, at.Offset, err
}

func handOver(ctx context.Context, ch chunk, from broker.Position, handle func(broker.Position, []byte) error) error {
	for _, b := range ch.batches {
		for r, err := range b.records(from.Offset) {
			if err == nil {
				err = ctx.Err()
			}
			if err == nil {
				err = handle(broker.Position{Log: from.Log, Offset: r.offset}, r.value)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (in inbox) Fetch(ctx context.Context, shard int, offsets []int64) ([][]byte, error) {
	records := make([][]byte, len(offsets))
	if err := in.lookUp(ctx, shard, offsets, func(i int, r record) { records[i] = append([]byte{}, r.value...) }); err != nil {
		return nil, err
	}
	return records, nil
}

func (in inbox) Unread(ctx context.Context, shard int, from broker.Position) (int64, time.Time, error) {
	at, end, err := in.resolve(ctx, shard, from)
	if err != nil || at.Offset == end {
		return 0, time.Time{}, err
	}
	// If the first record is trimmed just now, it has been read, and those behind it are recent.
	oldest := time.Now()
	err = in.lookUp(ctx, shard, []int64{at.Offset}, func(_ int, r record) { oldest = time.UnixMilli(r.millis) })
	return end - at.Offset, oldest, err
}

func (in inbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return in.trim(ctx, shard, below)
}
