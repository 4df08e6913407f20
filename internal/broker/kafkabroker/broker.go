// Package kafkabroker is the broker on Kafka: the user's topics as the source, read through a
// consumer group, and an inbox and a delay topic with one partition per shard.
//
// It reads and writes through package kafkawire. kafka-go's Reader and Writer would deliver
// aborted records, and store a write twice.
package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
)

// minSession is the shortest session time-out that Kafka allows by default.
const minSession = 6 * time.Second

// Config describes one pool's use of Kafka. Its topics must all differ.
type Config struct {
	Cluster kafkawire.Config
	// Rack, if set, lets a replica in that rack serve new records.
	Rack        string
	Compression kafka.Compression

	Topics []string
	Group  string
	// StartLatest makes a group with no committed offsets skip what Open finds waiting.
	StartLatest bool
	// SessionTimeout is LeaseTTL if zero, but then no shorter than brokers allow by default.
	SessionTimeout, LeaseTTL time.Duration

	InboxTopic, DelayTopic string
	Shards                 int
	// ReplicationFactor is that of the source if zero. An empty value in TopicConfig leaves that setting out.
	ReplicationFactor int
	TopicConfig       map[string]string

	Log *slog.Logger
}

// Broker implements broker.Broker.
type Broker struct {
	config    Config
	cluster   cluster
	source    *source
	inbox     *inbox
	delay     *delayLog
	stalls    stalls
	maxRecord int
}

var _ broker.Broker = (*Broker)(nil)

// Open checks the source, creates or checks the inbox and delay topics, and fixes where a new group starts.
func Open(ctx context.Context, cfg Config) (*Broker, error) {
	b, err := newBroker(cfg)
	if err != nil {
		return nil, err
	}
	var room int
	err = outlastCreation(ctx, func() (err error) {
		if room, err = b.provision(ctx); err != nil {
			return err
		}
		return b.source.pinStart(ctx, cfg.StartLatest)
	})
	if err != nil {
		b.Close()
		return nil, b.cluster.ExplainHangUp(err)
	}
	b.setRoom(room)
	return b, nil
}

func newBroker(cfg Config) (*Broker, error) {
	if err := topicConfig(cfg.TopicConfig).checkWishes(); err != nil {
		return nil, err
	}
	topics := slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	wire, err := kafkawire.New(cfg.Cluster, cfg.Log, append([]string{cfg.InboxTopic, cfg.DelayTopic}, topics...)...)
	if err != nil {
		return nil, err
	}
	c := cluster{wire}
	b := &Broker{config: cfg, cluster: c}
	b.source = &source{
		cluster: c, topics: topics, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		group: &group{cluster: c, name: cfg.Group}, session: cmp.Or(cfg.SessionTimeout, max(cfg.LeaseTTL, minSession)),
		stalls: &b.stalls, fetcher: newFetcher(c, cfg.Rack, &b.stalls, chunkBytes, heldBytes),
	}
	b.inbox = &inbox{
		topicLog: &topicLog{cluster: c, topic: cfg.InboxTopic, cache: newBatchCache(cfg.Shards, 0)}, shards: cfg.Shards,
		oldest: map[int]time.Time{},
		// No bound is shared, so that a shard whose handler waits holds up no other.
		fetcher: newFetcher(c, cfg.Rack, &b.stalls, inboxBatchBytes, math.MaxInt),
	}
	b.delay = &delayLog{topicLog: &topicLog{cluster: c, topic: cfg.DelayTopic, cache: newBatchCache(cfg.Shards, cacheBytes)}}
	return b, nil
}

func (b *Broker) setRoom(room int) {
	b.maxRecord = min(room, chunkBytes)
	b.delay.maxBatch = min(room, runBatchBytes)
	b.inbox.producer = kafkawire.NewProducer(b.cluster.Client(), b.config.Compression, min(room, inboxBatchBytes))
	b.delay.producer = kafkawire.NewProducer(b.cluster.Client(), b.config.Compression, b.delay.maxBatch)
}

func (b *Broker) Source() broker.Source  { return b.source }
func (b *Broker) Inbox() broker.Inbox    { return b.inbox }
func (b *Broker) Delay() broker.DelayLog { return b.delay }
func (b *Broker) MaxRecord() int         { return b.maxRecord }

func (b *Broker) Close() {
	b.source.fetcher.close()
	b.inbox.fetcher.close()
	b.cluster.Close()
}

func (b *Broker) Check(ctx context.Context) error {
	room, err := b.provision(ctx)
	if err != nil {
		return err
	}
	if room < b.maxRecord {
		return setupError("max.message.bytes of %q or %q was lowered: raise it to %d again",
			b.inbox.topic, b.delay.topic, b.maxRecord+wrapping)
	}
	return cmp.Or(b.source.group.checkMembers(ctx), b.stalls.report())
}

func (b *Broker) Rewind(ctx context.Context, since time.Time) error {
	return b.source.rewind(ctx, since)
}

// Delete takes the group first: Kafka refuses that while a worker runs, and then the topics stay.
func (b *Broker) Delete(ctx context.Context) error {
	if err := b.source.group.delete(ctx); err != nil {
		return err
	}
	topics := []string{b.inbox.topic, b.delay.topic}
	return persist(ctx, kafkawire.Passing, func() error {
		res, err := b.cluster.Client().DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: topics})
		if err != nil {
			return err
		}
		for topic, err := range res.Errors {
			if err != nil && !errors.Is(err, kafka.UnknownTopicOrPartition) {
				return fmt.Errorf("delete topic %q: %w", topic, err)
			}
		}
		// Brokers learn of it a moment later, and until then a starting worker would take the topics for its own.
		left, err := b.cluster.describeOnce(ctx, 0, topics...)
		if len(left) > 0 {
			return fmt.Errorf("the topics are still being deleted: %w", kafka.RequestTimedOut)
		}
		return err
	})
}
