package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
)

// topicLog is a topic of Weir's own, with one partition per shard.
type topicLog struct {
	cluster *cluster
	topic   string
	cache   *batchCache

	mu     sync.Mutex
	id     int64
	idSeen time.Time
}

func (l *topicLog) partition(shard int) partition { return partition{l.topic, int32(shard)} }

// identity returns the topic's id, as a broker gave it no longer than maxAge ago.
func (l *topicLog) identity(ctx context.Context, maxAge time.Duration) (int64, error) {
	l.mu.Lock()
	id, fresh := l.id, time.Since(l.idSeen) < maxAge
	l.mu.Unlock()
	if fresh {
		return id, nil
	}
	return retry(ctx, passing, func() (int64, error) {
		asked := time.Now()
		now, err := l.cluster.describeOnce(ctx, []string{l.topic})
		if err != nil {
			return 0, err
		}
		info, ok := now[l.topic]
		if !ok {
			return 0, fmt.Errorf("topic %q: %w", l.topic, kafka.UnknownTopicOrPartition)
		}
		l.observe(info.id, asked)
		return info.id, nil
	})
}

func (l *topicLog) observe(id int64, asked time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if asked.After(l.idSeen) {
		l.id, l.idSeen = id, asked
	}
}

func (l *topicLog) extent(ctx context.Context, shard int) (extent, error) {
	extents, err := l.cluster.extents(ctx, l.partition(shard))
	return extents[l.partition(shard)], err
}

// survey returns the topic's current id and what the shard holds.
func (l *topicLog) survey(ctx context.Context, shard int) (int64, extent, error) {
	id, err := l.identity(ctx, 0)
	if err != nil {
		return 0, extent{}, err
	}
	held, err := l.extent(ctx, shard)
	return id, held, err
}

// produce stores one batch on all in-sync replicas, and returns its first offset. It tries again
// only when the batch went to no leader, so a time-out is the caller's to judge.
func (l *topicLog) produce(ctx context.Context, shard, count int, record func(i int) kafka.Record) (int64, error) {
	base, err := retry(ctx, misrouted, func() (int64, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		records := make([]kafka.Record, count)
		for i := range records {
			records[i] = record(i)
		}
		res, err := l.cluster.client.Produce(ctx, &kafka.ProduceRequest{
			Topic: l.topic, Partition: shard, RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(records...),
		})
		if err != nil {
			return 0, l.cluster.failed(err)
		}
		return res.BaseOffset, res.Error
	})
	if err != nil {
		return 0, fmt.Errorf("append to %q: %w", l.partition(shard), err)
	}
	return base, nil
}

// fetch returns about size bytes from offset on, and at least one whole batch if there is one.
func (l *topicLog) fetch(ctx context.Context, shard int, offset int64, size int, wait time.Duration) (chunk, error) {
	p := l.partition(shard)
	ch, err := retry(ctx, passing, func() (chunk, error) {
		chunks, err := l.cluster.fetch(ctx, toLeader(p), fetchRequest([]want{{p, offset}}, size, size, wait))
		if err != nil {
			return chunk{}, err
		}
		return chunks[p], chunks[p].err
	})
	if err != nil {
		return chunk{}, fmt.Errorf("fetch %q at offset %d: %w", p, offset, err)
	}
	return ch, nil
}

func (l *topicLog) trim(ctx context.Context, shard int, below broker.Position) error {
	id, held, err := l.survey(ctx, shard)
	if err != nil || below.Log != id || below.Offset <= held.start || below.Offset > held.end {
		return err
	}
	l.cache.dropBefore(shard, below.Offset)
	_, err = retry(ctx, passing, func() (struct{}, error) {
		return struct{}{}, l.cluster.deleteRecords(ctx, l.partition(shard), below.Offset)
	})
	if err != nil && !errors.Is(err, kafka.OffsetOutOfRange) { // which means that it is trimmed already
		return fmt.Errorf("trim %q: %w", l.partition(shard), err)
	}
	return nil
}
