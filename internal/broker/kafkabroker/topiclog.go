package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
)

// topicLog is a topic of Weir's own, with one partition per shard.
type topicLog struct {
	cluster  cluster
	topic    string
	cache    *batchCache
	producer *kafkawire.Producer
}

// appendError is a failure to write to the cluster that the source is on too.
type appendError struct{ error }

func (e *appendError) Unwrap() error { return e.error }

func (l *topicLog) partition(shard int) partition {
	return partition{Topic: l.topic, Index: int32(shard)}
}

// identity returns the topic's id, as a broker gave it no longer than maxAge ago.
func (l *topicLog) identity(ctx context.Context, maxAge time.Duration) (int64, error) {
	return retry(ctx, kafkawire.Passing, func() (int64, error) {
		found, err := l.cluster.Describe(ctx, maxAge, l.topic)
		if t := found[l.topic]; t.Err != nil {
			l.cluster.Forget(l.topic)
			return 0, fmt.Errorf("topic %q: %w", l.topic, t.Err)
		}
		return found[l.topic].ID, err
	})
}

func (l *topicLog) extent(ctx context.Context, shard int) (extent, error) {
	extents, err := l.cluster.extents(ctx, l.partition(shard))
	return extents[l.partition(shard)], err
}

// survey returns the topic's current id and what the shard holds.
func (l *topicLog) survey(ctx context.Context, shard int) (int64, extent, error) {
	held, err := l.extent(ctx, shard)
	if err != nil {
		return 0, extent{}, err
	}
	id, err := l.identity(ctx, layoutAge) // extent has just asked
	return id, held, err
}

// produce stores the records together on all in-sync replicas, and returns the first's offset.
func (l *topicLog) produce(ctx context.Context, shard int, records []kafkawire.Record, size int) (int64, error) {
	base, err := l.producer.Append(ctx, l.partition(shard), records, size)
	if err != nil {
		return 0, &appendError{diagnose(err)}
	}
	return base, nil
}

// fetch returns about size bytes from offset on, or fewer under a quota, and at least one whole batch if there is one.
func (l *topicLog) fetch(ctx context.Context, shard int, offset int64, size int) (chunk, error) {
	p := l.partition(shard)
	for r := restraint(0); ; r = r.after(true) {
		ch, err := retry(ctx, kafkawire.Passing, func() (chunk, error) { return l.fetchOnce(ctx, p, offset, r.of(size)) })
		if err != nil {
			return chunk{}, fmt.Errorf("fetch %q at offset %d: %w", p, offset, err)
		}
		if !ch.throttled { // or else the answer is empty, and the next fetch waits its time
			return ch, nil
		}
	}
}

func (l *topicLog) fetchOnce(ctx context.Context, p partition, offset int64, size int) (ch chunk, err error) {
	err = l.atLeader(ctx, p, func(leader kafkawire.Leader) error {
		req := fetchRequest([]want{{p, unchecked(offset), leader.Epoch}}, size, size, 0)
		chunks, err := l.cluster.fetch(ctx, kafkawire.To(leader.Address, kafkawire.Read), req)
		ch = chunks[p]
		return cmp.Or(err, ch.err)
	})
	return ch, err
}

// atLeader looks the leader up again after a request to it has failed.
func (l *topicLog) atLeader(ctx context.Context, p partition, request func(kafkawire.Leader) error) error {
	leader, err := l.cluster.Leader(ctx, p)
	if err == nil {
		err = request(leader)
	}
	if kafkawire.Passing(err) {
		l.cluster.Forget(p.Topic)
	}
	return err
}

func (l *topicLog) trim(ctx context.Context, shard int, below broker.Position) error {
	id, held, err := l.survey(ctx, shard)
	if err != nil || below.Log != id || below.Offset <= held.start || below.Offset > held.end {
		return err
	}
	l.cache.dropBefore(shard, below.Offset)
	p := l.partition(shard)
	err = persist(ctx, kafkawire.Passing, func() error {
		return l.atLeader(ctx, p, func(leader kafkawire.Leader) error { return l.deleteRecords(ctx, leader, p, below.Offset) })
	})
	if err != nil {
		return fmt.Errorf("trim %q: %w", p, err)
	}
	return nil
}

// deleteRecords removes the partition's records before below, which must not be negative: -1 means all.
//
// The leader moves its log's start at once, but answers only when every live replica has followed,
// in sync or not. Nothing depends on the replicas, so this gives them no time.
func (l *topicLog) deleteRecords(ctx context.Context, leader kafkawire.Leader, p partition, below int64) error {
	req := &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 1, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: below}}},
	}}
	res, err := kafkawire.CallRaw[*kmsg.DeleteRecordsResponse](ctx, l.cluster.Cluster, kafkawire.To(leader.Address, kafkawire.Control), req, 0)
	if err != nil {
		return err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return kafkawire.ErrMalformed
	}
	err = kafkawire.Code(res.Topics[0].Partitions[0].ErrorCode)
	if errors.Is(err, kafka.RequestTimedOut) || isOutOfRange(err) { // the latter means that it is trimmed already
		return nil
	}
	return err
}
