// Package kafkabroker is the broker on Kafka: the user's topics as the source, read through a
// consumer group, and an inbox and a delay topic with one partition per shard.
//
// It uses kafka-go's Client, Transport and protocol package. Its Reader, Writer and ConsumerGroup
// deliver aborted records, write after cancellation and create missing topics.
package kafkabroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
)

// minSession is the shortest session time-out that Kafka allows by default.
const minSession = 6 * time.Second

// Config describes one pool's use of Kafka.
type Config struct {
	// Kafka's Group and DelayTopic default to weir-<pool> and weir-<pool>-delay.
	Kafka  settings.Kafka
	Pool   string
	Shards int
	// StartLatest makes a group with no committed offsets skip what Open finds waiting.
	StartLatest bool
	LeaseTTL    time.Duration
	// SinkTopic may hold {tenant}. It is empty unless the sink is Kafka.
	SinkTopic string
	Log       *slog.Logger
}

// Broker implements broker.Broker.
type Broker struct {
	cluster   *cluster
	shards    int
	source    *source
	inbox     inbox
	delay     *delayLog
	maxRecord int
}

var _ broker.Broker = (*Broker)(nil)

// Open checks the source, creates or checks the inbox and delay topics, and fixes where a new group starts.
func Open(ctx context.Context, cfg Config) (*Broker, error) {
	b, err := newBroker(cfg)
	if err != nil {
		return nil, err
	}
	room, err := b.provision(ctx)
	if err == nil {
		b.setRoom(room)
		err = b.source.pinStart(ctx, cfg.StartLatest)
	}
	if err != nil {
		b.Close()
		return nil, explainHangUp(err)
	}
	return b, nil
}

func explainHangUp(err error) error {
	if hungUp(err) && !isSetup(err) {
		return fmt.Errorf("%w (a broker also hangs up when WEIR_KAFKA_TLS or WEIR_KAFKA_SASL does not match its listener)", err)
	}
	return err
}

func newBroker(cfg Config) (*Broker, error) {
	prefix := "weir-" + cfg.Pool
	inboxTopic, delayTopic := prefix+"-inbox", cmp.Or(cfg.Kafka.DelayTopic, prefix+"-delay")
	topics := slices.Compact(slices.Sorted(slices.Values(cfg.Kafka.Topics)))
	if cfg.Shards < 1 {
		return nil, setupError("WEIR_SHARDS is %d: use at least 1", cfg.Shards)
	}
	if err := checkNames(topics, inboxTopic, delayTopic, cfg.SinkTopic); err != nil {
		return nil, err
	}
	c, err := newCluster(cfg.Kafka, append([]string{inboxTopic, delayTopic}, topics...))
	if err != nil {
		return nil, err
	}
	return &Broker{
		cluster: c,
		shards:  cfg.Shards,
		source: &source{
			cluster: c, topics: topics, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
			group:   &group{cluster: c, name: cmp.Or(cfg.Kafka.Group, prefix)},
			session: max(cfg.LeaseTTL, minSession),
		},
		inbox: inbox{&topicLog{cluster: c, topic: inboxTopic, cache: newBatchCache(cfg.Shards, 0)}},
		delay: &delayLog{topicLog: &topicLog{cluster: c, topic: delayTopic, cache: newBatchCache(cfg.Shards, cacheBytes)}},
	}, nil
}

func (b *Broker) setRoom(room int) {
	b.maxRecord = min(room, chunkBytes)
	b.delay.maxBatch = min(room, runBatchBytes)
}

// checkNames refuses names that Kafka would, and any way for Weir to read what it wrote.
func checkNames(sources []string, inboxTopic, delayTopic, sink string) error {
	switch {
	case len(sources) == 0:
		return setupError("WEIR_KAFKA_TOPICS is empty: name the topics to read")
	case slices.Contains(sources, inboxTopic):
		return setupError("WEIR_KAFKA_TOPICS lists Weir's inbox %q, which would loop: remove it", inboxTopic)
	case slices.Contains(sources, delayTopic):
		return setupError("WEIR_KAFKA_TOPICS lists WEIR_DELAY_TOPIC %q, which would loop: change one of them", delayTopic)
	case delayTopic == inboxTopic:
		return setupError("WEIR_DELAY_TOPIC is Weir's inbox %q: choose another name", inboxTopic)
	}
	sinkMatches, err := settings.SinkTopics(sink)
	if err != nil {
		return setupError("WEIR_SINK names the topic %q, which Kafka does not allow", sink)
	}
	for _, use := range []struct {
		variable string
		topics   []string
	}{{"WEIR_KAFKA_TOPICS", sources}, {"WEIR_POOL", []string{inboxTopic}}, {"WEIR_DELAY_TOPIC", []string{delayTopic}}} {
		for _, topic := range use.topics {
			if !settings.IsTopic(topic) {
				return setupError("%s gives the topic name %q: use up to 249 ASCII letters, digits, '.', '_' and '-'", use.variable, topic)
			}
			if sinkMatches.MatchString(topic) {
				return setupError("WEIR_SINK can write to %q, which Weir reads (%s) and so would loop: choose another topic", topic, use.variable)
			}
		}
	}
	return nil
}

func (b *Broker) Source() broker.Source  { return b.source }
func (b *Broker) Inbox() broker.Inbox    { return b.inbox }
func (b *Broker) Delay() broker.DelayLog { return b.delay }
func (b *Broker) MaxRecord() int         { return b.maxRecord }
func (b *Broker) Close()                 { b.cluster.close() }

func (b *Broker) Check(ctx context.Context) error {
	room, err := b.provision(ctx)
	if err != nil {
		return err
	}
	if room < b.maxRecord {
		return setupError("max.message.bytes of %q or %q was lowered: raise it to %d again",
			b.inbox.topic, b.delay.topic, b.maxRecord+wrapping)
	}
	return b.source.stalls.report()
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
	_, err := retry(ctx, passing, func() (struct{}, error) {
		res, err := b.cluster.client.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: topics})
		if err != nil {
			return struct{}{}, b.cluster.failed(err)
		}
		for topic, err := range res.Errors {
			if err != nil && !errors.Is(err, kafka.UnknownTopicOrPartition) {
				return struct{}{}, fmt.Errorf("delete topic %q: %w", topic, err)
			}
		}
		return struct{}{}, nil
	})
	return err
}
