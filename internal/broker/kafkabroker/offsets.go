package kafkabroker

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
)

const readCommitted = 1

// offsets holds an offset for each of some partitions.
type offsets map[partition]int64

// extent is what a partition holds: the offsets from start up to, and without, end.
type extent struct{ start, end int64 }

// extents asks the partitions' current leaders. The end is the last stable offset, and is never
// below a write that was acknowledged outside a transaction: a new leader whose high watermark
// lags answers OffsetNotAvailable, and a deposed one fails the epoch check.
func (c *cluster) extents(ctx context.Context, partitions ...partition) (map[partition]extent, error) {
	found, err := c.offsetsAt(ctx, partitions, kafka.FirstOffset, kafka.LastOffset)
	if err != nil {
		return nil, err
	}
	extents := make(map[partition]extent, len(partitions))
	for _, p := range partitions {
		extents[p] = extent{found[0][p], found[1][p]}
	}
	return extents, nil
}

// offsetsAt returns, for each time in Unix milliseconds, the first offsets at or after it, or -1.
func (c *cluster) offsetsAt(ctx context.Context, partitions []partition, times ...int64) ([]offsets, error) {
	var topics []string
	for topic := range groupBy(partitions, func(p partition) string { return p.topic }) {
		topics = append(topics, topic)
	}
	return retry(ctx, passing, func() ([]offsets, error) {
		now, err := c.describeOnce(ctx, topics)
		if err != nil {
			return nil, err
		}
		found := make([]offsets, len(times))
		for i, at := range times {
			found[i] = offsets{}
			for _, led := range groupBy(partitions, func(p partition) int32 { return now.leaderOf(p).id }) {
				if err := c.listOffsets(ctx, now, led, at, found[i]); err != nil {
					return nil, err
				}
			}
		}
		return found, nil
	})
}

// listOffsets asks about partitions that share a leader.
func (c *cluster) listOffsets(ctx context.Context, now layout, partitions []partition, at int64, found offsets) error {
	req := &listoffsets.Request{ReplicaID: -1, IsolationLevel: readCommitted}
	for topic, some := range groupBy(partitions, func(p partition) string { return p.topic }) {
		t := listoffsets.RequestTopic{Topic: topic}
		for _, p := range some {
			t.Partitions = append(t.Partitions,
				listoffsets.RequestPartition{Partition: p.index, CurrentLeaderEpoch: now.leaderOf(p).epoch, Timestamp: at})
		}
		req.Topics = append(req.Topics, t)
	}
	res, err := call[*listoffsets.Response](ctx, c, toBroker(now.leaderOf(partitions[0]).id), 0, req)
	if err != nil {
		return fmt.Errorf("list offsets of %q: %w", partitions[0], err)
	}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if err := codeError(p.ErrorCode); err != nil {
				return fmt.Errorf("list offsets of %q: %w", partition{t.Topic, p.Partition}, err)
			}
			found[partition{t.Topic, p.Partition}] = p.Offset
		}
	}
	for _, p := range partitions {
		if _, ok := found[p]; !ok {
			return fmt.Errorf("list offsets of %q: %w", p, errMalformed)
		}
	}
	return nil
}

func groupBy[K comparable, V any](values []V, key func(V) K) map[K][]V {
	groups := map[K][]V{}
	for _, v := range values {
		k := key(v)
		groups[k] = append(groups[k], v)
	}
	return groups
}
