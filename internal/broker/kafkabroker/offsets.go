package kafkabroker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/weir/weir/internal/broker/kafkawire"
)

const readCommitted = 1

// offsets holds an offset for each of some partitions.
type offsets map[partition]int64

// extent is what a partition holds: the offsets from start up to, and without, end.
type extent struct{ start, end int64 }

// extents asks the partitions' current leaders. The end is the last stable offset, and is never
// below a write that was acknowledged outside a transaction: a new leader whose high watermark
// lags answers OffsetNotAvailable, and a deposed one fails the epoch check.
func (c cluster) extents(ctx context.Context, partitions ...partition) (map[partition]extent, error) {
	starts, err := c.offsetsAt(ctx, 0, partitions, kafka.FirstOffset)
	if err != nil {
		return nil, err
	}
	ends, err := c.offsetsAt(ctx, layoutAge, partitions, kafka.LastOffset)
	extents := make(map[partition]extent, len(partitions))
	for p, end := range ends {
		extents[p] = extent{starts[p], end}
	}
	return extents, err
}

// offsetsAt returns the first offsets at or after a time in Unix milliseconds, or -1. It asks
// the leaders of at most maxAge ago.
func (c cluster) offsetsAt(ctx context.Context, maxAge time.Duration, partitions []partition, at int64) (offsets, error) {
	topics := slices.Collect(maps.Keys(byTopic(partitions)))
	return retry(ctx, kafkawire.Passing, func() (offsets, error) {
		now, err := c.describeOnce(ctx, maxAge, topics...)
		if err != nil {
			return nil, err
		}
		found := offsets{}
		for address, led := range groupBy(partitions, func(p partition) string { return now.leaderOf(p).Address }) {
			if err := c.listOffsets(ctx, address, now, led, at, found); err != nil {
				c.Forget(led[0].Topic)
				return nil, err
			}
		}
		return found, nil
	})
}

func (c cluster) listOffsets(ctx context.Context, leader string, now layout, partitions []partition, at int64, found offsets) error {
	req := &listoffsets.Request{ReplicaID: -1, IsolationLevel: readCommitted}
	for topic, some := range byTopic(partitions) {
		t := listoffsets.RequestTopic{Topic: topic}
		for _, p := range some {
			t.Partitions = append(t.Partitions,
				listoffsets.RequestPartition{Partition: p.Index, CurrentLeaderEpoch: now.leaderOf(p).Epoch, Timestamp: at})
		}
		req.Topics = append(req.Topics, t)
	}
	res, err := kafkawire.Call[*listoffsets.Response](ctx, c.Cluster, kafkawire.To(leader, kafkawire.Control), req)
	if err != nil {
		return fmt.Errorf("list offsets of %q: %w", partitions[0], err)
	}
	for _, t := range res.Topics {
		for _, answer := range t.Partitions {
			p := partition{Topic: t.Topic, Index: answer.Partition}
			if err := kafkawire.Code(answer.ErrorCode); err != nil {
				return fmt.Errorf("list offsets of %q: %w", p, err)
			}
			found[p] = answer.Offset
		}
	}
	for _, p := range partitions {
		if _, ok := found[p]; !ok {
			return fmt.Errorf("list offsets of %q: %w", p, kafkawire.ErrMalformed)
		}
	}
	return nil
}
