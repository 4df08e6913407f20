package kafkabroker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
)

// inboxBatchBytes bounds the records of several source partitions that share a batch, and a fetch for one shard.
const inboxBatchBytes = chunkBytes / 2

type inbox struct {
	*topicLog
	shards  int
	fetcher *fetcher

	mu     sync.Mutex
	oldest map[int]time.Time
	// ends holds every shard's end as of endsAt, each until it has been used once.
	ends   offsets
	endsAt time.Time
}

func (in *inbox) Append(ctx context.Context, shard int, data []byte) error {
	_, err := in.produce(ctx, shard, []kafkawire.Record{{Value: data}}, len(data)+recordOverhead)
	return err
}

func (in *inbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	at, _, err := in.resolve(ctx, shard, from)
	if err != nil {
		return err
	}
	return in.fetcher.follow(ctx, in.partition(shard), at.Log, unchecked(at.Offset), func(s step) error {
		return handOver(ctx, s.chunk, broker.Position{Log: at.Log, Offset: s.from}, handle)
	})
}

// resolve returns where reading from that position begins, and the offset where the shard ends.
func (in *inbox) resolve(ctx context.Context, shard int, from broker.Position) (broker.Position, int64, error) {
	id, held, err := in.survey(ctx, shard)
	if from.Log != id || from.Offset < held.start || from.Offset > held.end {
		from = broker.Position{Log: id, Offset: held.start}
	}
	return from, held.end, err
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

func (in *inbox) Fetch(ctx context.Context, shard int, offsets []int64) ([][]byte, error) {
	records := make([][]byte, len(offsets))
	if err := in.lookUp(ctx, shard, offsets, func(i int, r record) { records[i] = append([]byte{}, r.value...) }); err != nil {
		return nil, err
	}
	return records, nil
}

func (in *inbox) Unread(ctx context.Context, shard int, from broker.Position) (int64, time.Time, error) {
	if end, err := in.recentEnd(ctx, shard); err != nil || end.Offset == 0 || end == from {
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.oldest, shard)
		return 0, time.Time{}, err
	}
	at, end, err := in.resolve(ctx, shard, from)
	if err != nil || at.Offset == end {
		return 0, time.Time{}, err
	}
	return end - at.Offset, in.storedAt(ctx, shard, at.Offset), nil
}

// storedAt only informs a measurement, so it does not wait for a broker that is slow or throttles.
// It then gives the time that it last found while the shard has had unread records, or else the present.
func (in *inbox) storedAt(ctx context.Context, shard int, offset int64) time.Time {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	ch, err := in.fetchOnce(ctx, in.partition(shard), offset, 1)
	in.mu.Lock()
	defer in.mu.Unlock()
	if err == nil && len(ch.batches) > 0 {
		in.oldest[shard] = time.UnixMilli(ch.batches[0].firstTime)
	}
	return cmp.Or(in.oldest[shard], time.Now())
}

// recentEnd lets a pass over all shards cost one request to each broker.
func (in *inbox) recentEnd(ctx context.Context, shard int) (broker.Position, error) {
	id, err := in.identity(ctx, layoutAge)
	if err != nil {
		return broker.Position{}, err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, unused := in.ends[in.partition(shard)]; !unused || time.Since(in.endsAt) > time.Second {
		all := make([]partition, in.shards)
		for i := range all {
			all[i] = in.partition(i)
		}
		in.endsAt = time.Now()
		in.ends, err = in.cluster.offsetsAt(ctx, layoutAge, all, kafka.LastOffset)
	}
	defer delete(in.ends, in.partition(shard))
	return broker.Position{Log: id, Offset: in.ends[in.partition(shard)]}, err
}

func (in *inbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return in.trim(ctx, shard, below)
}
